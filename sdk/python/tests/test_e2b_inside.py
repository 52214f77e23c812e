"""E2B's own SDKs, unchanged: commands, terminals, files and code."""

import asyncio
import io
import os

import e2b
import httpx
import pytest
from e2b import FilesystemEventType, FileType, PtySize
from e2b_code_interpreter import Sandbox

# The default is a login shell, which is slow in the emulated host.
SH = {"shell": ["sh", "-c"]}


@pytest.fixture(scope="module")
def box():
    with Sandbox.create(allow_internet_access=False, timeout=3600) as sandbox:
        yield sandbox


def test_a_command_takes_its_options_and_reports_its_end(box):
    heard = []
    script = "echo $A $PWD $(id -un); echo no >&2; exit 3"

    with pytest.raises(e2b.CommandExitException) as raised:
        box.commands.run(script, envs={"A": "é"}, cwd="/tmp", user="nobody", on_stdout=heard.append)

    ended = raised.value
    assert (ended.stdout, ended.stderr, ended.exit_code) == ("é /tmp nobody\n", "no\n", 3)
    assert "".join(heard) == ended.stdout
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 600", timeout=1, **SH)


def test_a_timeout_spares_what_the_command_has_started(box):
    waits = "mkfifo /tmp/go /tmp/on; (cat /tmp/go; echo spared >/tmp/on) >/dev/null & sleep 600"
    with pytest.raises(e2b.TimeoutException):
        box.commands.run(waits, timeout=5, **SH)

    assert box.commands.run("echo >/tmp/go; cat /tmp/on", **SH).stdout == "spared\n"


def test_metrics_measure_the_guest(box):
    [sample] = box.get_metrics()

    assert sample.cpu_count == 1 and 0 <= sample.cpu_used_pct <= 100
    assert 0 < sample.mem_used < sample.mem_total < 512 << 20
    assert 0 < sample.disk_used < sample.disk_total


def test_a_background_command_outlives_its_caller(box):
    first = box.commands.run("cat; exec sleep 600", background=True, stdin=True, timeout=0, **SH)
    first.disconnect()
    assert first.pid in [process.pid for process in box.commands.list()]

    second = box.commands.connect(first.pid)
    box.commands.stream_input(first.pid, [b"one"])
    events = iter(second)
    assert next(events)[0] == "one"
    box.commands.close_stdin(first.pid)

    assert box.commands.kill(first.pid)
    with pytest.raises(e2b.CommandExitException):
        second.wait()
    assert not box.commands.kill(first.pid)


def test_a_terminal_can_be_typed_in_and_resized(box):
    terminal, shown = box.pty.create(PtySize(rows=24, cols=80), timeout=600), []

    box.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    box.pty.send_stdin(terminal.pid, b"stty size; exit\n")

    assert terminal.wait(on_pty=shown.append).exit_code == 0
    assert b"30 100" in b"".join(shown)


def test_files_are_written_read_listed_moved_and_removed(box):
    files, data = box.files, os.urandom(300_000)

    assert files.write("~/tree/a", "é").path == "/root/tree/a"
    files.write("/root/tree/deep/b", io.BytesIO(data), gzip=True)
    files.write_files([{"path": f"/tmp/{name}", "data": name} for name in "xy"], user="nobody")

    assert (files.read("/root/tree/a"), files.read("/root/tree/deep/b", "bytes")) == ("é", data)
    assert b"".join(files.read("/root/tree/deep/b", "stream")) == data
    assert (files.get_info("/tmp/y").owner, files.read("/tmp/x")) == ("nobody", "x")
    entries = [(entry.name, entry.type) for entry in files.list("/root/tree", depth=2)]
    assert entries == [("a", FileType.FILE), ("deep", FileType.DIR), ("b", FileType.FILE)]
    assert files.make_dir("/root/tree/new") and not files.make_dir("/root/tree/new")
    assert files.rename("/root/tree/a", "/root/tree/new/a").size == 2
    files.remove("/root/tree")
    assert not files.exists("/root/tree")
    with pytest.raises(e2b.FileNotFoundException):
        files.read("/root/tree/a")


def test_a_links_target_is_the_end_of_its_chain(box):
    box.commands.run("mkdir /tmp/links; cd /tmp/links; ln -s /etc/passwd a; ln -s a b", **SH)

    assert box.files.get_info("/tmp/links/b").symlink_target == "/etc/passwd"
    assert [it.symlink_target for it in box.files.list("/tmp/links")] == ["/etc/passwd"] * 2


