"""Gives each test that asks for `sandbox` its own fork of one prepared sandbox.

Under xdist each worker prepares a source of its own, so workers share nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from . import Controller, Sandbox, SpawnOptions


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "the snapshot behind the `sandbox` fixture (default: $OFFSHOOT_TAG, or python)"
    parser.getgroup("offshoot").addoption("--offshoot-tag", metavar="TAG", help=about)
    parser.addini("offshoot_tag", about)


@pytest.fixture(scope="session")
def offshoot_controller() -> Controller:
    """The daemon."""
    return Controller()


@pytest.fixture(scope="session")
def offshoot_options() -> SpawnOptions:
    """Override this to give the source and its forks options, such as `network` or `ttl_secs`."""
    return {}


@pytest.fixture(scope="session")
def offshoot_source(
    pytestconfig: pytest.Config, offshoot_controller: Controller, offshoot_options: SpawnOptions
) -> Iterator[Sandbox]:
    """The sandbox that is forked. Override this, and ask for it there, to prepare it once."""
    tag = pytestconfig.getoption("offshoot_tag") or pytestconfig.getini("offshoot_tag") or None
    with Sandbox(tag, controller=offshoot_controller, **offshoot_options) as source:
        yield source


@pytest.fixture
def sandbox(offshoot_source: Sandbox, offshoot_options: SpawnOptions) -> Iterator[Sandbox]:
    """A fork of `offshoot_source`, which is killed after the test."""
    with offshoot_source.fork(**offshoot_options) as (child,):
        yield child
