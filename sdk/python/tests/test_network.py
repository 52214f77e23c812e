"""A sandbox's policy, its connections, and secrets. Nothing here leaves the guest's link."""

import pytest
from offshoot import InvalidRequestError, NotFoundError, Sandbox


def test_a_policy_changes_and_the_connections_show_a_refusal():
    with Sandbox("python", network={"allow": ["refused.test"]}) as sandbox:
        sandbox.set_network(allow=["other.test:443"], bandwidth_mbps=8)
        with pytest.raises(InvalidRequestError, match="not a host"):
            sandbox.set_network(allow=["not a host"])

        network = sandbox.refresh()["network"]
        assert (network["allow"], network["bandwidth_mbps"]) == (["other.test:443"], 8)
        assert sandbox.commands.run("getent hosts refused.test").exit_code != 0
        seen = {(it["kind"], it["host"], it["status"]) for it in sandbox.connections()}
        assert ("lookup", "refused.test", "refused") in seen


def test_a_guest_has_only_the_placeholder_of_a_secret(controller, sandbox):
    secret = controller.set_secret("PYTHON_KEY", "sk-real", ["api.test:443"])
    with sandbox.fork(secrets=["PYTHON_KEY"]) as (child,):
        assert child.info["secrets"] == ["PYTHON_KEY"]
        assert child.commands.run("echo $PYTHON_KEY").stdout == secret["placeholder"] + "\n"
    assert secret in controller.list_secrets()
    assert "sk-real" not in str(secret)

    controller.delete_secret("PYTHON_KEY")
    with pytest.raises(NotFoundError, match="PYTHON_KEY"):
        sandbox.fork(secrets=["PYTHON_KEY"])
