# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "offshoot-recipe-kit",
#     "offshoot-sandbox",
# ]
#
# [tool.uv.sources]
# offshoot-recipe-kit = { path = "../kit", editable = true }
# offshoot-sandbox = { path = "../../sdk/python", editable = true }
# ///
"""A LangGraph agent inside a sandbox is branched mid-reasoning, and each child gets a hint."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import urlsplit

from offshoot import Network, Sandbox, SpawnOptions
from recipe_kit import OPTIONS, PATIENCE, build, check, check_equal, each, run, say, timed
from recipe_kit.model import Call, Script, choose_model

Steps = list[dict[str, str]]

JOB = "Look at all the hotels first. You will then get a hint, and are to book one hotel by it."
# Each child's hint, the order that the scripted model makes of it, and the right hotel.
HINTS = {
    "Hint: spend as little as you can.": ("price", "Alder"),
    "Hint: only the best rating will do.": ("rating desc", "Birch"),
    "Hint: I want the shortest walk to the station.": ("km_to_station", "Cedar"),
}
BOOK = "insert into bookings select name from hotels order by {} limit 1 returning hotel"
SCRIPT: Script = {
    JOB: [Call("sql", statement="select * from hotels")],
    **{
        hint: [Call("sql", statement=BOOK.format(order)), lambda results: f"Booked {results[-1]}"]
        for hint, (order, _) in HINTS.items()
    },
}


def from_guest(base_url: str) -> tuple[str, Network]:
    """The endpoint's URL as a guest knows it, and a policy that opens nothing else."""
    url = urlsplit(base_url)
    host = "host.offshoot.internal" if url.hostname in ("127.0.0.1", "localhost") else url.hostname
    address = f"{host}:{url.port or (443 if url.scheme == 'https' else 80)}"
    return url._replace(netloc=address).geturl(), {"egress": "allow", "allow": [address]}


def show(sandbox: Sandbox, steps: Steps) -> None:
    say("\n".join([sandbox.id, *(f"  {step['from']:5} {step['text']}" for step in steps)]))


def bookings(sandbox: Sandbox) -> list[str]:
    query = "[hotel for hotel, in agent.database.execute('select * from bookings')]"
    return list(sandbox.eval(query, PATIENCE))


def finish(child: Sandbox, hint: str) -> Steps:
    return list(child.eval(f"run.finish({hint!r})", PATIENCE))


def demo() -> None:
    with choose_model(__doc__, SCRIPT) as model:
        url, network = from_guest(model.base_url)
        options: SpawnOptions = {**OPTIONS, "network": network}

        with Sandbox(build("langgraph-react"), **options) as source:
            source.files.upload(Path(__file__).with_name("agent.py"), "/agent/agent.py")
            with timed("the first steps"):
                arguments = (JOB, model.name, url, model.api_key)
                source.eval(f"import agent; run = agent.Run(*{arguments!r})", PATIENCE)
                shared: Steps = source.eval("run.steps_so_far()", PATIENCE)
            show(source, shared)
            check_equal(
                shared[-1]["from"], "tool", "the agent is between a tool and its next thought"
            )

            with timed("a BRANCH and three children"):
                children = source.fork(len(HINTS), **options)
            with children:
                with timed("the children's steps"):
                    transcripts = each(lambda pair: finish(*pair), zip(children, HINTS))
                for child, hint, steps in zip(children, HINTS, transcripts):
                    review(child, hint, shared, steps)
            check_equal(bookings(source), [], "the source has booked nothing")


def review(child: Sandbox, hint: str, shared: Steps, steps: Steps) -> None:
    before, after = steps[: len(shared)], steps[len(shared) :]
    show(child, after)
    # A step's id is random, so an equal one was inherited and not done again.
    check_equal(before, shared, f"it shares the first {len(shared)} steps")
    heard = [step["text"] for step in after if step["from"] == "human"]
    check_equal(heard, [hint], "it heard only its own hint")
    check(after[-1]["from"] == "ai", "it came to an answer")
    _, hotel = HINTS[hint]
    check_equal(bookings(child), [hotel], f"it booked only {hotel}")


if __name__ == "__main__":
    run(demo)
