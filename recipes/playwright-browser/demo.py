# /// script
# requires-python = ">=3.11"
# dependencies = ["offshoot-recipe-kit", "offshoot-sandbox", "pillow==13.0.0"]
#
# [tool.uv.sources]
# offshoot-recipe-kit = { path = "../kit", editable = true }
# offshoot-sandbox = { path = "../../sdk/python", editable = true }
# ///
"""Each fork of a warm Chromium returns a screenshot of its own page."""

from __future__ import annotations

import argparse
import io
import json
from pathlib import Path
from statistics import median

from offshoot import Sandbox
from PIL import Image, ImageColor
from recipe_kit import OPTIONS, PATIENCE, build, check, check_equal, run, say, timed

COLORS = ("tomato", "gold", "skyblue")
# Only a browser with a live page can answer this.
QUESTION = "await page.evaluate(() => document.title)"


def screenshot(child: Sandbox, color: str) -> bytes:
    html = f"<body style='background: {color}'><h1>{child.id}</h1>"
    child.eval(f"await page.setContent({json.dumps(html)})", PATIENCE)
    child.eval("void await page.screenshot({ path: '/tmp/page.png' })", PATIENCE)
    return child.files.read_bytes("/tmp/page.png")


def check_picture(png: bytes, color: str) -> None:
    picture = Image.open(io.BytesIO(png)).convert("RGB")
    found = picture.size, picture.getpixel((400, 300))
    check_equal(found, ((800, 600), ImageColor.getrgb(color)), f"its screenshot is {color}")
    check(picture.convert("L").histogram()[0] > 0, "and has black text")


def try_a_fork(source: Sandbox, color: str, folder: Path | None) -> float:
    with timed("a fork, until its page's first answer") as timing:
        (child,) = source.fork(**OPTIONS)
        title = child.eval(QUESTION, PATIENCE)
    with child:
        check_equal(title, "warm", f"{child.id} has the source's open page")
        with timed("its own page, and a screenshot"):
            png = screenshot(child, color)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{color}.png").write_bytes(png)
    check_picture(png, color)
    return timing.seconds


def time_a_launch(sandbox: Sandbox) -> float:
    """This side has its machine running, Playwright loaded and Chromium's files cached."""
    sandbox.eval("await browser.close()", PATIENCE)
    with timed("a launch, until its page's first answer") as timing:
        title = sandbox.eval(f"({{ page }} = await launch()); {QUESTION}", PATIENCE)
    check_equal(title, "", "the new browser has a blank page")
    return timing.seconds


def demo() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep the screenshots there")
    folder = parser.parse_args().save

    with Sandbox(build("playwright-browser"), **OPTIONS) as source:
        source.eval("await page.evaluate(() => { document.title = 'warm' })", PATIENCE)
        forked = median(try_a_fork(source, color, folder) for color in COLORS)
        check_equal(source.eval(QUESTION, PATIENCE), "warm", "the source's page is as it was")
        cold = time_a_launch(source)
    say(f"ratio: the median fork is ready {cold / forked:.1f} times sooner than a launch")


if __name__ == "__main__":
    run(demo)
