"""CrewAI tools that work in a sandbox."""

from __future__ import annotations

from crewai.tools import BaseTool, tool

from .. import Sandbox
from . import _tools

__all__ = ["sandbox_tools"]


def sandbox_tools(sandbox: Sandbox, *, timeout_secs: float = _tools.TIMEOUT_SECS) -> list[BaseTool]:
    """The tools `shell` and `python`, for one agent. The sandbox stays the caller's to kill."""

    def shell(command: str) -> str:
        return _tools.report(sandbox.commands.run(command, timeout_secs))

    def python(code: str) -> str:
        return _tools.report(sandbox.evaluate(code, timeout_secs))

    shell.__doc__, python.__doc__ = _tools.SHELL, _tools.PYTHON
    tools: list[BaseTool] = [tool(shell), tool(python)]
    for each in tools:
        # A crew's cache goes by name and arguments, and would give one fork another's result.
        each.cache_function = _never
    return tools


def _never(*_: object) -> bool:
    return False
