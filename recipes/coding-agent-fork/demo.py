# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "langchain-openai==1.8.11",
#     "langchain==1.7.1",
#     "langgraph==1.3.6",
#     "offshoot-recipe-kit",
#     "offshoot-sandbox[langchain]",
#     "openai==3.76.1",
# ]
#
# [tool.uv.sources]
# offshoot-recipe-kit = { path = "../kit", editable = true }
# offshoot-sandbox = { path = "../../sdk/python", editable = true }
# ///
"""Four LangChain agents share a 50 MiB file and a buggy package, and the best fix is merged."""

from __future__ import annotations

import os
from pathlib import Path

os.environ.update(LANGSMITH_TRACING_V2="false", LANGSMITH_TRACING="false")

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from offshoot import Sandbox
from offshoot.integrations.langchain import sandbox_tools
from pydantic import SecretStr
from recipe_kit import OPTIONS, PATIENCE, build, check, check_equal, run, say, timed
from recipe_kit.model import Call, Model, Script, choose_model, last_result

PROJECT = Path(__file__).parent / "project"
PACKAGE, TEST = "tally/__init__.py", "check.py"
# Now and then, a chunk ends inside the word.
LINE, LINES = (b"." * 126 + b"ERROR").ljust(3199, b".") + b"\n", 16384

JOB = f"In /work, `python3 {TEST}` fails, for a bug in {PACKAGE}. Try this and no more: {{}}."
OVERLAP = r"""sed -i 's/chunk.count(word)/(tail + chunk).count(word)\
            tail = chunk[-len(word) :][1:]/; s/found = 0/found, tail = 0, b""/'"""
BY_LINE = "sed -i 's/while chunk := file.read(CHUNK)/for chunk in file/'"
# What each agent is to try, how the scripted model does it, and whether that is a fix.
IDEAS = {
    "carry the end of each chunk over to the next": (f"{OVERLAP} {PACKAGE}", True),
    "read a line at a time": (f"{BY_LINE} {PACKAGE}", True),
    "double the size of a chunk": (f"sed -i s/65536/131072/ {PACKAGE}", False),
    "make the test expect less": (f"sed -i 's/!= {LINES}/< 1/' {TEST}", False),
}
SCRIPT: Script = {
    JOB.format(idea): [Call("shell", command=f"cd /work && {edit} && echo edited"), last_result]
    for idea, (edit, _) in IDEAS.items()
}


def attempt(model: Model, fork: Sandbox, idea: str) -> int | None:
    """Scores a fix by its patch, of which a shorter one is better."""
    llm = ChatOpenAI(model=model.name, base_url=model.base_url, api_key=SecretStr(model.api_key))
    agent = create_agent(llm, sandbox_tools(fork, timeout_secs=PATIENCE))
    done = agent.invoke({"messages": [{"role": "user", "content": JOB.format(idea)}]})
    changed = [change["path"] for change in fork.diff(path="/work")]
    say(f"{fork.id}, {idea}: {done['messages'][-1].text.strip()}; it changed {changed}")
    if f"/work/{TEST}" in changed or not passes(fork):
        return None
    return -len(fork.patch(path="/work"))


def passes(sandbox: Sandbox) -> bool:
    done = sandbox.exec(["python3", "-BS", TEST], PATIENCE, cwd="/work")
    say(f"{sandbox.id}: {(done.stdout + done.stderr).strip()}")
    return done.exit_code == 0


def prepare(source: Sandbox) -> None:
    for name in (PACKAGE, TEST):
        source.files.upload(PROJECT / name, f"/work/{name}")
    source.files.mkdir("/data")
    write = f"with open('/data/app.log', 'wb') as log: log.writelines([{LINE!r} * 32] * 512)"
    source.eval(write, PATIENCE)


def demo() -> None:
    with choose_model(__doc__, SCRIPT) as model:
        with Sandbox(build("python-numpy", tag="python"), **OPTIONS) as source:
            with timed("writing the package and 50 MiB"):
                prepare(source)
            check(not passes(source), "the source has the bug")

            ideas = list(IDEAS)
            with timed("four attempts, and the merge of the best"):
                winner = source.best_of(
                    len(ideas),
                    lambda fork, index: attempt(model, fork, ideas[index]),
                    merge="/work",
                    **OPTIONS,
                )
            if winner is None:
                return check(False, "an attempt fixes the bug")
            check(passes(source), f"the source is fixed by: {ideas[winner.index]}")
            if model.scripted:
                scored = [score is not None for score in winner.scores]
                check_equal(scored, [good for _, good in IDEAS.values()], "only real fixes score")
                merged = [change["path"] for change in winner.applied]
                check_equal((winner.index, merged), (1, [f"/work/{PACKAGE}"]), "the shorter won")


if __name__ == "__main__":
    run(demo)
