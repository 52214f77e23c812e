"""The tests need the daemon and the snapshot that scripts/test-sdks provides."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from offshoot import Controller
from programs import run


def pytest_configure():
    if not os.environ.get("OFFSHOOT_URL"):
        raise pytest.UsageError("run these tests with scripts/test-sdks")
    # E2B's SDK dials its cloud unless it is told otherwise.
    for name in [name for name in os.environ if name.startswith("E2B_")]:
        del os.environ[name]
    daemon = Controller()
    os.environ.update(
        E2B_API_URL=daemon.base_url, E2B_SANDBOX_URL=daemon.base_url, E2B_API_KEY=daemon.token
    )


def pytest_collection_modifyitems(items):
    """The manual's samples go last, since one kills the source that other tests fork."""
    items.sort(key=lambda item: item.path.name == "test_manual.py")


@pytest.fixture(scope="session")
def offshoot_options():
    return {"network": {"egress": "none"}}


@pytest.fixture(scope="session")
def guest(offshoot_source):
    """One sandbox for the tests that leave nothing in it which another could trip over."""
    with offshoot_source.fork() as (child,):
        yield child


@pytest.fixture(scope="session")
def echo_port(guest):
    """A server in `guest` that echoes, and adds `bye` after the end of its input."""
    guest.eval("""
import socket, threading
listener = socket.create_server(("127.0.0.1", 0))
def echo(peer):
    with peer:
        while data := peer.recv(65536):
            peer.sendall(data)
        peer.sendall(b"bye")
def serve():
    while True:
        threading.Thread(target=echo, args=(listener.accept()[0],)).start()
threading.Thread(target=serve).start()
""")
    return guest.eval("listener.getsockname()[1]")


@pytest.fixture
def controller():
    return Controller()


@pytest.fixture
def forkd_env(controller):
    return {"FORKD_URL": controller.base_url, "FORKD_TOKEN": controller.token}


@pytest.fixture(scope="session")
def image_files():
    """A kernel and a root, in the folder that the daemon may read."""
    program = [os.environ["OFFSHOOT"], "build", "python-numpy", "--prepare"]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "offshoot")
    # An image's bottom layer is a whole file system, and this one's has Debian and Python.
    root = cache / f"root-{run(program).strip()}" / "0.pages"
    # The cache may also have kernels for the emulated host. Only the guests' has a disk of modules.
    modules = max(cache.glob("kernel-*/modules.ext4"), key=lambda path: path.stat().st_mtime)
    kernel = modules.with_name("vmlinux")
    allowed = Path(os.environ["OFFSHOOT_TEST_ALLOWED"])
    run(["cp", "--sparse=always", kernel, root, allowed])
    return {"kernel": str(allowed / kernel.name), "rootfs": str(allowed / root.name)}


@pytest.fixture
def own_daemon(tmp_path):
    """Starts a daemon with some flags, always in the same new home. Gives its variables."""
    program, started = os.environ["OFFSHOOT"], []
    variables = {"OFFSHOOT_HOME": str(tmp_path / "home")}

    def stop():
        while started:
            run([program, "stop"], **variables)
            started.pop().wait()

    def start(*flags):
        stop()
        log = tmp_path / "daemon.log"
        with log.open("w") as output:
            command = [program, "serve", "--bind", "127.0.0.1:0", *flags]
            started.append(subprocess.Popen(command, env=os.environ | variables, stderr=output))
        while not (said := re.search("listening on (.*)\n", log.read_text())):
            assert started[0].poll() is None, log.read_text()
            time.sleep(0.2)
        token = (tmp_path / "home" / "token").read_text().strip()
        variables.update(OFFSHOOT_URL=said[1], OFFSHOOT_TOKEN=token)
        return dict(variables)

    yield start
    stop()
