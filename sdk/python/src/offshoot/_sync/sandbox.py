# Generated from _async/sandbox.py by generate_sync.py. Do not edit.
"""One sandbox as an object, and several as a list."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .. import _settings
from .._requests import command_body, present, sandbox_path
from ..errors import ControllerError, EvalError, OffshootError
from ..results import CommandResult, EvalResult
from ..wire import (
    ConnectionInfo,
    FileChange,
    Network,
    Pong,
    SandboxInfo,
    SandboxStatus,
    SnapshotInfo,
    SpawnOptions,
    UpdateOptions,
)
from .best_of import Winner, best_of
from .commands import Commands
from .controller import Controller
from .events import Events
from .files import Files
from .jobs import Jobs
from .ports import Ports
from .process import Process
from .sessions import Sessions

if TYPE_CHECKING:
    from typing_extensions import Unpack

# How the interpreters print the one value whose JSON form is null.
NULLS = ("None", "null", "undefined")


class Sandbox:
    """A child of the snapshot `tag`. As a context manager, it is killed at the end of the block.

    The default tag is `OFFSHOOT_TAG`, `FORKD_TAG` or `python`.
    """

    def __init__(
        self,
        tag: str | None = None,
        *,
        controller: Controller | None = None,
        memory_limit_mib: int | None = None,
        **options: Unpack[SpawnOptions],
    ) -> None:
        self.controller = controller or Controller()
        self._request = (_settings.tag(tag), memory_limit_mib, options)
        self._info: SandboxInfo | None = None
        self._spawn()

    @classmethod
    def create(
        cls,
        tag: str | None = None,
        *,
        controller: Controller | None = None,
        memory_limit_mib: int | None = None,
        **options: Unpack[SpawnOptions],
    ) -> Sandbox:
        """Starts one that lives until `kill`, or until its `ttl_secs` have passed."""
        sandbox = cls(tag, controller=controller, memory_limit_mib=memory_limit_mib, **options)
        sandbox._spawn()  # only
        return sandbox

    @classmethod
    def spawn(
        cls,
        tag: str | None = None,
        n: int = 1,
        *,
        controller: Controller | None = None,
        memory_limit_mib: int | None = None,
        **options: Unpack[SpawnOptions],
    ) -> SandboxGroup:
        """Starts `n` in one request: all of them, or none."""
        controller = controller or Controller()
        infos = controller.spawn_sandboxes(
            _settings.tag(tag), n, memory_limit_mib=memory_limit_mib, **options
        )
        return SandboxGroup(cls._of(controller, info) for info in infos)

    @classmethod
    def connect(cls, sandbox_id: str, *, controller: Controller | None = None) -> Sandbox:
        """One that already exists. A suspended one is not woken."""
        controller = controller or Controller()
        return cls._of(controller, controller.get_sandbox(sandbox_id))

    @classmethod
    def list(
        cls,
        *,
        controller: Controller | None = None,
        labels: Mapping[str, str] | None = None,
        status: SandboxStatus | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> SandboxGroup:
        """The sandboxes that the controller's `list_sandboxes` finds."""
        controller = controller or Controller()
        infos = controller.list_sandboxes(labels=labels, status=status, limit=limit, after=after)
        return SandboxGroup(cls._of(controller, info) for info in infos)

    @property
    def info(self) -> SandboxInfo:
        """What the daemon last said of the sandbox. `refresh` asks again."""
        if self._info is None:
            raise OffshootError("the sandbox has not started; enter it, or use `create`")
        return self._info

    @property
    def id(self) -> str:
        return self.info["id"]

    @property
    def commands(self) -> Commands:
        return Commands(self.controller, self.id)

    @property
    def files(self) -> Files:
        return Files(self.controller._transport, self.id)

    @property
    def jobs(self) -> Jobs:
        return Jobs(self.controller._transport, self.id)

    @property
    def sessions(self) -> Sessions:
        return Sessions(self.controller, self.id)

    @property
    def ports(self) -> Ports:
        return Ports(self.controller._transport, self.id)

    def exec(
        self,
        args: Sequence[str],
        timeout_secs: float | None = 30,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        stdin: str | bytes | None = None,
        output_limit: int | None = None,
        keep_tail: bool = False,
        session: str | None = None,
    ) -> CommandResult:
        """Runs a program to its end, with no shell. An exit code other than 0 does not raise.

        With `timeout_secs=None` it has no time limit. A call that is cancelled kills the program.
        Each stream is cut at `output_limit` bytes, or with `keep_tail` loses its middle.
        """
        reply = self.controller.exec_command(
            self.id,
            args,
            timeout_secs,
            env=env,
            cwd=cwd,
            user=user,
            stdin=stdin,
            output_limit=output_limit,
            keep_tail=keep_tail,
            session=session,
        )
        return CommandResult.from_reply(reply)

    def start(
        self,
        args: Sequence[str],
        timeout_secs: float | None = None,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        stdin: bool = False,
        pty: tuple[int, int] | None = None,
        session: str | None = None,
    ) -> Process:
        """Starts a program, and streams its output.

        Its input stays open with `stdin`, or with `pty`: a terminal's columns and rows.
        """
        size = pty and {"cols": pty[0], "rows": pty[1]}
        request = command_body(
            args, timeout_secs, env=env, cwd=cwd, user=user, pty=size, session=session
        )
        transport = self.controller._transport
        if session is not None:
            transport.require("commands", "`session`")
        return Process._start(transport, self.id, request, stdin or pty is not None)

    def eval(self, code: str, timeout_secs: float = 30) -> Any:
        """Runs code in the warm interpreter, and raises `EvalError` if that fails.

        It gives the final expression's JSON form where there is one, and otherwise its repr.
        """
        done = self.evaluate(code, timeout_secs)
        if done.error is not None:
            raise EvalError(done)
        return done.value if done.value is not None or done.result in NULLS else done.result

    def evaluate(self, code: str, timeout_secs: float = 30) -> EvalResult:
        """Like `eval`, but it gives the output and the error too, and does not raise that."""
        return EvalResult.from_reply(self.controller.eval_code(self.id, code, timeout_secs))

    def fork(
        self, n: int = 1, *, memory_limit_mib: int | None = None, **options: Unpack[SpawnOptions]
    ) -> SandboxGroup:
        """Starts `n` children with this sandbox's memory and files. They can outlive it."""
        infos = self.controller.fork_sandbox(
            self.id, n, memory_limit_mib=memory_limit_mib, **options
        )
        return SandboxGroup(self._of(self.controller, info) for info in infos)

    def branch(self, tag: str | None = None, *, wait: bool = True) -> SnapshotInfo:
        """Saves this sandbox as a snapshot, which stays until it is deleted."""
        return self.controller.branch_sandbox(self.id, tag, wait=wait)

    def rollback(self, snapshot: str | SnapshotInfo) -> None:
        """Goes back to a snapshot, with the same id."""
        tag = snapshot if isinstance(snapshot, str) else snapshot["tag"]
        self._info = self.controller.rollback_sandbox(self.id, tag)

    def diff(
        self, against: Sandbox | SnapshotInfo | str | None = None, *, path: str | None = None
    ) -> builtins.list[FileChange]:
        """The files that it has changed since it started, or that differ in `against`."""
        route, query = sandbox_path(self.id, "/changes"), present(against=_name(against), path=path)
        changes = self.controller._transport.call("GET", route, params=query, long=True)
        return builtins.list(changes)

    def patch(
        self, against: Sandbox | SnapshotInfo | str | None = None, *, path: str | None = None
    ) -> bytes:
        """The same as a patch that `git apply` takes. Its paths are relative to `path`."""
        route = sandbox_path(self.id, "/changes")
        query = present(against=_name(against), path=path, format="patch")
        return self.controller._transport.read("GET", route, params=query, long=True)

    def merge(
        self,
        other: Sandbox | SnapshotInfo | str,
        *,
        path: str | None = None,
        dry_run: bool = False,
    ) -> builtins.list[FileChange]:
        """Applies a relative's changes to files, and gives what changed here.

        It makes all of them, or none and raises `MergeConflictError`.
        """
        route = sandbox_path(self.id, "/merge")
        body = {"from": _name(other), "path": path, "dry_run": dry_run}
        reply = self.controller._transport.call("POST", route, json=body, long=True)
        return builtins.list(reply["applied"])

    def best_of(
        self,
        n: int,
        attempt: Callable[[Sandbox, int], Any],
        *,
        concurrency: int = 8,
        merge: str | None = None,
        memory_limit_mib: int | None = None,
        **options: Unpack[SpawnOptions],
    ) -> Winner | None:
        """Runs `attempt` in `n` forks, each with its number, and keeps the one that scores highest.

        The score is what `attempt` returns. None is out, and of equal scores the first wins. With
        `merge`, the winner's changes under that path are merged here, and it is killed too. After
        an error or a cancel, no fork is left.
        """

        def fork() -> SandboxGroup:
            return self.fork(n, memory_limit_mib=memory_limit_mib, **options)

        return best_of(self, fork, attempt, concurrency, merge)

    def suspend(self) -> None:
        """Saves this sandbox and frees its memory. It keeps its id, and any call wakes it."""
        self._info = self.controller.suspend_sandbox(self.id)

    def resume(self) -> None:
        """Wakes this sandbox, or revives it from its last suspend if it has failed."""
        self._info = self.controller.resume_sandbox(self.id)

    def update(self, **changes: Unpack[UpdateOptions]) -> None:
        """Sets the deadline to `ttl_secs` from now, or with None removes it. Replaces `labels`."""
        self._info = self.controller.update_sandbox(self.id, **changes)

    def set_network(self, **network: Unpack[Network]) -> None:
        """Replaces the policy or `bandwidth_mbps`. Connections that are now forbidden are cut."""
        self._info = self.controller.set_network(self.id, **network)

    def connections(self) -> builtins.list[ConnectionInfo]:
        """Its newest connections and look-ups, allowed or refused, with the oldest first."""
        return self.controller.list_connections(self.id)

    def events(self, last_event_id: str | None = None) -> Events:
        """Subscribes to this sandbox's events, and to `missed`. The last is `sandbox_ended`."""
        return Events._subscribe(self.controller._transport, last_event_id, self.id)

    def refresh(self) -> SandboxInfo:
        self._info = self.controller.get_sandbox(self.id)
        return self._info

    def ping(self) -> Pong:
        return self.controller.ping_sandbox(self.id)

    def logs(self) -> str:
        """The guest's console."""
        return self.controller.sandbox_logs(self.id)

    def kill(self) -> None:
        """Ends it. It is no error if it has already ended."""
        try:
            self.controller.kill_sandbox(self.id)
        except ControllerError as error:
            if error.status != 404:
                raise

    def __enter__(self) -> Sandbox:
        self._spawn()  # only
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._info['id'] if self._info else 'not started'}>"

    @classmethod
    def _of(cls, controller: Controller, info: SandboxInfo) -> Sandbox:
        sandbox = cls.__new__(cls)
        sandbox.controller, sandbox._info = controller, info
        return sandbox

    def _spawn(self) -> None:
        if self._info is None:
            tag, limit, options = self._request
            infos = self.controller.spawn_sandboxes(tag, memory_limit_mib=limit, **options)
            self._info = infos[0]


def _name(relative: Sandbox | SnapshotInfo | str | None) -> str | None:
    if isinstance(relative, Sandbox):
        return relative.id
    return relative["tag"] if isinstance(relative, dict) else relative


class SandboxGroup(list[Sandbox]):
    """A list of sandboxes. As a context manager, it kills them all at the end of the block."""

    def kill(self) -> None:
        """Tries every one, and then raises the first error."""
        errors = []
        for sandbox in self:
            try:
                sandbox.kill()
            except OffshootError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def __enter__(self) -> SandboxGroup:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
