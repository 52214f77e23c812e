import asyncio

from agents import Agent, RunContextWrapper
from offshoot import AsyncSandbox
from offshoot.integrations.openai_agents import SandboxRelay


def test_each_handoff_forks_the_last_sandbox(sandbox, controller):
    async def main():
        async with SandboxRelay(await AsyncSandbox.connect(sandbox.id)) as relay:
            handoff = relay.handoff(Agent("next"), tool_name_override="pass_on")
            assert handoff.tool_name == "pass_on"

            await relay.current.eval("trail = []")
            for step in (1, 2):
                await handoff.on_invoke_handoff(RunContextWrapper(None), "")
                await relay.current.eval(f"trail.append({step})")

            trails = [await each.eval("trail") for each in (relay.source, *relay.forks)]
            assert trails == [[], [1], [1, 2]]
            return {fork.id for fork in relay.forks}

    forks = asyncio.run(main())

    running = {each["id"] for each in controller.list_sandboxes()}
    assert sandbox.id in running and not forks & running
