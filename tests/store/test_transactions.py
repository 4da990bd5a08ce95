"""SQLite's transactions run on threads, which cancelling and forking must not trip up."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from synth_ai.store.database import open_database


def sql(text):
    return lambda connection: connection.exec_driver_sql(text).close()


def numbers(connection):
    return connection.exec_driver_sql("SELECT n FROM t").scalars().all()


def on_a_table(tmp_path, scenario):
    async def main():
        async with open_database(str(tmp_path / "t.db")) as database:
            await database.write(sql("CREATE TABLE t (n)"))
            return await scenario(database)

    return asyncio.run(main())


@pytest.mark.parametrize("further_statements", [0, 1])
def test_a_cancelled_write_stops_and_is_rolled_back(tmp_path, further_statements):
    began, cancelled, events = threading.Event(), threading.Event(), []

    def change(connection):
        try:
            sql("INSERT INTO t VALUES (1)")(connection)
            began.set()
            cancelled.wait(30)
            for _ in range(further_statements):
                sql("INSERT INTO t VALUES (2)")(connection)
                events.append("went on")
        finally:
            events.append("cleaned up")

    async def scenario(database):
        writing = asyncio.create_task(database.write(change))
        await asyncio.to_thread(began.wait, 30)
        writing.cancel()
        asyncio.get_running_loop().call_later(0.05, cancelled.set)
        with pytest.raises(asyncio.CancelledError):
            await writing
        assert events == ["cleaned up"]
        await database.write(sql("INSERT INTO t VALUES (3)"))
        return await database.read(numbers)

    assert on_a_table(tmp_path, scenario) == [3]


@pytest.mark.slow
def test_a_write_that_waits_for_another_program_can_be_cancelled(tmp_path):
    async def scenario(database):
        with closing(sqlite3.connect(database.path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(database.write(sql("INSERT INTO t VALUES (1)")), 0.05)
        await database.write(sql("INSERT INTO t VALUES (2)"))
        await asyncio.to_thread(time.sleep, 0.2)
        return await database.read(numbers)

    assert on_a_table(tmp_path, scenario) == [2]


def test_a_result_read_in_part_does_not_hold_later_reads_back(tmp_path):
    async def scenario(database):
        await database.write(sql("INSERT INTO t VALUES (1), (2), (3)"))
        unread = await database.read(lambda each: each.exec_driver_sql("SELECT n FROM t"))
        with closing(sqlite3.connect(database.path)) as other, other:
            other.execute("INSERT INTO t VALUES (4)")
        found = await database.read(numbers)
        del unread
        return found

    assert on_a_table(tmp_path, scenario) == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_forked_child_can_use_a_store_and_no_async_driver_is_loaded():
    program = """
import asyncio, os, signal, sys
from synth_ai.store.database import open_database

async def use():
    async with open_database("none"):
        pass

asyncio.run(use())
assert not {"aiosqlite", "sqlalchemy.ext.asyncio"} & set(sys.modules)
if not os.fork():
    signal.alarm(5)
    asyncio.run(use())
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
