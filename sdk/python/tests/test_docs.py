"""Runs the samples on the SDKs' pages. test_install.py and test_action.py run the rest of them."""

import sys

import pytest
from programs import TSC, TYPESCRIPT, all_samples, run, samples

PROGRAMS = [code for code in samples("python") if not code.startswith("# test_")]
[PYTEST_SAMPLE] = [code for code in samples("python") if code.startswith("# test_")]
SCRIPTS = [code for code in samples("sh") if "$REPOSITORY" not in code]


def test_no_sample_is_in_a_language_that_is_not_run():
    assert {language for _, language, _ in all_samples()} == {"python", "ts", "sh", "yaml"}


@pytest.mark.parametrize("code", PROGRAMS, ids=range(len(PROGRAMS)))
def test_a_python_sample_runs(code, tmp_path):
    run([sys.executable, "-c", code], tmp_path)


@pytest.mark.parametrize("code", SCRIPTS, ids=range(len(SCRIPTS)))
def test_a_shell_sample_runs(code, tmp_path):
    run(["bash", "-euc", code], tmp_path)


def test_the_pytest_sample_passes(tmp_path):
    (tmp_path / "test_orders.py").write_text(PYTEST_SAMPLE)

    assert "2 passed" in run([sys.executable, "-m", "pytest"], tmp_path)


def test_the_typescript_samples_compile_and_run(tmp_path):
    modules = tmp_path / "node_modules"
    modules.mkdir()
    (modules / "offshoot-sandbox").symlink_to(TYPESCRIPT)
    (modules / "@types").symlink_to(TYPESCRIPT / "node_modules" / "@types")
    files = [tmp_path / f"sample{index}.mts" for index, _ in enumerate(samples("ts"))]
    for file, code in zip(files, samples("ts")):
        file.write_text(code)

    run([*TSC, "--types", "node", "--skipLibCheck", *files], tmp_path)

    for file in files:
        run(["node", file.with_suffix(".mjs")], tmp_path)
