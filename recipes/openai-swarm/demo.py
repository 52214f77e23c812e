# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "offshoot-recipe-kit",
#     "offshoot-sandbox[openai-agents]",
#     "openai-agents==0.28.0",
#     "openai==3.76.1",
# ]
#
# [tool.uv.sources]
# offshoot-recipe-kit = { path = "../kit", editable = true }
# offshoot-sandbox = { path = "../../sdk/python", editable = true }
# ///
"""In the OpenAI Agents SDK, a handoff is a BRANCH: the next agent goes on in a fork."""

from __future__ import annotations

import asyncio
import os

os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "true"

from agents import Agent, OpenAIChatCompletionsModel, Runner
from offshoot import AsyncSandbox
from offshoot.integrations.openai_agents import SandboxRelay
from openai import AsyncOpenAI
from recipe_kit import OPTIONS, PATIENCE, build, check, check_equal, run, say, timed
from recipe_kit.model import Call, Model, Script, choose_model, last_result

JOB = "Roll 20 dice, and have the auditor add them up."
ROLLER = (
    "In Python, set `rolls` to a list of random rolls, and write them to /root/rolls. "
    "Do not print them. Then hand off to the auditor."
)
AUDITOR = (
    "Your Python has the list `rolls`. Delete the file /root/rolls, which must be there. "
    "Set `total` to the sum of the list, and answer with that."
)
ROLL = """
import pathlib, random
rolls = [random.randint(1, 6) for _ in range(20)]
_ = pathlib.Path("/root/rolls").write_text(str(rolls))
"""
SCRIPT: Script = {
    JOB: [
        Call("python", code=ROLL),
        Call("transfer_to_auditor"),
        Call("shell", command="rm /root/rolls"),
        Call("python", code="total = sum(rolls); total"),
        last_result,
    ]
}


async def converse(relay: SandboxRelay, model: Model) -> str:
    async with AsyncOpenAI(base_url=model.base_url, api_key=model.api_key) as client:
        llm = OpenAIChatCompletionsModel(model.name, client)
        auditor = Agent("auditor", instructions=AUDITOR, model=llm, tools=relay.tools)
        roller = Agent("roller", instructions=ROLLER, model=llm, tools=relay.tools)
        roller.handoffs.append(relay.handoff(auditor))
        done = await Runner.run(roller, JOB)
    check_equal(done.last_agent.name, "auditor", "the auditor has the last word")
    return str(done.final_output)


async def main(tag: str, model: Model) -> None:
    async with AsyncSandbox(tag, **OPTIONS) as source:
        async with SandboxRelay(source, timeout_secs=PATIENCE, **OPTIONS) as relay:
            with timed("the conversation"):
                answer = await converse(relay, model)
            check_equal(len(relay.forks), 1, "the handoff made one fork")
            fork = relay.current
            say(f"the roller worked in {source.id}, and the auditor in {fork.id}: {answer}")

            rolls = await source.eval("rolls", PATIENCE)
            found = await fork.eval("rolls, total", PATIENCE)
            check_equal(found, [rolls, sum(rolls)], "the auditor added up the roller's own rolls")
            check(str(sum(rolls)) in answer, f"it answers {sum(rolls)}")
            check(not await fork.files.exists("/root/rolls"), "the auditor has deleted the file")
            check(await source.files.exists("/root/rolls"), "the roller still has it")
            check(not await source.eval("'total' in dir()", PATIENCE), "the roller has no `total`")


def demo() -> None:
    with choose_model(__doc__, SCRIPT) as model:
        asyncio.run(main(build("python-numpy", tag="python"), model))


if __name__ == "__main__":
    run(demo)
