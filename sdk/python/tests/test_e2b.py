"""E2B's own SDK, unchanged, by its URL settings: the life of a sandbox."""

import itertools
import os
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import e2b
import httpx
import pytest
from e2b import Sandbox, SandboxQuery, SandboxState
from e2b_code_interpreter import Sandbox as Interpreter
from programs import run

OFFLINE = {"allow_internet_access": False, "timeout": 3600}


def listed(**query):
    pages, found = Sandbox.list(SandboxQuery(**query), limit=1), []
    while pages.has_next:
        found += [info.sandbox_id for info in pages.next_items()]
    return found


def test_create_connect_list_and_kill():
    metadata = {"test": f"a b&c=é {uuid.uuid4()}"}
    again = {"metadata": metadata, "envs": {"A": "b"}, "idempotency_key": uuid.uuid4().hex}
    with Sandbox.create(**again, **OFFLINE) as sandbox:
        id = sandbox.sandbox_id
        assert Sandbox.create(**again, **OFFLINE).sandbox_id == id
        assert Sandbox.connect(id).commands.run("echo $A").stdout == "b\n"
        info = sandbox.get_info()
        assert (info.template_id, info.metadata, info.memory_mb) == ("base", metadata, 512)
        assert listed(metadata=metadata) == [id] and listed(metadata={"test": "other"}) == []
        assert sandbox.is_running()

        assert sandbox.kill() and not sandbox.kill()

    assert not sandbox.is_running() and listed(metadata=metadata) == []
    with pytest.raises(e2b.SandboxNotFoundException):
        Sandbox.connect(id)


def test_a_key_may_have_e2bs_prefix_and_a_pause_no_body(controller):
    key = f"e2b_{controller.token}"
    with Sandbox.create(api_key=key, **OFFLINE) as sandbox:
        url = f"{controller.base_url}/sandboxes/{sandbox.sandbox_id}/pause"

        assert httpx.post(url, headers={"X-API-Key": key}, timeout=600).status_code == 204


@pytest.mark.parametrize("allowed, egress", [(False, "none"), (True, "public")])
def test_allow_internet_access_chooses_the_egress_policy(allowed, egress, controller):
    labels = {"test": uuid.uuid4().hex}
    with Sandbox.create(allow_internet_access=allowed, metadata=labels):
        [own] = controller.list_sandboxes(labels=labels)

    assert own["network"]["egress"] == egress


def test_update_network_replaces_the_egress_policy(controller):
    labels = {"test": uuid.uuid4().hex}
    with Sandbox.create(allow_internet_access=True, metadata=labels) as sandbox:
        sandbox.update_network({"allow_out": ["a.test"], "deny_out": ["0.0.0.0/0"]})
        [listed] = controller.list_sandboxes(labels=labels)
        sandbox.update_network({"allow_internet_access": False})
        [closed] = controller.list_sandboxes(labels=labels)

        assert (listed["network"]["allow"], closed["network"]["egress"]) == (["a.test"], "none")
        assert sandbox.get_info().allow_internet_access is False


def test_a_pause_frees_the_host_and_a_resume_has_memory_files_and_commands(controller):
    def running():
        return [it for it in controller.list_sandboxes() if it["labels"].get("to") == "pause"]

    with Interpreter.create(metadata={"to": "pause"}, **OFFLINE) as sandbox:
        sandbox.run_code("x = 41; _ = open('/root/f', 'w').write('kept')")
        cat = sandbox.commands.run(
            "cat", background=True, stdin=True, timeout=0, shell=["sh", "-c"]
        )
        assert running()

        assert sandbox.pause() and not sandbox.pause()

        assert not running() and not sandbox.is_running()
        assert listed(state=[SandboxState.PAUSED]) == [sandbox.sandbox_id]
        resumed = Interpreter.connect(sandbox.sandbox_id)
        assert (resumed.run_code("x + 1").text, sandbox.files.read("/root/f")) == ("42", "kept")
        attached = resumed.commands.connect(cat.pid)
        attached.send_stdin("still here")
        attached.close_stdin()
        assert attached.wait().stdout == "still here"

    assert not [it for it in controller.list_snapshots() if it["tag"].startswith("e2b-paused-")]


def test_an_upload_that_a_pause_overtakes_is_kept_or_refused():
    with Sandbox.create(**OFFLINE) as sandbox, ThreadPoolExecutor() as pool:

        def write_until_refused():
            for count in itertools.count():
                try:
                    sandbox.files.write("/root/count", str(count))
                except e2b.SandboxException:
                    return count - 1

        acknowledged = pool.submit(write_until_refused)
        while not sandbox.files.exists("/root/count"):
            pass
        sandbox.pause()

        last = acknowledged.result()
        assert int(sandbox.connect().files.read("/root/count")) >= last


