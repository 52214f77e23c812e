"""What a model is told of the tools, and of their results. It is the same in every framework."""

from __future__ import annotations

from ..results import CommandResult, EvalResult

SHELL = (
    "Runs a /bin/sh script in your own Linux sandbox, and gives its output. "
    "Files persist between calls."
)
PYTHON = (
    "Runs Python code in your own sandbox, and gives what it printed and the value of its last "
    "expression. Variables persist between calls."
)
TIMEOUT_SECS = 60.0
# A call can give 16 MiB, which no model's context holds.
MAX_CHARACTERS = 20_000


def output(done: CommandResult | EvalResult) -> str:
    """What a terminal would have shown, and whether the time ran out."""
    parts = [done.stdout, done.stderr]
    if isinstance(done, EvalResult):
        # An exception is also the end of its traceback.
        if done.error is not None and done.error not in done.stderr:
            parts.append(done.error)
        if done.result is not None and done.result != "None":
            parts.append(done.result)
    if done.timed_out:
        parts.append("[timed out]")
    text = "\n".join(part.removesuffix("\n") for part in parts if part)
    if len(text) <= MAX_CHARACTERS:
        return text
    kept = MAX_CHARACTERS // 2
    return f"{text[:kept]}\n[{len(text) - 2 * kept} characters left out]\n{text[-kept:]}"


def report(done: CommandResult | EvalResult) -> str:
    """A tool's answer. It is never empty, since some endpoints refuse that."""
    text = output(done)
    if isinstance(done, CommandResult) and done.exit_code != 0:
        return f"{text}\n[exit code {done.exit_code}]".lstrip("\n")
    return text or "[no output]"
