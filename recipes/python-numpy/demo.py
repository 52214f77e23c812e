# /// script
# requires-python = ">=3.11"
# dependencies = ["offshoot-recipe-kit", "offshoot-sandbox"]
#
# [tool.uv.sources]
# offshoot-recipe-kit = { path = "../kit", editable = true }
# offshoot-sandbox = { path = "../../sdk/python", editable = true }
# ///
"""A hundred children of one warm Python answer with numpy."""

from __future__ import annotations

import argparse

from offshoot import Sandbox
from recipe_kit import OPTIONS, PATIENCE, build, check_equal, each, run, timed

# There is no import here: the snapshot has done that.
QUESTION = "numpy.zeros(5).tolist(), numpy.random.bytes(16).hex()"


def demo() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=100, help="how many children (default: 100)")
    count = parser.parse_args().n
    tag = build("python-numpy", tag="python")

    with timed(f"starting {count} children"):
        children = Sandbox.spawn(tag, count, **OPTIONS)
    with children:
        with timed("an answer from each"):
            answers = each(lambda child: child.eval(QUESTION, PATIENCE), children)

    check_equal([zeros for zeros, _ in answers], [[0.0] * 5] * count, f"all {count} give 5 zeros")
    check_equal(len({drawn for _, drawn in answers}), count, "each draws its own random bytes")


if __name__ == "__main__":
    run(demo)
