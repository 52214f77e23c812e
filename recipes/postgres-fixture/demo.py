# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "offshoot-recipe-kit",
#     "offshoot-sandbox",
#     "psycopg[binary]==3.3.11",
#     "pytest==9.2.0",
# ]
#
# [tool.uv.sources]
# offshoot-recipe-kit = { path = "../kit", editable = true }
# offshoot-sandbox = { path = "../../sdk/python", editable = true }
# ///
"""Each pytest test gets a fork of a migrated PostgreSQL. A fork is timed against `initdb`."""

from __future__ import annotations

from pathlib import Path
from statistics import median

import psycopg
import pytest
from database import migrate, reach
from offshoot import Sandbox
from recipe_kit import OPTIONS, build, check_equal, run, say, sh, timed

FORKS = 3
# The plugin is imported before pytest starts, which pytest would warn of.
PYTEST_FLAGS = ("-v", "-pno:cacheprovider", "-Wignore::pytest.PytestAssertRewriteWarning")
STOP = "runuser -u postgres -- pg_ctl stop --pgdata /var/lib/postgresql/data"
# `pg_ctl start` returns when the server takes connections.
START_AFRESH = """
runuser -u postgres -- new-cluster /var/lib/postgresql/fresh
runuser -u postgres -- pg_ctl start --pgdata /var/lib/postgresql/fresh --log /tmp/log --timeout 600
"""


def ask(sandbox: Sandbox, database: str, query: str) -> object:
    with reach(sandbox, database) as dsn, psycopg.connect(dsn) as connection:
        return connection.execute(query.encode()).fetchall()[0][0]


def time_a_fork(source: Sandbox) -> float:
    with timed("a fork, until its first answer") as timing:
        (child,) = source.fork(**OPTIONS)
        total = ask(child, "app", "SELECT sum(balance) FROM accounts")
    child.kill()
    check_equal(total, 120, f"{child.id} has the migrated rows")
    return timing.seconds


def time_initdb(sandbox: Sandbox) -> float:
    """This side has its machine running and its programs cached, and is spared the migration."""
    sh(sandbox, STOP)
    with timed("initdb and a start, until its first answer") as timing:
        sh(sandbox, START_AFRESH)
        folder = ask(sandbox, "postgres", "SHOW data_directory")
    check_equal(folder, "/var/lib/postgresql/fresh", "the fresh cluster answers")
    return timing.seconds


def demo() -> None:
    tag = build("postgres-fixture")

    with timed("the tests"):
        here = str(Path(__file__).parent)
        status = pytest.main([here, *PYTEST_FLAGS, "--offshoot-tag", tag])
    check_equal(status, pytest.ExitCode.OK, "the tests pass, each on its own fork")

    with Sandbox(tag, **OPTIONS) as source:
        migrate(source)
        forked = median(time_a_fork(source) for _ in range(FORKS))
        fresh = time_initdb(source)
    say(f"ratio: the median fork is ready {fresh / forked:.1f} times sooner than a fresh cluster")


if __name__ == "__main__":
    run(demo)
