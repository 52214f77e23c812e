"""Runs the samples of the pages that test_docs.py leaves, and checks that none is left out.

A page's shell samples run in order, in one shell. They are changed only as `SWAPS` says: what names
the internet, waits for a person, or would run this suite again.
"""

import os
import re
import subprocess
import textwrap
from pathlib import Path

import pytest
from programs import PAGES, REPOSITORY, all_samples, run, samples

STAGE = Path(__file__).with_name("stage")
ALL_PAGES = run(["git", "ls-files", "-co", "--exclude-standard", "*.md"], REPOSITORY).split()
OTHERS = [page for page in ALL_PAGES if page not in PAGES]
# scripts/test-recipes runs each demo so, and scripts/test-mirage that one.
DEMO = re.compile(r"(uv run recipes/[\w-]+/demo\.py( --dry-run| BUCKET ~/mounts)?\n)+")
SWAPS = {
    "alpine -- cat /etc/alpine-release": "$REGISTRY/tiny -- cat /etc/alpine-release",
    "python:3.12-slim": "$REGISTRY/tiny",
    "skopeo login": "skopeo login --tls-verify=false --username user --password any",
    "ghcr.io": "$REGISTRY",
    "http://127.0.0.1:8889": "$OFFSHOOT_URL",
    "--tag playwright-browser": "--tag playwright-browser --egress none",
    "--tag agent-workbench": "--tag agent-workbench --egress none",
    "offshoot port-forward": "briefly offshoot port-forward",
    "scripts/test ": "scripts/test --list ",
    "--firecracker FIRECRACKER --svg docs/benchmark.svg": "--rig native --only one",
    "--only wake,suspended": "--only wake,suspended --rig native -n 4",
    "--operations 10000": "--operations 64",
}
# These need the checkout, and the rest a scratch folder.
IN_THE_CHECKOUT = ("cargo ", "scripts/", "target/", "uv run")
# The pages whose shell samples have a test of their own below, and the samples in other languages.
SPECIAL = {
    ("docs/frameworks.md", "sh"),
    ("docs/operations.md", "sh"),
    ("docs/recipes.md", "toml"),
    ("recipes/postgres-fixture/README.md", "python"),
    # scripts/test-harnesses runs these.
    ("docs/harnesses.md", "python"),
    ("docs/harnesses.md", "sh"),
    # scripts/test-cluster runs these.
    ("docs/kubernetes.md", "sh"),
    ("docs/kubernetes.md", "yaml"),
    # test_mcp.py runs these.
    ("docs/mcp.md", "json"),
    ("docs/mcp.md", "toml"),
}


def scripts(page):
    return [code for code in samples("sh", page) if not DEMO.fullmatch(code)]


def is_excerpt(code):
    return code.startswith("# recipes/")


SHELL_PAGES = [page for page in OTHERS if scripts(page) and (page, "sh") not in SPECIAL]


def test_every_sample_is_run_or_is_an_excerpt_of_a_demo_that_is():
    for page, language, code in all_samples(OTHERS):
        if is_excerpt(code):
            source, _, excerpt = code.partition("\n")
            demo = (REPOSITORY / source.removeprefix("# ")).read_text()
            assert any(textwrap.indent(excerpt, " " * depth) in demo for depth in range(0, 24, 4))
        else:
            # Text is output, or a drawing.
            assert language in ("sh", "text") or (page, language) in SPECIAL, (page, code)


