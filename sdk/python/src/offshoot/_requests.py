"""The paths and bodies of requests."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from .wire import SpawnOptions


def _segment(name: str) -> str:
    # A URL would drop these, and the request would reach another route.
    if name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not an id or a tag")
    return quote(name, safe="")


def sandbox_path(sandbox_id: str, rest: str = "") -> str:
    return f"/v1/sandboxes/{_segment(sandbox_id)}{rest}"


def snapshot_path(tag: str) -> str:
    return f"/v1/snapshots/{_segment(tag)}"


def present(**fields: Any) -> dict[str, Any]:
    """Leaves out what is None, so that the daemon's defaults hold."""
    return {
        name: dict(value) if isinstance(value, Mapping) else value
        for name, value in fields.items()
        if value is not None
    }


def spawn_body(options: SpawnOptions, **fields: Any) -> dict[str, Any]:
    # The daemon ignores unknown fields, and a misspelt `network` would leave egress open.
    for name in options:
        if name not in SpawnOptions.__annotations__:
            known = ", ".join(SpawnOptions.__annotations__)
            raise TypeError(f"{name!r} is not a spawn option; these are: {known}")
    return present(**options, **fields)


def command_body(args: Sequence[str], timeout_secs: float | None, **fields: Any) -> dict[str, Any]:
    if isinstance(args, str):
        raise TypeError("args is a list of a program and its arguments; commands.run takes a line")
    seconds = None if timeout_secs is None else math.ceil(timeout_secs)
    return present(args=list(args), timeout_secs=seconds, **fields)
