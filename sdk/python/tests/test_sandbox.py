"""A sandbox's life, exec and eval."""

import json
import os

import pytest
from offshoot import (
    CommandResult,
    Controller,
    ControllerError,
    EvalError,
    InvalidRequestError,
    OffshootWarning,
    PermissionDeniedError,
    QuotaExceededError,
    Sandbox,
)
from programs import run


def test_a_block_kills_its_sandboxes_also_when_it_raises(controller, offshoot_options):
    options = {**offshoot_options, "env": {"A": "b"}, "labels": {"k": "v"}, "ttl_secs": 3600}
    with pytest.raises(KeyError), Sandbox.spawn("python", 2, **options) as (first, second):
        assert Sandbox.connect(first.id).info["labels"] == {"k": "v"}
        assert first.refresh()["network"]["egress"] == "none"
        assert second.commands.run("echo $A").stdout == "b\n"
        first.kill()
        raise KeyError

    assert not {first.id, second.id} & {info["id"] for info in controller.list_sandboxes()}
    with pytest.raises(ControllerError, match=f"sandbox {first.id} not found"):
        first.files.exists("/")


def test_a_tenants_key_is_held_to_its_quota(guest):
    def offshoot(*args):
        return run([os.environ["OFFSHOOT"], *args]).strip()

    guest.branch("for-tenants")
    offshoot("share", "for-tenants")
    offshoot("tenant", "create", "limited", "--sandboxes=0")
    tenant = Controller(token=json.loads(offshoot("--json", "tenant", "key", "limited"))["token"])

    assert tenant.list_sandboxes() == []
    with pytest.raises(QuotaExceededError, match="quota of sandboxes is 0"):
        tenant.spawn_sandboxes("for-tenants")
    offshoot("tenant", "rm", "limited")
    offshoot("rmi", "for-tenants")


def test_forks_diverge_and_outlive_their_source(sandbox):
    sandbox.eval("x = [0]")

    with sandbox.fork(2) as children:
        sandbox.kill()
        grown = [child.eval(f"x.append({n}); x") for n, child in enumerate(children)]

    assert grown == [[0, 0], [0, 1]]


def test_a_rollback_keeps_the_id(sandbox, controller):
    id = sandbox.id
    sandbox.eval("x = 1")
    early = sandbox.branch(wait=False)
    saved = sandbox.branch("saved.1")
    sandbox.eval("x = 2")

    sandbox.rollback(saved)

    assert (sandbox.id, sandbox.info["snapshot_tag"], sandbox.eval("x")) == (id, "saved.1", 1)
    assert controller.get_snapshot(early["tag"])["branched_from"] == id
    controller.delete_snapshot("saved.1")


def test_a_suspended_sandbox_is_updated_forked_listed_and_woken(sandbox):
    labels = {"family": f"a b&c=é {sandbox.id}"}

    def listed(**filters):
        return [found.id for found in Sandbox.list(labels=labels, **filters)]

    sandbox.eval("x = 42")
    sandbox.suspend()
    sandbox.update(ttl_secs=3600)
    sandbox.update(labels=labels)
    assert sandbox.info["status"] == "suspended" and sandbox.info["expires_at_unix"]

    with sandbox.fork(inherit=True, idle_suspend_secs=600) as (child,):
        assert (child.info["parent_id"], child.info["idle_suspend_secs"]) == (sandbox.id, 600)
        assert listed(status="suspended") == listed(limit=1) == [sandbox.id]
        assert listed(limit=1, after=sandbox.id) == [child.id]

    sandbox.update(ttl_secs=None)
    assert (sandbox.info["expires_at_unix"], sandbox.info["labels"]) == (None, labels)
    assert sandbox.eval("x") == 42
    assert sandbox.refresh()["status"] == "running"


def test_files_are_used_with_a_users_rights(guest):
    files = guest.files.as_user("nobody")
    guest.files.write("/tmp/private", "secret", mode=0o600)

    assert files.write("/tmp/by-nobody", "text")["owner"] == "nobody"
    with pytest.raises(PermissionDeniedError):
        files.read("/tmp/private")
    assert guest.files.read("/tmp/private") == "secret"


def test_an_error_on_a_websocket_has_its_class(guest):
    with pytest.raises(InvalidRequestError) as refusal:
        guest.start([])

    assert refusal.value.code == "invalid_input"


def test_exec_takes_its_options(guest):
    script = "echo $A $PWD $(id -un) $(cat); echo no >&2; exit 3"

    done = guest.exec(["sh", "-c", script], env={"A": "é"}, cwd="/tmp", user="nobody", stdin="in")

    assert done == CommandResult("é /tmp nobody in\n", "no\n", 3)
    assert guest.commands.run(["sleep", "600"], timeout=0.5).timed_out
    assert guest.ping()["pong"] and isinstance(guest.logs(), str)


@pytest.mark.parametrize(
    "code, value",
    [
        ("2+2", 4),
        ("2**80", 2**80),
        ("'None'", "None"),
        ("None", None),
        ("False", False),
        ("unused = 1", None),
        ("np.arange(2)", [0, 1]),
        ("{1}", "{1}"),
    ],
)
def test_eval_gives_the_value_or_else_the_repr(guest, code, value):
    assert guest.eval(code) == value


def test_an_eval_error_has_the_output_and_the_traceback(guest):
    with pytest.raises(EvalError, match="ZeroDivisionError") as raised:
        guest.eval("print('before'); 1/0")

    assert raised.value.result.stdout == "before\n"
    assert "Traceback" in raised.value.result.stderr


def test_a_field_that_the_daemon_ignores_is_shown_as_a_warning(guest):
    with pytest.warns(OffshootWarning, match="network.alow"):
        children = guest.fork(network={"egress": "none", "alow": []})

    children.kill()
