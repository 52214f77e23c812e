"""What a call can raise. Each error can be pickled, and so can leave a worker process."""

from __future__ import annotations

from typing import Any

from .results import EvalResult


class OffshootError(RuntimeError):
    """The base of this package's errors."""


class ControllerError(OffshootError):
    """The daemon refused a request."""

    def __init__(self, status: int, body: Any, url: str) -> None:
        super().__init__(status, body, url)
        self.status = status
        self.body = body
        self.url = url
        self.cause = str(body.get("error", body) if isinstance(body, dict) else body)

    def __str__(self) -> str:
        hint = "; set OFFSHOOT_TOKEN to the daemon's token" if self.status == 401 else ""
        return f"{self.cause} (HTTP {self.status} from {self.url}){hint}"


class TransportError(OffshootError):
    """No whole reply came. The daemon may or may not have acted on the request."""


class NoDaemonError(TransportError):
    """No connection could be made, so nothing was sent."""


class EvalError(OffshootError):
    """The code raised, timed out or ended the interpreter. `result.stderr` has the traceback."""

    def __init__(self, result: EvalResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return str(self.result.error)
