"""The paths and bodies of requests, and the warnings that they earn."""

from __future__ import annotations

import base64
import math
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from .errors import OffshootWarning
from .wire import Network, SpawnOptions, UpdateOptions


def _segment(name: str) -> str:
    # A URL would drop these, and the request would reach another route.
    if name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not an id or a tag")
    return quote(name, safe="")


def sandbox_path(sandbox_id: str, rest: str = "") -> str:
    return f"/v1/sandboxes/{_segment(sandbox_id)}{rest}"


def session_path(sandbox_id: str, name: str) -> str:
    return sandbox_path(sandbox_id, f"/sessions/{_segment(name)}")


def snapshot_path(tag: str) -> str:
    return f"/v1/snapshots/{_segment(tag)}"


def drain_path(name: str) -> str:
    return f"/v1/nodes/{_segment(name)}/drain"


def secret_path(name: str) -> str:
    return f"/v1/secrets/{_segment(name)}"


def present(**fields: Any) -> dict[str, Any]:
    """Leaves out what is None, so that the daemon's defaults hold."""
    return {
        name: dict(value) if isinstance(value, Mapping) else value
        for name, value in fields.items()
        if value is not None
    }


def spawn_body(options: SpawnOptions, **fields: Any) -> dict[str, Any]:
    _check_names(options, SpawnOptions.__annotations__, "a spawn option")
    return present(**options, **fields)


def network_body(network: Network) -> dict[str, Any]:
    _check_names(network, Network.__annotations__, "a network setting")
    return present(**network)


def update_body(changes: UpdateOptions) -> dict[str, Any]:
    _check_names(changes, UpdateOptions.__annotations__, "a field that can be updated")
    body = present(**changes)
    if "ttl_secs" in changes:
        # Here None is a value: it removes the deadline.
        body["ttl_secs"] = changes["ttl_secs"]
    return body


def _check_names(given: Iterable[str], known: Collection[str], what: str) -> None:
    # The daemon ignores unknown fields, and a misspelt `network` would leave egress open.
    for name in given:
        if name not in known:
            raise TypeError(f"{name!r} is not {what}; these are: {', '.join(known)}")


def list_query(labels: Mapping[str, str] | None, **fields: Any) -> dict[str, Any]:
    return present(label=pairs("a filter's label", labels), **fields)


def pairs(what: str, values: Mapping[str, str] | None) -> list[str] | None:
    """Returns each as `NAME=VALUE`, for a query."""
    for name in values or {}:
        if "=" in name:
            raise ValueError(f"{what} cannot have the name {name!r}, because it contains '='")
    return [f"{name}={value}" for name, value in values.items()] if values else None


def show_warnings(texts: Iterable[str]) -> None:
    for text in texts:
        warnings.warn(text, OffshootWarning, stacklevel=4)


def command_body(args: Sequence[str], timeout_secs: float | None, **fields: Any) -> dict[str, Any]:
    if isinstance(args, str):
        raise TypeError("args is a list of a program and its arguments; commands.run takes a line")
    seconds = None if timeout_secs is None else math.ceil(timeout_secs)
    return present(args=list(args), timeout_secs=seconds, **fields)


def as_args(command: str | Sequence[str], session: str | None) -> Sequence[str]:
    """A string is a script, for the session or else for `/bin/sh`."""
    if not isinstance(command, str):
        return command
    return ["/bin/sh", "-c", command] if session is None else [command]


def stdin_fields(stdin: str | bytes | None) -> dict[str, Any]:
    """Short text goes as it is, which every daemon takes. JSON could make longer text too large."""
    if stdin is None or (isinstance(stdin, str) and len(stdin) <= 2 << 20):
        return present(stdin=stdin)
    data = stdin.encode() if isinstance(stdin, str) else stdin
    return {"stdin_base64": base64.b64encode(data).decode()}
