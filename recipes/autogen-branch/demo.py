# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "autogen-agentchat==0.7.5",
#     "autogen-ext[openai]==0.7.5",
#     "offshoot-recipe-kit",
#     "offshoot-sandbox[autogen]",
#     "openai==3.76.1",
# ]
#
# [tool.uv.sources]
# offshoot-recipe-kit = { path = "../kit", editable = true }
# offshoot-sandbox = { path = "../../sdk/python", editable = true }
# ///
"""An AutoGen agent's code executor is forked, and three agents go on from its work."""

from __future__ import annotations

import asyncio

from autogen_agentchat.agents import ApprovalResponse, CodeExecutorAgent
from autogen_agentchat.messages import CodeExecutionEvent
from autogen_core.model_context import UnboundedChatCompletionContext
from autogen_core.models import ChatCompletionClient, LLMMessage
from autogen_ext.models.openai import OpenAIChatCompletionClient
from offshoot.integrations.autogen import SandboxCodeExecutor
from recipe_kit import OPTIONS, PATIENCE, build, check_equal, run, say, timed
from recipe_kit.model import Model, Script, choose_model

READINGS = [4, 8, None, 9, 900, None, 7]
LOAD = f"In Python, set `readings` to the list {READINGS}, and print it."
REPAIR = "Change `readings`, without making it anew: {}. Then print it."
# What each fork is asked, what the scripted model writes for that, and the right result.
REPAIRS = [
    ("drop each None", "[r for r in readings if r is not None]", [4, 8, 9, 900, 7]),
    ("put 0 for each None", "[r or 0 for r in readings]", [4, 8, 0, 9, 900, 0, 7]),
    ("keep only numbers below 100", "[r for r in readings if r and r < 100]", [4, 8, 9, 7]),
]
SCRIPT: Script = {
    job: [f"```python\nreadings = {code}\nprint(readings)\n```", "Done."]
    for job, code in [(LOAD, str(READINGS)), *((REPAIR.format(how), c) for how, c, _ in REPAIRS)]
}


def coder(
    executor: SandboxCodeExecutor, client: ChatCompletionClient, history: list[LLMMessage]
) -> CodeExecutorAgent:
    return CodeExecutorAgent(
        "coder",
        executor,
        model_client=client,
        model_context=UnboundedChatCompletionContext(list(history)),
        system_message="Reply with one ```python block. Names persist between blocks.",
        approval_func=lambda _: ApprovalResponse(approved=True, reason="It runs in a sandbox"),
    )


async def work(agent: CodeExecutorAgent, job: str) -> None:
    events = agent.run_stream(task=job)
    results = [each.result async for each in events if isinstance(each, CodeExecutionEvent)]
    say(f"{job}\n  {[result.output for result in results]}")
    check_equal([result.exit_code for result in results], [0], "the agent's code ran")


async def branch(tag: str, client: ChatCompletionClient) -> None:
    async with SandboxCodeExecutor(tag, timeout_secs=PATIENCE, **OPTIONS) as executor:
        first = coder(executor, client, [])
        await work(first, LOAD)
        history = await first.model_context.get_messages()

        async with executor.fork(len(REPAIRS), **OPTIONS) as forks:
            agents = [coder(fork, client, history) for fork in forks]
            jobs = [REPAIR.format(how) for how, _, _ in REPAIRS]
            with timed("three agents' work"):
                await asyncio.gather(*map(work, agents, jobs))

            for fork, (how, _, wanted) in zip(forks, REPAIRS):
                found = await fork.sandbox.eval("readings", PATIENCE)
                check_equal(found, wanted, f"{fork.sandbox.id} did only this: {how}")

        found = await executor.sandbox.eval("readings", PATIENCE)
        check_equal(found, READINGS, "the source is as it was")


async def main(tag: str, model: Model) -> None:
    client = OpenAIChatCompletionClient(
        model=model.name,
        base_url=model.base_url,
        api_key=model.api_key,
        # AutoGen knows this only of some models. The demo needs plain text alone.
        model_info={
            "family": "unknown",
            "function_calling": False,
            "json_output": False,
            "structured_output": False,
            "vision": False,
        },
    )
    try:
        await branch(tag, client)
    finally:
        await client.close()


def demo() -> None:
    with choose_model(__doc__, SCRIPT) as model:
        asyncio.run(main(build("python-numpy", tag="python"), model))


if __name__ == "__main__":
    run(demo)
