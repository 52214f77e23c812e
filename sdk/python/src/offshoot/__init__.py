"""Client for Offshoot: fork() for microVMs."""

from ._async.best_of import AsyncWinner
from ._async.controller import AsyncController
from ._async.events import AsyncEvents
from ._async.forward import AsyncForward
from ._async.jobs import AsyncJob
from ._async.process import AsyncProcess
from ._async.sandbox import AsyncSandbox, AsyncSandboxGroup
from ._async.sessions import AsyncSession
from ._async.tunnel import AsyncTunnel
from ._sync.best_of import Winner
from ._sync.controller import Controller
from ._sync.events import Events
from ._sync.forward import Forward
from ._sync.jobs import Job
from ._sync.process import Process
from ._sync.sandbox import Sandbox, SandboxGroup
from ._sync.sessions import Session
from ._sync.tunnel import Tunnel
from .errors import (
    AgentTooOldError,
    BuildFailedError,
    BusyError,
    CallInterruptedError,
    ConflictError,
    ControllerError,
    EvalError,
    InternalError,
    InvalidRequestError,
    MergeConflictError,
    NoDaemonError,
    NotFoundError,
    OffshootError,
    OffshootWarning,
    PermissionDeniedError,
    PortClosedError,
    QuotaExceededError,
    RequestTimeoutError,
    SandboxFailedError,
    SandboxNotFoundError,
    SandboxSuspendedError,
    SnapshotNotFoundError,
    TagTakenError,
    TransportError,
    UnauthorizedError,
    UnavailableError,
)
from .results import CommandResult, EvalResult, Output
from .wire import (
    BranchMode,
    ConnectionInfo,
    FileChange,
    FileInfo,
    JobInfo,
    Mount,
    Network,
    NodeInfo,
    SandboxEvent,
    SandboxInfo,
    SandboxStatus,
    SecretInfo,
    SessionInfo,
    SnapshotInfo,
    SpawnOptions,
    UpdateOptions,
)

__version__ = "0.1.0"

__all__ = [
    "AgentTooOldError",
    "AsyncController",
    "AsyncEvents",
    "AsyncForward",
    "AsyncJob",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncSandboxGroup",
    "AsyncSession",
    "AsyncTunnel",
    "AsyncWinner",
    "BranchMode",
    "BuildFailedError",
    "BusyError",
    "CallInterruptedError",
    "CommandResult",
    "ConflictError",
    "ConnectionInfo",
    "Controller",
    "ControllerError",
    "EvalError",
    "EvalResult",
    "Events",
    "FileChange",
    "FileInfo",
    "Forward",
    "InternalError",
    "InvalidRequestError",
    "Job",
    "JobInfo",
    "MergeConflictError",
    "Mount",
    "Network",
    "NodeInfo",
    "NoDaemonError",
    "NotFoundError",
    "OffshootError",
    "OffshootWarning",
    "Output",
    "PermissionDeniedError",
    "PortClosedError",
    "Process",
    "QuotaExceededError",
    "RequestTimeoutError",
    "Sandbox",
    "SandboxEvent",
    "SandboxFailedError",
    "SandboxGroup",
    "SandboxInfo",
    "SandboxNotFoundError",
    "SandboxStatus",
    "SandboxSuspendedError",
    "SecretInfo",
    "Session",
    "SessionInfo",
    "SnapshotInfo",
    "SnapshotNotFoundError",
    "SpawnOptions",
    "TagTakenError",
    "TransportError",
    "Tunnel",
    "UnauthorizedError",
    "UnavailableError",
    "UpdateOptions",
    "Winner",
]
