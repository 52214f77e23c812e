"""Migrates one PostgreSQL, and gives each test that asks for `dsn` a fork of it."""

from __future__ import annotations

from collections.abc import Iterator

import pytest
from database import migrate, reach
from offshoot import Sandbox, SpawnOptions
from recipe_kit import OPTIONS


@pytest.fixture(scope="session")
def offshoot_options() -> SpawnOptions:
    return OPTIONS


@pytest.fixture(scope="session")
def offshoot_source(offshoot_source: Sandbox) -> Sandbox:
    migrate(offshoot_source)
    return offshoot_source


@pytest.fixture
def dsn(sandbox: Sandbox) -> Iterator[str]:
    with reach(sandbox) as dsn:
        yield dsn
