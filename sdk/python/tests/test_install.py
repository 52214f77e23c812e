"""Installs both packages in each way that the docs give, and forks from outside the checkout."""

import shutil
import sys

import pytest
from programs import REPOSITORY, TSC, run, samples

pytestmark = pytest.mark.long

GIT = {
    "GIT_CONFIG_GLOBAL": "/dev/null",
    **{
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    },
}
FORK_PY = """
import sys, offshoot
assert offshoot.__file__.startswith(sys.prefix)
with offshoot.Sandbox(network={"egress": "none"}) as source:
    source.eval("x = 21")
    with source.fork() as (child,), child.start(["echo", str(child.eval("x * 2"))]) as echo:
        print(echo.wait().stdout, end="")
"""
FORK_TS = """
import { Sandbox } from "offshoot-sandbox";
await using source = await Sandbox.create({ network: { egress: "none" } });
await source.eval("x = 21");
await using children = await source.fork();
console.log(await children[0].eval("x * 2"));
"""


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """This repository as it is now, committed or not."""
    copy = tmp_path_factory.mktemp("repository")
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in run(listing, REPOSITORY).splitlines():
        if (REPOSITORY / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, copy / name)
    run(["sh", "-c", "git init && git add . && git commit -m sdk"], copy, **GIT)
    return copy.as_uri()


@pytest.mark.parametrize(
    "script", [code for code in samples("sh") if "$REPOSITORY" in code], ids=["packages", "git"]
)
def test_an_installed_package_forks(script, git_url, tmp_path):
    programs = tmp_path / "venv" / "bin"
    run([sys.executable, "-m", "venv", programs.parent])
    (tmp_path / "package.json").write_text("{}")
    (tmp_path / "fork.mts").write_text(FORK_TS)

    run(["bash", "-euc", script], tmp_path, programs, REPOSITORY=git_url, **GIT)
    shutil.rmtree(tmp_path / "offshoot-source", ignore_errors=True)

    assert run([programs / "python", "-c", FORK_PY], tmp_path) == "42\n"
    assert list(tmp_path.glob("venv/lib/*/site-packages/offshoot/py.typed"))
    # Its types are checked too, and need no other package.
    run([*TSC, "fork.mts"], tmp_path)
    assert run(["node", "fork.mjs"], tmp_path) == "42\n"
