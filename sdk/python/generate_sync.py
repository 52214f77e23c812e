"""Writes offshoot/_sync from offshoot/_async, so that the two clients cannot drift apart.

With --check, it changes nothing, and fails if a file is out of date. It needs ruff.
"""

import re
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parent / "src" / "offshoot"
# Threads and asyncio have too little in common there.
WRITTEN_TWICE = {"__init__.py", "concurrency.py", "forward.py"}
REWRITES = [
    (r"\b(async|await) ", ""),
    (r"\bAwaitable, ", ""),
    (r"\bAwaitable\[(\w+)\]", r"\1"),
    (r"\bAsync(?=[A-Z])", ""),
    (r"\bStopAsyncIteration\b", "StopIteration"),
    (r"__a(enter|exit|iter|next)__", r"__\1__"),
    (r"\.a(close|read|iter_bytes|iter_sse)\(", r".\1("),
    (r"# sync only: ", ""),
    (r".*# async only\n", ""),
]


def ruff(text: str, path: Path, *args: str) -> str:
    command = [sys.executable, "-m", "ruff", *args, "--quiet", "--stdin-filename", str(path)]
    return subprocess.check_output(command, input=text, text=True)


def translate(source: Path, target: Path) -> str:
    text = source.read_text()
    for pattern, replacement in REWRITES:
        text = re.sub(pattern, replacement, text)
    text = f"# Generated from _async/{source.name} by generate_sync.py. Do not edit.\n{text}"
    text = ruff(text, target, "check", "--fix-only", "--unsafe-fixes", "--select=I,UP028")
    return ruff(text, target, "format")


for source in sorted((PACKAGE / "_async").glob("*.py")):
    if source.name in WRITTEN_TWICE:
        continue
    target = PACKAGE / "_sync" / source.name
    text = translate(source, target)
    if "--check" not in sys.argv:
        target.write_text(text)
    elif not target.exists() or target.read_text() != text:
        sys.exit(f"{target} is out of date; run {sys.executable} {__file__}")