def test_every_link_leads_to_a_file_and_a_heading():
    for page in map(REPOSITORY.joinpath, ALL_PAGES):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, (page, path, anchor)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """A registry on loopback that has the image `tiny`, and a folder with that as `app.tar`."""
    folder = tmp_path_factory.mktemp("registry")
    storage = f"storage: {{filesystem: {{rootdirectory: {folder}}}}}"
    (folder / "config").write_text(f"version: 0.1\n{storage}\nhttp: {{addr: '127.0.0.1:0'}}\n")
    command = ["docker-registry", "serve", folder / "config"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as server:
        found = (re.search(rb'listening on ([^",]+)', line) for line in server.stderr)
        host = next(filter(None, found))[1].decode()
        with subprocess.Popen(["cat"], stdin=server.stderr, stdout=subprocess.DEVNULL):
            try:
                run([STAGE / "tiny-image", host], folder)
                yield {"REGISTRY": host, "APP": str(folder / "app.tar")}
            finally:
                server.kill()


@pytest.fixture
def tidy(controller):
    """Removes what a sample has left, but for the snapshots of recipes."""
    before = {sandbox["id"] for sandbox in controller.list_sandboxes()}
    yield
    for id in {sandbox["id"] for sandbox in controller.list_sandboxes()} - before:
        controller.kill_sandbox(id)
    for tag in (snapshot["tag"] for snapshot in controller.list_snapshots()):
        if tag != "python" and not (REPOSITORY / "recipes" / tag).exists():
            run([os.environ["OFFSHOOT"], "rmi", "--force", tag])


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("page", SHELL_PAGES)
def test_the_shell_samples_of_a_page_run(page, registry, image_files, tidy, tmp_path):
    script = f". {STAGE / 'prelude.sh'}\n"
    for code in scripts(page):
        for old, new in SWAPS.items():
            code = code.replace(old, new)
        folder = REPOSITORY if any(word in code for word in IN_THE_CHECKOUT) else tmp_path
        script += f"cd {folder}\n{code}"
    files = {name.upper(): path for name, path in image_files.items()}

    print(run(["bash", "-euxo", "pipefail", "-c", script], tmp_path, **registry, **files))


@pytest.mark.long
def test_the_sample_recipe_builds(tidy, tmp_path):
    [recipe] = samples("toml", "docs/recipes.md")
    (tmp_path / "recipe.toml").write_text(recipe)
    (tmp_path / "requirements.txt").write_text("six\n")
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "main.py").touch()
    program = os.environ["OFFSHOOT"]

    run([program, "build", tmp_path, "--tag", "app"])

    said = run([program, "run", "--tag", "app", "--", "sh", "-c", "id -un; ls; redis-cli ping"])
    assert said.split() == ["app", "main.py", "PONG"]


def python_of(recipe):
    """The Python that has a demo's libraries."""
    uv, demo = run([REPOSITORY / "recipes" / "install-tools"]).strip(), f"recipes/{recipe}/demo.py"
    run([uv, "sync", "--script", demo], REPOSITORY)
    return Path(uv).parent, run([uv, "python", "find", "--script", demo], REPOSITORY).strip()


@pytest.mark.long
def test_a_demo_takes_a_model_by_its_url():
    [sample] = samples("sh", "docs/frameworks.md")
    programs, python = python_of("openai-swarm")
    serve = """
import subprocess, sys, demo
from recipe_kit.model import scripted
with scripted(demo.SCRIPT) as model:
    sample = sys.argv[1].replace("http://127.0.0.1:8000/v1", model.base_url)
    subprocess.run(sample, shell=True, check=True, cwd="../..")
"""

    said = run([python, "-c", serve, sample], REPOSITORY / "recipes" / "openai-swarm", programs)

    assert "ok: no sandbox is left" in said


@pytest.mark.long
def test_the_sample_conftest_gives_each_test_a_database(tmp_path):
    recipe = REPOSITORY / "recipes" / "postgres-fixture"
    [sample] = samples("python", recipe / "README.md")
    migrate = f"""
def migrate(dsn):
    with __import__("psycopg").connect(dsn) as connection:
        connection.execute({(recipe / "schema.sql").read_text()!r})
"""
    (tmp_path / "conftest.py").write_text(sample + migrate)
    (tmp_path / "test_accounts.py").write_text((recipe / "test_accounts.py").read_text())
    _, python = python_of(recipe.name)
    run([python, "-c", f"import recipe_kit; recipe_kit.build({recipe.name!r})"])

    assert "3 passed" in run([python, "-m", "pytest", "--offshoot-tag", recipe.name], tmp_path)


@pytest.mark.long
def test_the_service_installs_starts_and_restarts(tmp_path):
    """Under a systemd of its own, in the emulated host."""
    [sample] = samples("sh", "docs/operations.md")
    (tmp_path / "sample.sh").write_text(sample)
    (tmp_path / "target" / "release").mkdir(parents=True)
    program = os.environ["OFFSHOOT"]
    run(["cp", program, "target/release/offshoot"], tmp_path)
    run(["cp", "-r", REPOSITORY / "packaging", STAGE / "under-systemd", "."], tmp_path)

    said = run([program, "emulate", "--", "./under-systemd"], tmp_path)

    assert (tmp_path / "seen").read_text() == "offshoot\n[]\n[]\n", said
