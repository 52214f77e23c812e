"""The chart on two nodes, `a` and `b`, with two gateways and a store."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from urllib.parse import urlencode

from conftest import (
    CHART,
    RECIPE,
    REGISTRY,
    apply,
    eventually,
    get,
    other_than,
    pods,
    run,
    samples,
    status_of,
)

COUNT = "n=0; while :; do n=$((n+1)); echo $n >> /dev/shm/counted; sleep 0.2; done"


def counted(gateway, id):
    """How far it has counted. It must have left no number out, and written none twice."""
    numbers = [int(line) for line in gateway.sh(id, "cat /dev/shm/counted").split()]
    assert numbers == list(range(1, len(numbers) + 1))
    return len(numbers)


def counts_on(gateway, id):
    so_far = counted(gateway, id)
    eventually(lambda: counted(gateway, id) > so_far)


def stored(prefix):
    keys = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"
    query = urlencode({"list-type": 2, "prefix": f"cluster/{prefix}/"})
    url = f"{os.environ['AWS_ENDPOINT_URL']}/offshoot?{query}"
    listing = run("curl", "-sf", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", keys, url)
    return re.findall(f"<Key>cluster/{prefix}/(.*?)</Key>", listing)


def test_a_linux_guest_in_a_pod_is_forked_through_a_gateway(gateways):
    one, other = gateways
    source = one.cli("spawn", "--tag", "tiny")
    one.sh(source, "echo inherited > /dev/shm/note")

    child = other.cli("fork", source)

    assert one.sh(child, "cat /dev/shm/note; uname") == "inherited\nLinux"
    assert one(f"GET /v1/sandboxes/{child}")["node"] in ["a", "b"]
    assert one.with_key("not-the-token-of-this-cluster").refusal("GET /v1/nodes") == "unauthorized"


def test_a_snapshot_resource_is_pulled_to_every_node_and_its_status_is_true(release, gateways):
    gateway, place = gateways[0], f"oci+http://{REGISTRY}/snapshots:warm"
    apply("Snapshot", "warm", pull=place)
    failed = status_of("snapshot", "warm", "Failed")
    assert failed["readyNodes"] == 0 and "snapshots" in failed["conditions"][0]["message"]
    source = gateway.cli("spawn", "--tag", "tiny")
    gateway.sh(source, "echo warm > /dev/shm/note")
    pushed = gateway(f"POST /v1/sandboxes/{source}/branch", {})["tag"]
    gateway.cli("push", "--tag", pushed, place + "2")
    gateway.cli("rmi", pushed)

    apply("Snapshot", "warm", pull=place + "2")

    assert status_of("snapshot", "warm", "Ready")["readyNodes"] == 2
    for node in "ab":
        assert release.daemon(node)("GET /v1/snapshots/warm")["status"] == "ready"
    assert gateway.sh(gateway.cli("spawn", "--tag", "warm"), "cat /dev/shm/note") == "warm"
    run("kubectl", "delete", "snapshot", "warm")
    assert gateway.refusal("GET /v1/snapshots/warm") == "snapshot_not_found"
    assert [key.partition(".")[2] for key in stored("tags/warm")] == ["deleted"]


def test_a_tenants_keys_secrets_and_quota_hold_on_every_node(release, gateways):
    one, other = gateways
    one.cli("tenant", "create", "team", "--sandboxes", "3")
    key = one("POST /v1/tenants/team/keys")
    team = other.with_key(key["token"])
    team("PUT /v1/secrets/API_KEY", {"value": "the-value", "hosts": ["api.test"]})
    (own,) = one.spawn("tiny")

    (first,) = release.spawn_on("a", team, secrets=["API_KEY"])
    assert first in one("POST /v1/nodes/a/drain")["moved"]
    one("DELETE /v1/nodes/a/drain")
    assert team(f"GET /v1/sandboxes/{first}")["node"] == "b"
    assert team.sh(first, "echo $API_KEY").startswith("offshoot-secret-")
    release.await_nodes()
    assert team.refusal("POST /v1/sandboxes", {"snapshot_tag": "tiny", "n": 3}) == "quota_exceeded"
    more = release.spawn_on("a", team, n=2)
    assert team.refusal(f"POST /v1/sandboxes/{first}/fork", {}) == "quota_exceeded"
    team(f"DELETE /v1/sandboxes/{more[0]}")
    (child,) = team(f"POST /v1/sandboxes/{first}/fork", {})

    assert team("GET /v1/tenants/team")["used"]["sandboxes"] == 3
    eventually(lambda: status_of("tenant", "team", "Ready")["used"]["sandboxes"] == 3)
    assert team.refusal(f"GET /v1/sandboxes/{own['id']}") == "sandbox_not_found"
    assert one.refusal(f"GET /v1/sandboxes/{child['id']}") == "sandbox_not_found"
    assert (one("GET /v1/secrets"), team("GET /v1/nodes")) == ([], [])
    for line in [
        "POST /v1/nodes/a/drain",
        "POST /v1/tenants/team/keys",
        "DELETE /v1/snapshots/tiny",
    ]:
        assert team.refusal(line) == "forbidden"
    team(f"POST /v1/sandboxes/{child['id']}/branch", {"tag": "ours"})
    assert one.refusal("GET /v1/snapshots/ours") == "snapshot_not_found"
    assert any("/tags/ours/" in key for key in stored("tenants"))

    team(f"DELETE /v1/sandboxes/{child['id']}")
    e2b = team("POST /sandboxes", {"templateID": "ours"}, {"X-API-Key": key["token"]})
    keyless = {"E2b-Sandbox-Id": e2b["sandboxID"], "X-Access-Token": e2b["envdAccessToken"]}
    one.with_key(key["token"]).sh(
        e2b["clientID"], "mkdir -p /etc; echo root:x:0:0::/:/bin/sh > /etc/passwd"
    )
    assert one("GET /files?path=/etc/passwd&username=root", None, keyless).startswith("root:")

    assert one.refusal("DELETE /v1/tenants/team") == "tenant_not_empty"
    one(f"DELETE /v1/tenants/team/keys/{key['id']}")
    for node in "ab":
        daemon = release.daemon(node)
        daemon.token = key["token"]
        assert daemon.refusal("GET /v1/sandboxes") == "unauthorized"
    assert team.refusal("GET /v1/sandboxes") == "unauthorized"
    one("DELETE /v1/tenants/team?force=true")
    assert [release.daemon(node)("GET /v1/tenants") for node in "ab"] == [[], []]
    eventually(lambda: not get("secrets", "--selector=offshoot.internal/secret")["items"])


def test_a_tenant_and_a_secret_that_are_applied_hold_or_say_why_not(gateways):
    token = "a-token-that-came-by-gitops"
    keys = [{"id": "ci", "sha256": sha256(token.encode()).hexdigest()}]
    apply("Tenant", "applied", keys=keys, folders=["/not/allowed"])
    assert "/not/allowed" in status_of("tenant", "applied", "Refused")["conditions"][0]["message"]

    apply("Tenant", "applied", keys=keys, quota={"sandboxes": 0})
    fields = {"tenant": "applied", "name": "KEY", "value": "v", "hosts": "a.test, b.test"}
    literals = [f"--from-literal={name}={text}" for name, text in fields.items()]
    run("kubectl", "create", "secret", "generic", "key", *literals)
    run("kubectl", "label", "secret", "key", "offshoot.internal/secret=true")

    assert status_of("tenant", "applied", "Ready")["readyNodes"] == 2
    tenant = gateways[0].with_key(token)
    assert eventually(lambda: tenant("GET /v1/secrets"))[0]["hosts"] == ["a.test", "b.test"]
    assert tenant.refusal("POST /v1/sandboxes", {"snapshot_tag": "tiny"}) == "quota_exceeded"
    assert gateways[0].refusal("POST /v1/tenants", {"name": "Not_A_Name"}) == "invalid_input"
    assert gateways[0].refusal("POST /v1/tenants", {"name": "applied"}) == "tenant_exists"


def test_the_manuals_resources_work_as_they_are_written(gateways):
    resources = "---\n".join(samples("yaml")).replace('"busybox', f'"http://{REGISTRY}/busybox')

    run("kubectl", "apply", "--filename=-", stdin=resources)

    run(
        "kubectl",
        "wait",
        "--for=condition=Ready",
        "--timeout=5m",
        "snapshot/tools",
        "tenant/research",
    )
    tenant = gateways[0].with_key(gateways[0].cli("tenant", "key", "research"))
    (sandbox,) = tenant.spawn("tools", secrets=["MODEL_KEY"])
    assert sandbox["expires_at_unix"] and sandbox["secrets"] == ["MODEL_KEY"]
    assert "tools" in run("kubectl", "get", "offshoot")
    run("kubectl", "delete", "--filename=-", stdin=resources)


def test_the_dashboard_and_the_alerts_use_metrics_that_exist(release, gateways):
    served = gateways[0]("GET /metrics") + release.daemon("a")("GET /metrics")
    dashboard = json.loads(get("configmap", "offshoot-dashboard")["data"]["offshoot.json"])
    queries = json.dumps(dashboard["panels"]) + (CHART / "monitoring/alerts.yaml").read_text()

    used = set(re.findall(r"offshoot_\w+", queries))

    assert len(used) > 10 and [name for name in used if f"\n{name}" not in served] == []


def test_a_guest_counts_on_through_a_drain_and_an_upgrade(release, gateways):
    gateway = gateways[0]
    (counting,) = release.spawn_on("a", gateway)
    gateway(f"POST /v1/sandboxes/{counting}/jobs", {"args": ["sh", "-c", COUNT]})
    assert gateway.cli("drain", "a") == counting
    gateway.cli("drain", "a", "--undo")
    counts_on(gateway, counting)
    (restarting,) = [it["id"] for it in gateway.spawn("tiny", restart="on-failure")]
    gateway.sh(restarting, "echo unshared > /dev/shm/note")
    old_pods = {*pods("node"), *pods("gateway")}

    with ThreadPoolExecutor() as pool:
        settings = [f"--set={part}.podAnnotations.release=next" for part in ["nodes", "gateway"]]
        upgrade = pool.submit(release.upgrade, *settings)
        eventually(lambda: len(new := set(pods("gateway"))) == 2 and not new & old_pods)
        while not upgrade.done():
            counted(release.gateways()[0], counting)
        upgrade.result()

    gateway = release.gateways()[0]
    assert not old_pods & {*pods("node"), *pods("gateway")}
    counts_on(gateway, counting)
    # No call has woken this one.
    eventually(lambda: gateway(f"GET /v1/sandboxes/{restarting}")["status"] == "running")
    assert gateway.sh(restarting, "cat /dev/shm/note") == "unshared"


def test_a_node_that_is_cut_off_stops_a_sandbox_before_another_restarts_it(release, gateways):
    kept, gateway = release.node_with_a_gateway()
    cut, options = other_than(kept), {"restart": "on-failure", "env": {"WHO": "me"}}
    (branched,) = release.spawn_on(cut, gateway, **options)
    fresh, killed = gateway(f"POST /v1/sandboxes/{branched}/fork", {"n": 2, **options})
    (plain,) = gateway(f"POST /v1/sandboxes/{branched}/fork", {})
    gateway.sh(branched, "echo shared > /dev/shm/note")
    gateway(f"POST /v1/sandboxes/{branched}/branch", {"tag": "only-there"})
    gateway.sh(branched, "echo later > /dev/shm/note")
    eventually(lambda: len(stored("sandboxes")) == 3)
    gateway(f"DELETE /v1/sandboxes/{killed['id']}")
    daemon = release.daemon(cut)

    def ask_directly(path):
        bearer = f"Authorization: Bearer {daemon.token}"
        command = [
            "nsenter",
            f"--net=/run/netns/{cut}",
            "curl",
            "-sfk",
            "-H",
            bearer,
            daemon.url + path,
        ]
        return json.loads(run(*command))

    subprocess.check_call(["ip", "link", "set", f"to-{cut}", "down"])
    try:
        eventually(lambda: "lost" in [node["status"] for node in gateway("GET /v1/nodes")])
        assert f"node {cut} is out of reach" in gateway(f"GET /v1/sandboxes/{plain['id']}")["error"]
        assert status_of("snapshot", "tiny", "NodeLost")["readyNodes"] == 1
        for id in [branched, fresh["id"]]:
            eventually(lambda id=id: gateway(f"GET /v1/sandboxes/{id}")["status"] == "running")
        assert [held["is_fenced"] for held in ask_directly("/v1/node/checkpoints")] == [True, True]
        assert gateway.sh(branched, "cat /dev/shm/note; echo $WHO") == "shared\nme"
        assert gateway(f"GET /v1/sandboxes/{branched}")["restarts"] == 1
        assert (
            gateway.sh(gateway.cli("spawn", "--tag", "only-there"), "cat /dev/shm/note") == "shared"
        )
        assert gateway.refusal(f"GET /v1/sandboxes/{killed['id']}") == "sandbox_not_found"
        gateway(f"DELETE /v1/sandboxes/{fresh['id']}")
    finally:
        subprocess.check_call(["ip", "link", "set", f"to-{cut}", "up"])

    eventually(lambda: len(pods("gateway")) == 2)
    release.await_nodes()
    eventually(lambda: [held["id"] for held in ask_directly("/v1/node/sandboxes")] == [plain["id"]])
    for each in release.gateways():
        assert each(f"GET /v1/sandboxes/{branched}")["node"] == kept
        assert each.sh(plain["id"], "echo on") == "on"
    eventually(lambda: stored("sandboxes") == [branched])


def test_daemons_without_privileges_build_and_fork_too(release):
    # This cluster has no cgroups, so a mount can stand in for a device plugin.
    volume = {"name": "tun", "hostPath": {"path": "/dev/net/tun"}}
    mount = {"name": "tun", "mountPath": "/dev/net/tun"}
    nodes = {"privileged": False, "accel": "emulated", "volumes": [volume], "volumeMounts": [mount]}
    release.upgrade(*[f"--set-json=nodes.{name}={json.dumps(it)}" for name, it in nodes.items()])
    gateway = release.gateways()[0]
    steps = '[build]\ncommands = ["echo built > /note; chown 1234 /note"]\n'

    gateway("POST /v1/builds", {"tag": "built", "recipe": RECIPE + steps})
    child = gateway.cli("fork", gateway.cli("spawn", "--tag", "built"))

    assert gateway.sh(child, "cat /note; stat -c %u /note") == "built\n1234"