def test_a_signed_url_opens_only_its_file_and_only_in_time(box):
    assert httpx.post(
        box.upload_url("/tmp/signed"), files={"file": b"body"}, timeout=600
    ).is_success

    url = box.download_url("/tmp/signed")

    assert httpx.get(url, timeout=600).content == b"body"
    expired = box.download_url("/tmp/signed", use_signature_expiration=-5)
    for refused in url.replace("signed", "other"), expired, url.split("&signature")[0]:
        assert httpx.get(refused, timeout=600).status_code == 401


def test_a_form_that_never_begins_is_not_buffered_for_ever(box):
    headers = {"Content-Type": "multipart/form-data; boundary=never"}

    reply = httpx.post(
        box.upload_url("/tmp/f"), headers=headers, content=bytes(33 << 20), timeout=600
    )

    assert reply.status_code == 400 and "32 MiB of the form have no file" in reply.text


def test_a_sandbox_needs_its_own_token(box, controller):
    url = f"{controller.base_url}/process.Process/List"
    for token in {}, {"X-Access-Token": controller.token}:
        headers = {"E2b-Sandbox-Id": box.sandbox_id, **token}
        assert httpx.post(url, headers=headers, json={}, timeout=600).status_code == 401


def test_changes_are_polled_and_streamed(box):
    box.files.make_dir("/tmp/watched/below")
    polled = box.files.watch_dir("/tmp/watched", recursive=True)

    async def stream():
        sandbox, events = await e2b.AsyncSandbox.connect(box.sandbox_id), asyncio.Queue()
        watch = await sandbox.files.watch_dir("/tmp/watched", events.put_nowait, timeout=0)
        await sandbox.files.write("/tmp/watched/below/unseen", "")
        await sandbox.files.write("/tmp/watched/new", "text")
        first = await events.get()
        await watch.stop()
        return first.name, first.type

    assert asyncio.run(stream()) == ("new", FilesystemEventType.CREATE)
    box.files.remove("/tmp/watched/new")
    events = [(event.name, event.type.value) for event in polled.get_new_events()]
    polled.stop()
    assert {("below/unseen", "create"), ("new", "write")} < set(events)
    assert events[-1] == ("new", "remove")


def test_code_gives_output_results_and_errors(box):
    done = box.run_code("import sys; print('é'); print('no', file=sys.stderr); {'a': [1]}")
    assert ["".join(done.logs.stdout), "".join(done.logs.stderr)] == ["é\n", "no\n"]
    assert (done.text, done.results[0].json, done.error) == ("{'a': [1]}", {"a": [1]}, None)

    error = box.run_code("def f():\n    1 / 0\nf()").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "1 / 0" in error.traceback and "_offshoot" not in error.traceback

    picture = "class P:\n    def _repr_png_(self): return b'PNG'\ndisplay(P())"
    assert box.run_code(picture).results[0].png == "UE5H"
    assert "".join(box.run_code("!echo $B", envs={"B": "b"}).logs.stdout) == "b\n"


def test_code_that_is_given_up_is_interrupted_and_its_names_stay(box):
    box.run_code("kept = 1")

    with pytest.raises(e2b.TimeoutException):
        box.run_code("while True: pass", timeout=2)

    assert box.run_code("kept").text == "1"


def test_a_context_has_its_own_names_and_folder(box):
    context = box.create_code_context(cwd="/tmp")

    assert box.run_code("own = __import__('os').getcwd(); own", context=context).text == "/tmp"
    assert box.run_code("own").error.name == "NameError"
    box.restart_code_context(context)
    assert box.run_code("own", context=context).error.name == "NameError"
    box.remove_code_context(context)
    assert [left.id for left in box.list_code_contexts()] == ["default"]


@pytest.mark.parametrize(
    "call, what",
    [
        (lambda box: box.pause(mode="filesystem"), "saving or resuming the files without"),
        (lambda box: box.run_code("1", language="r"), "run_code in r"),
        (lambda box: box.files.write("/tmp/m", "", metadata={"a": "b"}), "metadata on files"),
        (lambda box: e2b.Volume.list(), "E2B's volumes"),
    ],
)
def test_what_is_not_supported_says_so(box, call, what):
    with pytest.raises(Exception, match=f"Offshoot does not support {what}"):
        call(box)
