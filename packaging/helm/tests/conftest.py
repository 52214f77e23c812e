"""One release for all tests, which build on each other. scripts/test-cluster runs these."""

import base64
import json
import os
import re
import shlex
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

CHART = Path(__file__).parents[1] / "offshoot"
WORK = Path(os.environ["OFFSHOOT_TEST_WORK"])
REGISTRY = "198.18.0.1:5000"
RECIPE = f'[base]\nimage = "http://{REGISTRY}/busybox:1"\n[machine]\nmemory_mib = 128\n'
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "offshoot"
MIRROR = os.environ.get("OFFSHOOT_DEBIAN_MIRROR")
VALUES = {
    "image": {"pullPolicy": "Never"},
    "store": {"url": "s3://offshoot/cluster", "credentialsSecret": "store"},
    "nodes": {
        "accel": "auto",
        "cachePath": str(CACHE),
        "args": ["--pool-size=0", "--max-sandboxes=8"],
        "env": [{"name": "OFFSHOOT_EMULATED_MEMORY_MIB", "value": "2048"}]
        + [{"name": "OFFSHOOT_DEBIAN_MIRROR", "value": MIRROR}] * bool(MIRROR),
    },
    "gateway": {"leaseSeconds": 30},
    "monitoring": {"dashboard": True},
}


def run(*command, stdin=None, **variables):
    done = subprocess.run(
        command, input=stdin, text=True, capture_output=True, env={**os.environ, **variables}
    )
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def get(*what):
    return json.loads(run("kubectl", "get", "--output=json", *what))


def apply(kind, name, **spec):
    resource = {"apiVersion": "offshoot.internal/v1", "kind": kind, "metadata": {"name": name}}
    run("kubectl", "apply", "--filename=-", stdin=json.dumps({**resource, "spec": spec}))


def eventually(look, seconds=300):
    """The first true result of `look`."""
    deadline = time.monotonic() + seconds
    while not (seen := look()):
        assert time.monotonic() < deadline, "it has not come about"
        time.sleep(0.5)
    return seen


def status_of(kind, name, reason):
    """The resource's status, once that is about its latest spec and has this reason."""

    def look():
        resource = get(kind, name)
        status = resource.get("status", {})
        print(status)
        is_current = status.get("observedGeneration") == resource["metadata"]["generation"]
        return is_current and status["conditions"][0]["reason"] == reason and status

    return eventually(look)


def pods(component):
    """Those that are ready, by their names."""
    found = get("pods", f"--selector=app.kubernetes.io/component={component}")["items"]
    return {
        pod["metadata"]["name"]: pod
        for pod in found
        if "deletionTimestamp" not in pod["metadata"]
        and any(it["ready"] for it in pod["status"].get("containerStatuses", []))
    }


def samples(language):
    page = (CHART.parents[2] / "docs/kubernetes.md").read_text()
    return re.findall(f"```{language}\n(.*?)```", page, re.S)


def other_than(node):
    return {"a": "b", "b": "a"}[node]


def secret(name, key):
    return base64.b64decode(get("secret", name)["data"][key]).decode()


class Api:
    def __init__(self, url, token, context=None):
        self.url, self.token, self.context = url, token, context

    def with_key(self, token):
        return Api(self.url, token)

    def send(self, line, body=None, headers=None):
        method, path = line.split()
        data = None if body is None else json.dumps(body).encode()
        headers = headers or {"Authorization": f"Bearer {self.token}"}
        request = urllib.request.Request(
            self.url + path, data, {**headers, "Content-Type": "application/json"}, method=method
        )
        try:
            reply = urllib.request.urlopen(request, timeout=400, context=self.context)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            text, is_json = reply.read().decode(), "json" in reply.headers.get("Content-Type", "")
            return reply.status, json.loads(text) if is_json else text

    def __call__(self, line, body=None, headers=None):
        status, reply = self.send(line, body, headers)
        assert status < 300, f"{line}: {status} {reply}"
        return reply

    def refusal(self, line, body=None):
        status, reply = self.send(line, body)
        assert status >= 400, f"{line}: {status} {reply}"
        return reply["code"]

    def spawn(self, tag, **fields):
        return self("POST /v1/sandboxes", {"snapshot_tag": tag, **fields})

    def sh(self, id, script):
        reply = self(f"POST /v1/sandboxes/{id}/exec", {"args": ["sh", "-c", script]})
        assert reply["exit_code"] == 0, reply
        return reply["stdout"].strip()

    def cli(self, *arguments):
        program = os.environ["OFFSHOOT"]
        return run(program, *arguments, OFFSHOOT_URL=self.url, OFFSHOOT_TOKEN=self.token)


class Release:
    def upgrade(self, *settings):
        (WORK / "values.json").write_text(json.dumps(VALUES))
        (install,) = samples("sh")
        command = shlex.split(
            install.replace("\\\n", "").replace("registry.example.com", "images.test")
        )
        run(*command, "--values", WORK / "values.json", "--timeout=5m", *settings)
        for workload in ["daemonset/offshoot-nodes", "deployment/offshoot-gateway"]:
            run("kubectl", "rollout", "status", "--timeout=5m", workload)
        self.await_nodes()

    def gateways(self):
        token = secret("offshoot-token", "token")
        addresses = [pod["status"]["podIP"] for pod in pods("gateway").values()]
        return [Api(f"http://{address}:8889", token) for address in sorted(addresses)]

    def node_with_a_gateway(self):
        pod = next(iter(pods("gateway").values()))
        url = f"http://{pod['status']['podIP']}:8889"
        return pod["spec"]["nodeName"], Api(url, secret("offshoot-token", "token"))

    def daemon(self, node):
        (pod,) = [it for it in pods("node").values() if it["spec"]["nodeName"] == node]
        context = ssl.create_default_context(cadata=secret("offshoot-nodes-tls", "ca.crt"))
        context.check_hostname = False
        url = f"https://{pod['status']['podIP']}:8889"
        return Api(url, secret("offshoot-token", "token"), context)

    def spawn_on(self, node, gateway, **fields):
        """Meanwhile the other node takes no sandbox, and keeps those that it has."""
        other = self.daemon(other_than(node))
        other("PUT /v1/node/draining", {"is_draining": True})
        spawned = gateway.spawn("tiny", **fields)
        other("PUT /v1/node/draining", {"is_draining": False})
        self.await_nodes()
        assert {sandbox["node"] for sandbox in spawned} == {node}
        return [sandbox["id"] for sandbox in spawned]

    def await_nodes(self):
        def statuses():
            return [node["status"] for it in self.gateways() for node in it("GET /v1/nodes")]

        eventually(lambda: statuses() == ["ready"] * 4)


@pytest.fixture(scope="session")
def release():
    run("kubectl", "apply", "--filename=-", stdin=json.dumps(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "offshoot"}}
    ))  # fmt: skip
    keys = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    store = {"kind": "Secret", "apiVersion": "v1", "metadata": {"name": "store"}}
    store["stringData"] = {**keys, "AWS_ALLOW_HTTP": "true"}
    run("kubectl", "apply", "--filename=-", stdin=json.dumps(store))
    release = Release()
    release.upgrade()
    apply("Snapshot", "tiny", recipe=RECIPE, shared=True)
    status_of("snapshot", "tiny", "Ready")
    return release


@pytest.fixture
def gateways(release):
    yield release.gateways()
    gateway = release.gateways()[0]
    for sandbox in gateway("GET /v1/sandboxes"):
        gateway(f"DELETE /v1/sandboxes/{sandbox['id']}")
