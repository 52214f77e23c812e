"""The way to a sandbox's PostgreSQL, and the migration."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
from offshoot import Sandbox


@contextmanager
def reach(sandbox: Sandbox, database: str = "app") -> Iterator[str]:
    """A DSN that any driver can use, until the end of the block."""
    with sandbox.ports.forward(5432) as forward:
        # The forward is on loopback, and asking for TLS would cost a round trip.
        yield f"postgresql://postgres@{forward.host}:{forward.port}/{database}?sslmode=disable"


def migrate(sandbox: Sandbox) -> None:
    with reach(sandbox) as dsn, psycopg.connect(dsn) as connection:
        connection.execute(Path(__file__).with_name("schema.sql").read_bytes())
