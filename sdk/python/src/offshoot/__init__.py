"""Client for Offshoot: fork() for microVMs."""

from ._async.controller import AsyncController
from ._async.forward import AsyncForward
from ._async.process import AsyncProcess
from ._async.sandbox import AsyncSandbox, AsyncSandboxGroup
from ._async.tunnel import AsyncTunnel
from ._sync.controller import Controller
from ._sync.forward import Forward
from ._sync.process import Process
from ._sync.sandbox import Sandbox, SandboxGroup
from ._sync.tunnel import Tunnel
from .errors import ControllerError, EvalError, NoDaemonError, OffshootError, TransportError
from .results import CommandResult, EvalResult, Output
from .wire import BranchMode, FileInfo, Mount, Network, SandboxInfo, SnapshotInfo, SpawnOptions

__version__ = "0.1.0"

__all__ = [
    "AsyncController",
    "AsyncForward",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncSandboxGroup",
    "AsyncTunnel",
    "BranchMode",
    "CommandResult",
    "Controller",
    "ControllerError",
    "EvalError",
    "EvalResult",
    "FileInfo",
    "Forward",
    "Mount",
    "Network",
    "NoDaemonError",
    "OffshootError",
    "Output",
    "Process",
    "Sandbox",
    "SandboxGroup",
    "SandboxInfo",
    "SnapshotInfo",
    "SpawnOptions",
    "TransportError",
    "Tunnel",
]
