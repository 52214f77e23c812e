"""Fails if a crate, or a package that the console or an SDK needs, has no licence that we accept.

Its argument is a Python in which the Python SDK is installed.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

import tomllib
from license_expression import Licensing
from packaging.requirements import Requirement

# Each lets the program be shipped under Apache-2.0.
ACCEPTED = {
    *["Apache-2.0", "MIT", "MIT-0", "BSD-2-Clause", "BSD-3-Clause", "ISC", "Zlib", "BSL-1.0"],
    *["Unicode-3.0", "CC0-1.0", "Unlicense", "CDLA-Permissive-2.0", "PSF-2.0", "LLVM-exception"],
}
# pip installs this beside the SDK, and no package of ours holds it.
INSTALLED_APART = {"certifi": "MPL-2.0"}


def is_accepted(text: str) -> bool:
    licensing = Licensing()
    # Cargo once took a slash for OR.
    expression = licensing.parse(text.replace("/", " OR "))
    if expression is None:
        return False
    choices = licensing.dnf(expression)
    choices = choices.args if isinstance(choices, licensing.OR) else [choices]
    return any(set(licensing.license_keys(choice)) <= ACCEPTED for choice in choices)


def crates() -> Iterator[tuple[str, str]]:
    command = ["cargo", "metadata", "--locked", "--format-version=1"]
    listed = subprocess.check_output([*command, "--filter-platform=x86_64-unknown-linux-gnu"])
    for crate in json.loads(listed)["packages"]:
        yield f"{crate['name']} {crate['version']}", crate["license"] or ""


def node_packages(folder: str) -> Iterator[tuple[str, str]]:
    locked = json.loads(Path(folder, "package-lock.json").read_text())["packages"]
    for path, package in locked.items():
        if not package.get("dev"):
            yield f"{folder}/{path}", package.get("license", "")


def python_packages(python: str) -> Iterator[tuple[str, str]]:
    site = subprocess.check_output([python, "-c", "import site; print(site.getsitepackages()[0])"])
    project = tomllib.loads(Path("sdk/python/pyproject.toml").read_text())["project"]
    waiting = [Requirement(text) for text in project["dependencies"]]
    while waiting:
        wanted = waiting.pop()
        if wanted.marker is None or wanted.marker.evaluate({"extra": ""}):
            (found,) = distributions(name=wanted.name, path=[site.decode().strip()])
            waiting += map(Requirement, found.requires or [])
            yield (
                wanted.name,
                found.metadata["License-Expression"] or found.metadata["License"] or "",
            )


def main() -> None:
    node = [*node_packages("console"), *node_packages("sdk/typescript")]
    refused = [
        f"{name}: {licence or 'no licence'}"
        for name, licence in [*crates(), *node, *python_packages(sys.argv[1])]
        if not is_accepted(licence) and INSTALLED_APART.get(name) != licence
    ]
    if refused:
        sys.exit("\n".join(["These have no licence that is accepted:", *refused]))


if __name__ == "__main__":
    main()
