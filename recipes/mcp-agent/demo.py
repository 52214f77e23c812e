# /// script
# requires-python = ">=3.11"
# dependencies = ["mcp==2.4.1", "offshoot-recipe-kit", "offshoot-sandbox", "openai==3.76.1"]
#
# [tool.uv.sources]
# offshoot-recipe-kit = { path = "../kit", editable = true }
# offshoot-sandbox = { path = "../../sdk/python", editable = true }
# ///
"""A model spawns, execs and branches by itself, through an MCP client and `offshoot mcp`."""

from __future__ import annotations

import asyncio
import json
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import mcp
from offshoot import Controller, ControllerError, Sandbox
from openai import AsyncOpenAI
from recipe_kit import PATIENCE, Failure, build, check_equal, program, run, say, timed
from recipe_kit.model import Call, Model, Script, choose_model

MOST_TURNS = 20
NAME = f"mcp-agent-{uuid.uuid4().hex[:8]}"
TOOLS = ("spawn_sandboxes", "exec_command", "branch_sandbox")
# They are not the model's to choose.
SPAWN_OPTIONS = {"egress": "none", "ttl_secs": 3600}
JOB = (
    "Spawn one sandbox of the snapshot `python`, and write the line `draft` to /root/notes in it. "
    f"Branch it under the tag `{NAME}`, and spawn two children of that. "
    "Add the line `left` to the file in one child, and `right` in the other."
)


def add(line: str, spawn: int, child: int) -> Callable[[list[str]], Call]:
    """A turn that adds a line, in a child that the result with the index `spawn` has named."""
    args = ["sh", "-c", f"echo {line} >> /root/notes"]
    return lambda results: Call("exec_command", sandbox_id=ids(results[spawn])[child], args=args)


def ids(result: str) -> list[str]:
    return [json.loads(line)["id"] for line in result.splitlines()]


SCRIPT: Script = {
    JOB: [
        Call("spawn_sandboxes", snapshot_tag="python"),
        add("draft", 0, 0),
        lambda results: Call("branch_sandbox", sandbox_id=ids(results[0])[0], tag=NAME),
        Call("spawn_sandboxes", snapshot_tag=NAME, n=2),
        add("left", 3, 0),
        add("right", 3, 1),
        "Both children have their line.",
    ]
}


async def use(server: mcp.Client, tool: str, arguments: dict[str, Any], spawned: list[str]) -> str:
    say(f"{tool} {json.dumps(arguments)}")
    if tool not in TOOLS:
        return f"there is no tool {tool}"
    spawns = tool == "spawn_sandboxes"
    result = await server.call_tool(tool, arguments | (SPAWN_OPTIONS if spawns else {}))
    text = "\n".join(part.text for part in result.content if part.type == "text")
    if spawns and not result.is_error:
        spawned += ids(text)
    return text


async def converse(model: Model, spawned: list[str]) -> None:
    """The loop of any MCP host: offer the server's tools, and carry out the model's calls."""
    command = mcp.StdioServerParameters(command=program(), args=["mcp"], env=dict(os.environ))
    async with (
        mcp.Client(command, read_timeout_seconds=PATIENCE) as server,
        AsyncOpenAI(base_url=model.base_url, api_key=model.api_key) as llm,
    ):
        tools: list[Any] = []
        for tool in (await server.list_tools()).tools:
            if tool.name in TOOLS:
                about = {"description": tool.description, "parameters": tool.input_schema}
                tools.append({"type": "function", "function": {"name": tool.name, **about}})
        messages: list[Any] = [{"role": "user", "content": JOB}]
        for _ in range(MOST_TURNS):
            reply = await llm.chat.completions.create(
                model=model.name, messages=messages, tools=tools
            )
            message = reply.choices[0].message
            messages.append(message)
            calls = [call for call in message.tool_calls or [] if call.type == "function"]
            if not calls:
                return say(f"the model: {message.content}")
            for call in calls:
                arguments = json.loads(call.function.arguments)
                result = await use(server, call.function.name, arguments, spawned)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    raise Failure(f"the model has not finished in {MOST_TURNS} turns")


def demo() -> None:
    with choose_model(__doc__, SCRIPT) as model:
        build("python-numpy", tag="python")
        spawned: list[str] = []
        try:
            with timed("the conversation"):
                asyncio.run(converse(model, spawned))
            check_equal(len(spawned), 3, "the model has started three sandboxes")
            source, *children = (Sandbox.connect(id).files.read("/root/notes") for id in spawned)
            check_equal(source, "draft\n", "the source has only its draft")
            wanted = ["draft\nleft\n", "draft\nright\n"]
            check_equal(sorted(children), wanted, "each child has the draft, and its own line")
        finally:
            for id in spawned:
                Controller().kill_sandbox(id)
            # The model may not have come so far.
            with suppress(ControllerError):
                Controller().delete_snapshot(NAME)


if __name__ == "__main__":
    run(demo)
