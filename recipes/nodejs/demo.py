# /// script
# requires-python = ">=3.11"
# dependencies = ["offshoot-recipe-kit", "offshoot-sandbox"]
#
# [tool.uv.sources]
# offshoot-recipe-kit = { path = "../kit", editable = true }
# offshoot-sandbox = { path = "../../sdk/python", editable = true }
# ///
"""Forks of a warm Node inherit its objects, and draw their own random numbers."""

from __future__ import annotations

from offshoot import Sandbox
from recipe_kit import OPTIONS, PATIENCE, build, check_equal, each, run, say, sh, timed

FORKS = 3
DRAWS = ("Math.random()", "crypto.randomUUID()", "crypto.randomBytes(16).toString('hex')")
DRAW = f"[{', '.join(DRAWS)}]"


def demo() -> None:
    with Sandbox(build("nodejs"), **OPTIONS) as source:
        pythons = sh(source, "find /usr/bin /usr/local/bin -name 'python*'")
        check_equal(pythons, "", "the image has no Python")
        say(f"Node is {source.eval('process.version', PATIENCE)}")

        source.eval("const visits = ['source']", PATIENCE)
        # Node draws ahead in batches, so the forks inherit numbers that they must not use.
        source.eval(DRAW, PATIENCE)

        with timed(f"{FORKS} forks"):
            children = source.fork(FORKS, **OPTIONS)
        with children:
            visit = "visits.push(await fs.promises.readFile('/proc/sys/kernel/hostname', 'utf8'))"
            with timed("an awaited eval in each"):
                each(lambda child: child.eval(visit, PATIENCE), children)
            for child in children:
                visits = child.eval("visits.map((name) => name.trim())", PATIENCE)
                check_equal(visits, ["source", child.id], f"{child.id} adds to the source's list")
            drawn = each(lambda sandbox: sandbox.eval(DRAW, PATIENCE), [source, *children])

        check_equal(source.eval("visits", PATIENCE), ["source"], "the source's list is as it was")
        for draw, values in zip(DRAWS, zip(*drawn)):
            check_equal(len(set(values)), FORKS + 1, f"{draw} differs in all {FORKS + 1}")


if __name__ == "__main__":
    run(demo)
