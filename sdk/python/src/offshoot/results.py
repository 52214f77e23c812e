"""What commands and code give back."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Literal

from .wire import EvalReply, ExecReply


@dataclass(frozen=True)
class CommandResult:
    """How a command ended. `exit_code` is -N after signal N, and 124 after the timeout."""

    stdout: str
    stderr: str
    exit_code: int
    timed_out: bool = False
    truncated: bool = False

    @classmethod
    def from_reply(cls, reply: ExecReply) -> CommandResult:
        return cls(**_known(cls, dict(reply)))


@dataclass(frozen=True)
class EvalResult:
    """How an eval ended. `result` is the repr of its final expression, and `value` the JSON."""

    result: str | None = None
    value: Any = None
    error: str | None = None
    stdout: str = ""
    stderr: str = ""
    timed_out: bool = False
    truncated: bool = False

    @classmethod
    def from_reply(cls, reply: EvalReply) -> EvalResult:
        return cls(**_known(cls, dict(reply)))


@dataclass(frozen=True)
class Output:
    """A piece of a running command's output. `text` holds a split character back for the next."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str


def _known(result: type[CommandResult | EvalResult], reply: dict[str, Any]) -> dict[str, Any]:
    return {field.name: reply[field.name] for field in fields(result) if field.name in reply}
