"""`sandbox.commands`, as forkd's `Sandbox` has it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..results import CommandResult
from .controller import AsyncController


class AsyncCommands:
    def __init__(self, controller: AsyncController, sandbox_id: str) -> None:
        self._controller = controller
        self._sandbox_id = sandbox_id

    async def run(
        self,
        cmd: str | Sequence[str],
        timeout: float = 30,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        stdin: str | None = None,
    ) -> CommandResult:
        """Like `exec`, but a string is a script for `/bin/sh`."""
        args = ["/bin/sh", "-c", cmd] if isinstance(cmd, str) else cmd
        reply = await self._controller.exec_command(
            self._sandbox_id, args, timeout, env=env, cwd=cwd, user=user, stdin=stdin
        )
        return CommandResult.from_reply(reply)
