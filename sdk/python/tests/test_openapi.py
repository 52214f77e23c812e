"""`/openapi.json`, against the daemon that gives it."""

import json

import httpx
import pytest
import schemathesis
from programs import run

# These start guests, or end the ones that the other requests name. Generated requests for them go
# only to names that do not exist.
SPARED = "^(spawn|fork|branch|rollback|kill|delete|compact|pack|create|resume|suspend|update|set)_"
# No request goes to these. One ends the daemon, and the other's reply never ends.
LEFT_OUT = ["/v1/stop", "/v1/events"]
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
    "unsupported_method",
    "ignored_auth",
]
TARS = """
import schemathesis
schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
"""


def fetch_document(controller):
    headers = {"Authorization": f"Bearer {controller.token}"}
    url = f"{controller.base_url}/openapi.json"
    document = httpx.get(url, headers=headers, timeout=600).json()
    for path in LEFT_OUT:
        del document["paths"][path]
    return document


def generate(controller, folder, flags, **names):
    (folder / "openapi.json").write_text(json.dumps(fetch_document(controller)))
    settings = "".join(f'"path.{name}" = {json.dumps(value)}\n' for name, value in names.items())
    (folder / "schemathesis.toml").write_text(f'hooks = "tars.py"\n[parameters]\n{settings}')
    (folder / "tars.py").write_text(TARS)
    return run(
        [
            *["schemathesis", "run", "openapi.json", "--url", controller.base_url, "--seed", "1"],
            *["--header", f"Authorization: Bearer {controller.token}", "--request-timeout", "600"],
            *["--checks", ",".join(CHECKS), *flags],
            *["--generation-database", "none", "--suppress-health-check", "all"],
        ],
        folder,
    )


@pytest.mark.parametrize(
    "phases, examples",
    [("fuzzing", 4), pytest.param("coverage,fuzzing", 30, marks=pytest.mark.long)],
)
def test_generated_requests_get_the_replies_that_are_described(
    phases, examples, controller, sandbox, tmp_path
):
    for choice, id, tag in ("exclude", sandbox.id, "python"), ("include", "absent", "absent"):
        flags = [f"--{choice}-operation-id-regex={SPARED}", f"--phases={phases}", f"-n{examples}"]

        said = generate(controller, tmp_path, flags, id=id, tag=tag)

        assert "passed" in said


def test_the_replies_of_those_that_are_spared_are_as_described(controller, offshoot_options):
    headers = {"Authorization": f"Bearer {controller.token}"}
    schema = schemathesis.openapi.from_dict(fetch_document(controller))

    def call(operation, body=None, **names):
        operation = schema.find_operation_by_id(operation)
        case = operation.Case(path_parameters=names, **({} if body is None else {"body": body}))
        reply = case.call(controller.base_url, headers=headers, timeout=600)
        assert reply.status_code < 300, reply.text
        operation.validate_response(reply)
        return reply.json() if reply.content else None

    workspace = {"name": "described", "snapshot_tag": "python", **offshoot_options}
    id = call("create_workspace", workspace)["live_sandbox_id"]
    call("branch_sandbox", {"tag": "described"}, id=id)
    call("rollback_sandbox", {"tag": "described"}, id=id)
    children = call("fork_sandbox", {}, id=id) + call("spawn_sandboxes", workspace)
    call("suspend_sandbox", id=children[0]["id"])
    call("update_sandbox", {"ttl_secs": 3600}, id=children[0]["id"])
    call("set_network", {"allow": ["a.test"], "bandwidth_mbps": 5}, id=children[0]["id"])
    call("set_secret", {"value": "v", "hosts": ["a.test"]}, secret="DESCRIBED")
    call("delete_secret", secret="DESCRIBED")
    call("create_tenant", {"name": "described", "quota": {"sandboxes": 1}})
    call("update_tenant", {"max_ttl_secs": 60, "network": {"egress": "none"}}, name="described")
    call("update_snapshot", {"shared": True}, tag="described")
    key = call("create_key", name="described")
    call("get_tenant", name="described")
    call("delete_key", name="described", key=key["id"])
    call("delete_tenant", name="described")
    call("resume_sandbox", id=children[0]["id"])
    call("suspend_workspace", name="described")
    call("resume_workspace", name="described")
    call("delete_workspace", name="described")
    call("delete_snapshot", tag="described")
    for child in children:
        call("kill_sandbox", id=child["id"])