# On a busy emulated host, 200 cycles can come near the usual limit.
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("cycles", [5, pytest.param(200, marks=pytest.mark.long)])
def test_every_acknowledged_line_outlasts_pauses_and_resumes(cycles):
    acknowledged = []
    progress, resumed, finished = threading.Event(), threading.Event(), threading.Event()

    def append_lines():
        for number in itertools.count():
            resumed.wait()
            if finished.is_set():
                return
            try:
                sandbox.commands.run(f"echo {number} >> /root/lines", timeout=0, shell=["sh", "-c"])
            except e2b.SandboxException:
                # The pause came first, so this line may or may not be there.
                continue
            acknowledged.append(number)
            progress.set()

    with Sandbox.create(**OFFLINE) as sandbox, ThreadPoolExecutor() as pool:
        resumed.set()
        writer = pool.submit(append_lines)
        try:
            for _ in range(cycles):
                while not progress.wait(1):
                    assert not writer.done(), writer.exception()
                assert sandbox.pause()
                resumed.clear()
                progress.clear()
                sandbox.connect(timeout=3600)
                resumed.set()
        finally:
            finished.set()
            resumed.set()
        writer.result()

        lines = [int(line) for line in sandbox.files.read("/root/lines").split()]

    assert len(acknowledged) >= cycles
    assert sorted(set(acknowledged) - set(lines)) == []
    assert len(lines) == len(set(lines))


def test_a_timeout_kills_or_pauses_and_a_call_can_resume():
    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    with (
        Sandbox.create(**OFFLINE) as killed,
        Sandbox.create(lifecycle=lifecycle, **OFFLINE) as kept,
    ):
        kept.files.write("/root/f", "kept")

        for sandbox in killed, kept:
            sandbox.set_timeout(1)
        while killed.is_running() or kept.get_info().state != SandboxState.PAUSED:
            time.sleep(0.2)

        assert killed.sandbox_id not in listed()
        assert kept.files.read("/root/f") == "kept"


def test_forks_and_children_of_a_snapshot_inherit_and_diverge():
    metadata = {"family": uuid.uuid4().hex}
    with Interpreter.create(metadata=metadata, **OFFLINE) as source:
        source.run_code("x = [0]")
        snapshot = source.create_snapshot()
        left, right = source.fork(count=2)
        with left, right, Interpreter.create(snapshot.snapshot_id, **OFFLINE) as later:
            family = [source, left, right, later]
            grown = [it.run_code(f"x.append({n}); x").text for n, it in enumerate(family)]
            assert grown == [f"[0, {n}]" for n in range(4)]
            assert sorted(listed(metadata=metadata)) == sorted(it.sandbox_id for it in family[:3])

        ids = [info.snapshot_id for info in source.list_snapshots().next_items()]
        assert ids == [snapshot.snapshot_id]
        assert Sandbox.delete_snapshot(ids[0]) and not Sandbox.delete_snapshot(ids[0])


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"template": "absent"}, "offshoot build RECIPE --tag absent"),
        ({"api_key": "e2b_wrong"}, "must be the daemon's token"),
        ({"cpu_count": 4}, "has cpu_count=1"),
        ({"network": {"deny_out": ["192.0.2.1"], "allow_out": ["a.test"]}}, "an allow_out beside"),
        ({"volume_mounts": {"/data": "volume"}}, "does not support E2B's volumes"),
    ],
)
def test_a_create_that_cannot_be_served_says_why(options, cause):
    with pytest.raises((e2b.SandboxException, e2b.AuthenticationException), match=cause):
        Sandbox.create(**options)


@pytest.mark.long
def test_a_paused_sandbox_outlasts_the_daemon(own_daemon):
    def settings(daemon):
        url = daemon["OFFSHOOT_URL"]
        return {"api_url": url, "sandbox_url": url, "api_key": daemon["OFFSHOOT_TOKEN"]}

    daemon = own_daemon()
    run([os.environ["OFFSHOOT"], "build", "python-numpy", "--tag", "python"], **daemon)
    paused, running = (Interpreter.create(**OFFLINE, **settings(daemon)) for _ in range(2))
    paused.run_code("x = 42")
    paused.pause()

    later = settings(own_daemon())

    assert Interpreter.connect(paused.sandbox_id, **later).run_code("x").text == "42"
    assert not Sandbox.kill(running.sandbox_id, **later)
