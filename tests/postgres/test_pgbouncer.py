"""Behind a real PgBouncer in session mode, where a backend goes on to serve other clients."""

import asyncio
import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from sqlalchemy import text

from synth_ai.errors import StoreError
from synth_ai.store.database import open_database
from tests.databases import sql
from tests.postgres.proxy import SILENTLY, Proxy
from tests.support import free_port, need, wait_until


@pytest.fixture(params=["DISCARD ALL"])
def pooled_db(postgres_db, request):
    """The database's URL through a PgBouncer that resets sessions with the parameter."""
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
    need(program, "needs PgBouncer: apt-get install pgbouncer")
    server, port = urlsplit(postgres_db), free_port()
    Path("pgbouncer.ini").write_text(
        f"[databases]\n* = host={server.hostname} port={server.port} user={server.username} "
        f"password={server.password}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n"
        "unix_socket_dir =\nauth_type = any\npool_mode = session\n"
        f"server_reset_query = {request.param}\n"
    )
    not_as_root = ["--user", "nobody"] if os.geteuid() == 0 else []

    def listens():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([program, "--quiet", *not_as_root, "pgbouncer.ini"]) as pooler:
        try:
            wait_until(listens)
            yield f"postgresql://{server.username}@127.0.0.1:{port}{server.path}"
        finally:
            pooler.kill()


def backend(connection):
    return connection.scalar(text("SELECT pg_backend_pid()"))


@pytest.mark.parametrize("pooled_db", ["DISCARD ALL", "UNLISTEN *"], indirect=True)
def test_a_backend_that_now_serves_another_client_is_left_alone(pooled_db):
    import asyncpg

    async def main(proxy):
        async with open_database(proxy.url) as database, contextlib.AsyncExitStack() as stack:
            ours = await database.write(backend)
            proxy.go_down()
            for _ in range(15):
                await asyncio.sleep(0.05)
                other = await asyncpg.connect(pooled_db, statement_cache_size=0)
                stack.push_async_callback(other.close)
                if await other.fetchval("SELECT pg_backend_pid()") == ours:
                    break
            proxy.is_down = False
            assert await database.write(backend) != ours
            assert await other.fetchval("SELECT pg_backend_pid()") == ours

    with Proxy(pooled_db) as proxy:
        asyncio.run(main(proxy))


def test_a_lock_is_taken_back_on_the_same_backend_without_ending_it(pooled_db, postgres_db):
    async def main(proxy):
        async with open_database(proxy.url) as database, database.exclusive("work"):
            ours = await database.write(backend)
            proxy.go_down()
            await asyncio.sleep(0.2)
            proxy.is_down = False
            await database.write(backend)
            assert await database.is_held("work")
            assert sql(postgres_db, f"SELECT 1 FROM pg_stat_activity WHERE pid = {ours}")

    with Proxy(pooled_db) as proxy:
        asyncio.run(main(proxy))


def test_a_backend_that_is_still_ours_is_ended_to_free_its_lock(pooled_db, postgres_db):
    faults = []

    async def main(proxy):
        async with open_database(proxy.url) as database, database.exclusive("work"):
            ours = await database.write(backend)
            faults.append(SILENTLY)
            assert await database.write(backend) != ours
            assert await database.is_held("work")
            assert not sql(postgres_db, f"SELECT 1 FROM pg_stat_activity WHERE pid = {ours}")

    with Proxy(pooled_db, lambda _: faults.pop() if faults else None) as proxy:
        asyncio.run(main(proxy))


def test_a_parameter_that_the_pooler_refuses_is_named(pooled_db):
    async def main():
        async with open_database(f"{pooled_db}?search_path=evals"):
            pass

    with pytest.raises(StoreError, match="remove `search_path`"):
        asyncio.run(main())
