"""Tools for the OpenAI Agents SDK, and a handoff that is a BRANCH."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from agents import Agent, Handoff, RunContextWrapper, Tool, function_tool, handoff

from .. import AsyncSandbox, AsyncSandboxGroup, SpawnOptions
from . import _tools

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["SandboxRelay"]

Context = TypeVar("Context")


class SandboxRelay:
    """The sandboxes of one conversation: `source`, and then a fork of the last for each handoff.

    Give `tools` to its agents. `options` are for the forks. As a context manager, it kills the
    forks, and leaves the source.
    """

    def __init__(
        self,
        source: AsyncSandbox,
        *,
        timeout_secs: float = _tools.TIMEOUT_SECS,
        **options: Unpack[SpawnOptions],
    ) -> None:
        self.source = source
        self._options = options
        self.forks = AsyncSandboxGroup()

        @function_tool(description_override=_tools.SHELL)
        async def shell(command: str) -> str:
            return _tools.report(await self.current.commands.run(command, timeout_secs))

        @function_tool(description_override=_tools.PYTHON)
        async def python(code: str) -> str:
            return _tools.report(await self.current.evaluate(code, timeout_secs))

        self.tools: list[Tool] = [shell, python]

    @property
    def current(self) -> AsyncSandbox:
        """Where the tools work now."""
        return self.forks[-1] if self.forks else self.source

    def handoff(self, agent: Agent[Context], **options: Any) -> Handoff[Context, Agent[Context]]:
        """Like `agents.handoff`, but `agent` goes on in a fork, and the giver's sandbox stays."""

        async def branch(_: RunContextWrapper[Context]) -> None:
            self.forks += await self.current.fork(**self._options)

        return handoff(agent, on_handoff=branch, **options)

    async def __aenter__(self) -> SandboxRelay:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.forks.kill()
