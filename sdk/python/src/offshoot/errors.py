"""What a call can raise. Each error can be pickled, and so can leave a worker process."""

from __future__ import annotations

from typing import Any

from .results import EvalResult


class OffshootError(RuntimeError):
    """The base of this package's errors."""


class OffshootWarning(UserWarning):
    """The daemon has ignored a part of a request."""


class ControllerError(OffshootError):
    """The daemon refused a request. `code` says why, and is None if the daemon gave no code.

    `errno` is Linux's number for the error, if a system call failed.
    """

    def __init__(self, status: int, body: Any, url: str) -> None:
        super().__init__(status, body, url)
        self.status = status
        self.body = body
        self.url = url
        self.code = _code(body)
        self.errno: int | None = body.get("errno") if isinstance(body, dict) else None
        self.cause = str(body.get("error", body) if isinstance(body, dict) else body)

    def __str__(self) -> str:
        hint = "; set OFFSHOOT_TOKEN to the daemon's token" if self.status == 401 else ""
        return f"{self.cause} (HTTP {self.status} from {self.url}){hint}"


class InvalidRequestError(ControllerError):
    """The request is wrong, and would be refused again."""


class RequestTimeoutError(ControllerError):
    """The request did not reach the daemon whole in time."""


class UnauthorizedError(ControllerError):
    """The daemon does not serve this caller."""


class PermissionDeniedError(ControllerError):
    """The guest's user may not do that to the file."""


class NotFoundError(ControllerError):
    """Something that the request names does not exist, such as a file or a process."""


class SandboxNotFoundError(NotFoundError):
    """The sandbox has ended, or never existed."""


class SnapshotNotFoundError(NotFoundError):
    """No snapshot has the tag."""


class ConflictError(ControllerError):
    """The state of a sandbox or a snapshot does not allow the request."""


class TagTakenError(ConflictError):
    """A snapshot already has the tag."""


class MergeConflictError(ConflictError):
    """Both sides of a merge have changed the paths in `conflicts`. Nothing was changed."""

    @property
    def conflicts(self) -> list[str]:
        return list(self.body["conflicts"])


class PortClosedError(ConflictError):
    """Nothing in the guest listens on the port."""


class CallInterruptedError(ConflictError):
    """A rollback or a restart replaced the guest during the call."""


class SandboxSuspendedError(ConflictError):
    """A suspend cut the call short. Its process goes on when the sandbox wakes."""


class SandboxFailedError(ConflictError):
    """The sandbox's guest has failed."""


class AgentTooOldError(ConflictError):
    """The snapshot's agent lacks the feature. The message says what to rebuild."""


class BuildFailedError(ControllerError):
    """An image could not be built."""


class InternalError(ControllerError):
    """The daemon, its storage or a guest's agent failed."""


class UnavailableError(ControllerError):
    """The daemon cannot serve the request at present."""


class BusyError(UnavailableError):
    """The daemon or the sandbox is at a cap. The request may succeed later."""


class QuotaExceededError(ControllerError):
    """The tenant would pass a quota. Nothing was done."""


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


_CLASSES: dict[str | None, type[ControllerError]] = {
    "invalid_input": InvalidRequestError,
    "invalid_body": InvalidRequestError,
    "body_too_large": InvalidRequestError,
    "unsupported_media_type": InvalidRequestError,
    "upgrade_required": InvalidRequestError,
    "route_not_found": InvalidRequestError,
    "method_not_allowed": InvalidRequestError,
    "request_timeout": RequestTimeoutError,
    "unauthorized": UnauthorizedError,
    "forbidden": UnauthorizedError,
    "permission_denied": PermissionDeniedError,
    "not_found": NotFoundError,
    "workspace_not_found": NotFoundError,
    "secret_not_found": NotFoundError,
    "sandbox_not_found": SandboxNotFoundError,
    "snapshot_not_found": SnapshotNotFoundError,
    "workspace_exists": ConflictError,
    "tag_holds_state": ConflictError,
    "snapshot_writing": ConflictError,
    "has_dependents": ConflictError,
    "snapshot_unbootable": ConflictError,
    "idempotency_key_reused": ConflictError,
    "tag_taken": TagTakenError,
    "merge_conflict": MergeConflictError,
    "port_closed": PortClosedError,
    "interrupted": CallInterruptedError,
    "sandbox_suspended": SandboxSuspendedError,
    "sandbox_failed": SandboxFailedError,
    "agent_too_old": AgentTooOldError,
    "build_failed": BuildFailedError,
    "internal": InternalError,
    "storage_error": InternalError,
    "guest_error": InternalError,
    "no_kvm": UnavailableError,
    "shutting_down": UnavailableError,
    "node_unavailable": UnavailableError,
    "node_not_found": NotFoundError,
    "busy": BusyError,
    "quota_exceeded": QuotaExceededError,
    "tenant_not_found": NotFoundError,
    "authority_not_trusted": ConflictError,
    "tenant_exists": ConflictError,
    "tenant_not_empty": ConflictError,
}


def refusal(status: int, body: Any, url: str) -> ControllerError:
    """Returns the error of the class that the body's code belongs to."""
    return _CLASSES.get(_code(body), ControllerError)(status, body, url)


def _code(body: Any) -> str | None:
    code = body.get("code") if isinstance(body, dict) else None
    return code if isinstance(code, str) else None
