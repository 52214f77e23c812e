"""The pytest plugin, as another project's tests would use it."""

import subprocess
import sys

import pytest
from programs import run

TESTS = """
import pytest

@pytest.fixture(scope="session")
def offshoot_options():
    return {"network": {"egress": "none"}, "labels": {"owner": "plugin"}}

@pytest.fixture(scope="session")
def offshoot_source(offshoot_source):
    offshoot_source.eval("seen = []")
    return offshoot_source

@pytest.mark.parametrize("n", range(6))
def test_alone(sandbox, n):
    assert sandbox.eval(f"seen.append({n}); seen") == [n]
    assert sandbox.info["labels"] == {"owner": "plugin"}
"""


@pytest.mark.long
def test_each_test_has_its_own_fork_under_xdist(tmp_path, controller):
    (tmp_path / "test_forks.py").write_text(TESTS)

    assert "6 passed" in run([sys.executable, "-m", "pytest", "-n", "2"], tmp_path)
    assert not [info for info in controller.list_sandboxes() if "owner" in info["labels"]]


def test_a_missing_snapshot_is_an_error_that_names_it(tmp_path):
    (tmp_path / "test_forks.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-x", "--offshoot-tag", "absent"]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 1
    assert "snapshot absent not found" in done.stdout
