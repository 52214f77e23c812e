"""An AutoGen code executor that can be forked."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from autogen_core import CancellationToken
from autogen_core.code_executor import CodeBlock, CodeExecutor, CodeResult

from .. import AsyncController, AsyncSandbox, OffshootError, SpawnOptions
from . import _tools

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["SandboxCodeExecutor"]

PYTHONS = ("python", "python3", "py")
SHELLS = {"sh": "/bin/sh", "shell": "/bin/sh", "bash": "bash"}
TIMED_OUT = 124


class SandboxCodeExecutor(CodeExecutor):
    """Runs code blocks in a child of the snapshot `tag`. Python's names persist between blocks."""

    def __init__(
        self,
        tag: str | None = None,
        *,
        timeout_secs: float = _tools.TIMEOUT_SECS,
        controller: AsyncController | None = None,
        memory_limit_mib: int | None = None,
        **options: Unpack[SpawnOptions],
    ) -> None:
        self.timeout_secs = timeout_secs
        self._create: Callable[[], Awaitable[AsyncSandbox]] = lambda: AsyncSandbox.create(
            tag, controller=controller, memory_limit_mib=memory_limit_mib, **options
        )
        self._sandbox: AsyncSandbox | None = None

    @property
    def sandbox(self) -> AsyncSandbox:
        if self._sandbox is None:
            raise OffshootError("the executor is not running; enter it, or call `start`")
        return self._sandbox

    async def start(self) -> None:
        if self._sandbox is None:
            self._sandbox = await self._create()

    async def stop(self) -> None:
        if self._sandbox is not None:
            await self._sandbox.kill()
            self._sandbox = None

    async def restart(self) -> None:
        """Starts anew from the tag. So does a fork, which loses what it inherited."""
        await self.stop()
        await self.start()

    @asynccontextmanager
    async def fork(
        self, n: int = 1, **options: Unpack[SpawnOptions]
    ) -> AsyncIterator[list[SandboxCodeExecutor]]:
        """`n` running executors with this one's names and files, until the end of the block."""
        async with await self.sandbox.fork(n, **options) as children:
            forks = [copy.copy(self) for _ in children]
            for fork, child in zip(forks, children):
                fork._sandbox = child
            try:
                yield forks
            finally:
                # One that was restarted has another sandbox by now.
                children[:] = [fork._sandbox for fork in forks if fork._sandbox is not None]
                for fork in forks:
                    fork._sandbox = None

    async def execute_code_blocks(
        self, code_blocks: list[CodeBlock], cancellation_token: CancellationToken
    ) -> CodeResult:
        """Stops at the first block that fails. A cancelled block runs on, until its timeout."""
        running = asyncio.ensure_future(self._run_all(code_blocks))
        cancellation_token.link_future(running)
        return await running

    async def _run_all(self, blocks: list[CodeBlock]) -> CodeResult:
        results: list[CodeResult] = []
        for block in blocks:
            results.append(await self._run(block))
            if results[-1].exit_code != 0:
                break
        output = "\n".join(result.output for result in results if result.output)
        return CodeResult(results[-1].exit_code if results else 0, output)

    async def _run(self, block: CodeBlock) -> CodeResult:
        language = block.language.lower()
        if language in PYTHONS:
            done = await self.sandbox.evaluate(block.code, self.timeout_secs)
            exit_code = TIMED_OUT if done.timed_out else int(done.error is not None)
            return CodeResult(exit_code, _tools.output(done))
        if language in SHELLS:
            ran = await self.sandbox.exec([SHELLS[language], "-c", block.code], self.timeout_secs)
            return CodeResult(ran.exit_code, _tools.output(ran))
        # The model wrote the block, so it is the one to be told.
        return CodeResult(1, f"cannot run {block.language!r}; use python, sh or bash")
