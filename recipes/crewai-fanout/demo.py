# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = [
#     "crewai==1.15.44",
#     "offshoot-recipe-kit",
#     "offshoot-sandbox[crewai]",
#     "openai==2.54.0",
# ]
#
# [tool.uv.sources]
# offshoot-recipe-kit = { path = "../kit", editable = true }
# offshoot-sandbox = { path = "../../sdk/python", editable = true }
# ///
"""Each agent of a CrewAI crew works in its own fork of one loaded dataset."""

from __future__ import annotations

import logging
import os

# CrewAI reads these when it is imported. Only the last keeps it from tracing a user's first run.
os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    OTEL_SDK_DISABLED="true",
    CREWAI_TESTING="true",
)

from crewai import LLM, Agent, Crew, Task
from offshoot import Sandbox
from offshoot.integrations.crewai import sandbox_tools
from recipe_kit import OPTIONS, PATIENCE, build, check, check_equal, run, say, timed
from recipe_kit.model import Call, Model, Script, choose_model, last_result

REGIONS = ["north", "south", "west"]
SALES = [(REGIONS[index % 3], index * 37 % 101) for index in range(300)]
JOB = (
    "Your Python has `sales`, a list of (region, amount). Reduce it to the rows of {region}, "
    "keeping its name. Write the sum of their amounts, and nothing else, to /root/total."
)
CODE = """
sales = [row for row in sales if row[0] == {region!r}]
total = sum(amount for _, amount in sales)
with open("/root/total", "w") as file:
    file.write(str(total))
total
"""
SCRIPT: Script = {
    JOB.format(region=region): [Call("python", code=CODE.format(region=region)), last_result]
    for region in REGIONS
}


def analyst(region: str, fork: Sandbox, model: Model) -> Agent:
    return Agent(
        role=f"Analyst for the {region}",
        goal="Give exact figures",
        backstory="You compute, and never guess.",
        llm=LLM(model.name, custom_openai=True, base_url=model.base_url, api_key=model.api_key),
        tools=sandbox_tools(fork, timeout_secs=PATIENCE),
    )


def demo() -> None:
    # At each call, it warns that it has no tokenizer for a model that it does not know.
    logging.getLogger("crewai.llms").setLevel(logging.ERROR)
    with choose_model(__doc__, SCRIPT) as model:
        with Sandbox(build("python-numpy", tag="python"), **OPTIONS) as source:
            source.eval(f"sales = {SALES}", PATIENCE)

            with source.fork(len(REGIONS), **OPTIONS) as forks:
                agents = [analyst(region, fork, model) for region, fork in zip(REGIONS, forks)]
                tasks = [
                    Task(description=JOB.format(region=region), expected_output="The sum", agent=by)
                    for region, by in zip(REGIONS, agents)
                ]
                with timed("the crew's work"):
                    Crew(agents=[*agents], tasks=tasks, tracing=False).kickoff()

                for region, fork, task in zip(REGIONS, forks, tasks):
                    review(region, fork, task.output.raw if task.output else "")

            check_equal(source.eval("len(sales)", PATIENCE), len(SALES), "the source has every row")
            check(not source.files.exists("/root/total"), "the source has no agent's file")


def review(region: str, fork: Sandbox, answer: str) -> None:
    say(f"the analyst for the {region}, in {fork.id}: {answer}")
    rows = [[name, amount] for name, amount in SALES if name == region]
    total = str(sum(amount for name, amount in SALES if name == region))
    check_equal(fork.eval("sales", PATIENCE), rows, f"its fork has only the rows of the {region}")
    check_equal(fork.files.read("/root/total").strip(), total, "its fork has its own file")
    check(total in answer.replace(",", ""), f"it answers {total}")


if __name__ == "__main__":
    run(demo)
