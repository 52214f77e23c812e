"""LangChain tools that work in a sandbox. LangGraph takes the same ones."""

from __future__ import annotations

from langchain_core.tools import BaseTool, tool

from .. import Sandbox
from . import _tools

__all__ = ["sandbox_tools"]


def sandbox_tools(sandbox: Sandbox, *, timeout_secs: float = _tools.TIMEOUT_SECS) -> list[BaseTool]:
    """The tools `shell` and `python`, for one agent. The sandbox stays the caller's to kill."""

    @tool(description=_tools.SHELL)
    def shell(command: str) -> str:
        return _tools.report(sandbox.commands.run(command, timeout_secs))

    @tool(description=_tools.PYTHON)
    def python(code: str) -> str:
        return _tools.report(sandbox.evaluate(code, timeout_secs))

    return [shell, python]
