"""Each test commits what would break the others, and none cleans up."""

import psycopg
import pytest

SEEDED = {"savings": 100, "spending": 20}


def balances(dsn):
    with psycopg.connect(dsn) as connection:
        return dict(connection.execute("SELECT name, balance FROM accounts"))


def test_the_table_can_be_dropped(dsn):
    assert balances(dsn) == SEEDED
    with psycopg.connect(dsn) as connection:
        connection.execute("DROP TABLE accounts")
    with pytest.raises(psycopg.errors.UndefinedTable):
        balances(dsn)


@pytest.mark.parametrize("amount", [70, 100])
def test_a_transfer_is_committed(dsn, amount):
    with psycopg.connect(dsn) as connection:
        change = "UPDATE accounts SET balance = balance + %s WHERE name = %s"
        connection.execute(change, [-amount, "savings"])
        connection.execute(change, [amount, "spending"])
        # So that the forks' disks differ too, and not only their memory.
        connection.execute("CHECKPOINT")
    assert balances(dsn) == {"savings": 100 - amount, "spending": 20 + amount}
