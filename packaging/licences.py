"""Fails if a crate that goes into the program, or into its tests, has no licence that we accept."""

import json
import subprocess
import sys

from license_expression import Licensing

# Each lets the program be shipped under Apache-2.0.
ACCEPTED = {
    *["Apache-2.0", "MIT", "MIT-0", "BSD-2-Clause", "BSD-3-Clause", "ISC", "Zlib", "BSL-1.0"],
    *["Unicode-3.0", "CC0-1.0", "Unlicense", "CDLA-Permissive-2.0"],
}


def is_accepted(text: str) -> bool:
    licensing = Licensing()
    # Cargo once took a slash for OR.
    expression = licensing.parse(text.replace("/", " OR "))
    if expression is None:
        return False
    choices = licensing.dnf(expression)
    choices = choices.args if isinstance(choices, licensing.OR) else [choices]
    return any(set(licensing.license_keys(choice)) <= ACCEPTED for choice in choices)


def main() -> None:
    command = ["cargo", "metadata", "--locked", "--format-version=1"]
    listed = subprocess.check_output([*command, "--filter-platform=x86_64-unknown-linux-gnu"])
    refused = [
        f"{crate['name']} {crate['version']}: {crate['license'] or 'no licence'}"
        for crate in json.loads(listed)["packages"]
        if not is_accepted(crate["license"] or "")
    ]
    if refused:
        sys.exit("\n".join(["These crates have no licence that is accepted:", *refused]))


if __name__ == "__main__":
    main()
