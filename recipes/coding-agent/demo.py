# /// script
# requires-python = ">=3.11"
# dependencies = ["offshoot-recipe-kit", "offshoot-sandbox"]
#
# [tool.uv.sources]
# offshoot-recipe-kit = { path = "../kit", editable = true }
# offshoot-sandbox = { path = "../../sdk/python", editable = true }
# ///
"""Three forks of one checkout try different edits, and the best by pytest and ruff is merged."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from offshoot import Sandbox
from recipe_kit import OPTIONS, PATIENCE, build, check_equal, run, sh, timed

BUGGY = """\
def median(values):
    ordered = sorted(values)
    return ordered[len(ordered) // 2]
"""

TESTS = """\
from stats import median


def test_odd():
    assert median([9, 1, 2]) == 2


def test_even():
    assert median([9, 1, 2, 4]) == 3
"""

RIGHT = """\
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return (ordered[middle] + ordered[~middle]) / 2
"""

MEAN_OF_TWO = RIGHT.replace("~middle", "middle - 1")


@dataclass(frozen=True)
class Verdict:
    tests: dict[str, str]
    lints: list[str]


# The name of a commit, its `stats.py`, and what the tools should say of it.
EDITS = [
    ("right", RIGHT, Verdict({"odd": "PASSED", "even": "PASSED"}, [])),
    ("untidy", f"import os\n\n\n{RIGHT}", Verdict({"odd": "PASSED", "even": "PASSED"}, ["F401"])),
    ("wrong", MEAN_OF_TWO, Verdict({"odd": "FAILED", "even": "PASSED"}, [])),
]


def check_out(sandbox: Sandbox) -> None:
    """Clones a repository that is made on the spot, so that no network is needed."""
    sh(sandbox, "git init --quiet /srv/stats")
    sandbox.files.write("/srv/stats/stats.py", BUGGY)
    sandbox.files.write("/srv/stats/test_stats.py", TESTS)
    sh(sandbox, "cd /srv/stats; git add .; git commit --quiet -m first; git clone . /workspace")


def judge(sandbox: Sandbox) -> Verdict:
    pytest = sandbox.exec(["pytest", "-rA"], PATIENCE)
    outcomes = re.findall(r"^(PASSED|FAILED) test_stats.py::test_(\w+)", pytest.stdout, re.M)
    lints = json.loads(sh(sandbox, "ruff check --select F --exit-zero --output-format json"))
    return Verdict({name: outcome for outcome, name in outcomes}, [lint["code"] for lint in lints])


def attempt(child: Sandbox, index: int) -> tuple[int, int]:
    """More passing tests are better, and then fewer complaints."""
    name, code, wanted = EDITS[index]
    child.files.write("/workspace/stats.py", code)
    sh(child, f"git commit --quiet --all -m {name}")
    found = judge(child)
    check_equal(found, wanted, f"{name}: pytest {found.tests}, ruff {found.lints}")
    check_equal(history(child), [name, "first"], f"{name}: no other's commit")
    return list(found.tests.values()).count("PASSED"), -len(found.lints)


def history(sandbox: Sandbox) -> list[str]:
    return sh(sandbox, "git log --all --topo-order --format=%s").split()


def demo() -> None:
    with Sandbox(build("coding-agent"), **OPTIONS) as source:
        with timed("a checkout, and its tests"):
            check_out(source)
            before = judge(source)
        check_equal(before, Verdict({"odd": "PASSED", "even": "FAILED"}, []), "the bug shows")

        with timed(f"{len(EDITS)} attempts, and the merge of the best"):
            source.best_of(len(EDITS), attempt, merge="/workspace", **OPTIONS)

        merged = source.files.read("/workspace/stats.py"), history(source)
        check_equal(merged, (RIGHT, ["right", "first"]), "the source has the best one's commit")
        check_equal(sh(source, "git status --short --untracked-files=no"), "", "git sees no more")


if __name__ == "__main__":
    run(demo)
