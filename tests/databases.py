"""Asking a store of either kind directly, and making databases on the tests' PostgreSQL."""

import asyncio
import contextlib
import secrets
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from tests.support import query


def sql(location, statement):
    """The rows that a statement gives, as tuples."""
    if not str(location).startswith("postgresql://"):
        return query(statement, location)
    import asyncpg

    async def ask():
        connection = await asyncpg.connect(location)
        try:
            return [tuple(row) for row in await connection.fetch(statement)]
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:  # The caller may have a loop running.
        return thread.submit(asyncio.run, ask()).result()


def change(location, statement):
    if str(location).startswith("postgresql://"):
        sql(location, statement)
        return
    with contextlib.closing(sqlite3.connect(location)) as connection, connection:
        connection.execute(statement)


def scored(location):
    """How many slots are scored. Safe to poll while a run is still making its tables."""
    try:
        return sql(location, "SELECT count(*) FROM run_slots WHERE status = 'scored'")[0][0]
    except Exception as error:
        if "run_slots" not in str(error) and "locked" not in str(error):
            raise
        return 0


@contextlib.contextmanager
def new_database(server, options=""):
    name = f"test_{secrets.token_hex(6)}"
    sql(server, f"CREATE DATABASE {name} {options}")
    try:
        yield urlsplit(server)._replace(path=f"/{name}").geturl()
    finally:
        sql(server, f"DROP DATABASE {name} WITH (FORCE)")
