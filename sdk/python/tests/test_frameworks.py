"""What the adapters share. scripts/test-recipes runs each in its framework, with a model."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from offshoot.integrations._tools import MAX_CHARACTERS, report
from programs import REPOSITORY, run

RECIPES = REPOSITORY / "recipes"


def test_a_model_is_told_of_output_values_and_failures(guest):
    assert report(guest.commands.run("echo a; echo b >&2; exit 3")) == "a\nb\n[exit code 3]"
    assert report(guest.evaluate("print('a'); 'b'")) == "a\n'b'"
    assert report(guest.evaluate("None")) == "[no output]"
    raised = report(guest.evaluate("1 / 0"))
    assert raised.startswith("Traceback") and raised.count("ZeroDivisionError") == 1


def test_long_output_keeps_both_ends(guest):
    told = report(guest.evaluate(f"print('<' + 'x' * {MAX_CHARACTERS + 5} + '>')"))

    assert re.fullmatch(r"<x+\n\[7 characters left out\]\nx+>", told)


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({}, "give --dry-run"),
        ({"OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}, "give --model"),
        ({"OPENAI_BASE_URL": "127.0.0.1:9", "OPENAI_MODEL": "any"}, "not a URL"),
    ],
)
def test_a_demo_without_a_model_says_so(variables, complaint, controller):
    env = {
        "PYTHONPATH": str(RECIPES / "kit" / "src"),
        "OFFSHOOT_URL": controller.base_url,
        "OFFSHOOT_TOKEN": controller.token,
        **variables,
    }
    demo = [sys.executable, RECIPES / "langgraph-react" / "demo.py"]

    done = subprocess.run(demo, env=env, capture_output=True, text=True)

    assert done.returncode == 1
    assert done.stderr.startswith("error: ") and complaint in done.stderr


@pytest.mark.long
@pytest.mark.parametrize("extra", ["autogen", "crewai", "langchain", "openai-agents"])
def test_an_extra_installs_and_its_adapter_works(extra, tmp_path):
    uv = run([RECIPES / "install-tools"]).strip()
    package = f"{REPOSITORY / 'sdk' / 'python'}[{extra}]"
    tests = Path(__file__).parent / "adapters" / f"with_{extra.replace('-', '_')}.py"
    environment = ["--no-project", "--with-editable", package, "--with", "pytest-timeout==2.4.0"]

    run(
        [uv, "run", *environment, "python", "-m", "pytest", tests],
        tmp_path,
        CREWAI_DISABLE_TELEMETRY="true",
        CREWAI_DISABLE_VERSION_CHECK="true",
        CREWAI_TESTING="true",
        CREWAI_TRACING_ENABLED="false",
        LANGSMITH_TRACING_V2="false",
        OPENAI_AGENTS_DISABLE_TRACING="true",
        OTEL_SDK_DISABLED="true",
    )
