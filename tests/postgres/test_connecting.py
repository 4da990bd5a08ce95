"""URLs as people paste them, databases that will not do, and the password."""

import asyncio
import secrets
import socket
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest

from synth_ai.errors import StoreError
from synth_ai.store.database import open_database
from tests.app_server import AppServer
from tests.databases import new_database, sql
from tests.support import cli_json, free_port, run_cli

PASSWORD = "Zq8@x/K#7:w?e Lm3"


def opened(location):
    async def main():
        async with open_database(location) as database:
            return database.name

    return asyncio.run(main())


@pytest.fixture
def own_user(postgres_db):
    """Gives the URL, with a password, of a database that an ordinary user owns."""
    user = f"user_{secrets.token_hex(4)}"
    sql(postgres_db, f"CREATE USER {user} PASSWORD '{PASSWORD}'")
    with new_database(postgres_db, f"OWNER {user}") as url:
        rest = url.rpartition("@")[2]
        yield lambda password: f"postgresql://{user}{password and ':'}{password}@{rest}"
    sql(postgres_db, f"DROP USER {user}")


def test_forms_of_a_url(own_user, monkeypatch):
    plain, bare = own_user(quote(PASSWORD, safe="")), own_user("")
    for location in (
        plain,
        own_user(PASSWORD),
        f" {plain}\n",
        plain.replace("postgresql:", "postgres:"),
        plain.replace("postgresql:", "postgresql+psycopg2:"),
        f"{bare}?password={quote(PASSWORD, safe='')}",
    ):
        assert opened(location) == bare
    assert opened(f"{plain}?sslmode=prefer&connect_timeout=5&application_name=evals")
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert opened(bare) == bare


def test_the_password_is_nowhere_and_the_hint_works_without_it(own_user):
    url = own_user(PASSWORD)
    with AppServer(lambda seed, tries: {"aborted": True} if seed == tries == 1 else 1) as app:
        store = ("--trace-db", url)
        results = [
            run_cli("eval", *app.flags, *store, "--retries", 0, expect=3),
            run_cli("eval", *app.flags, *store, "--dry-run"),
            run_cli("show", "absent", *store, expect=1),
            run_cli("show", "--json", *store),
            run_cli("runs", "--trace-db", own_user(f"{PASSWORD}x"), expect=1),
        ]
        hint = results[0].stderr.rpartition("To go on: synth-ai ")[2].split()
        assert hint[2:] == ["--trace-db", own_user("")]
        assert cli_json(*hint, env={"PGPASSWORD": PASSWORD})["status"] == "complete"
    assert "PGPASSWORD" in results[-1].stderr
    stored = sql(own_user(quote(PASSWORD, safe="")), "SELECT * FROM runs")
    everything = str([stored, *(result.stdout + result.stderr for result in results)])
    assert not any(piece in everything for piece in ("Zq8", "K#7", "Lm3"))


def test_each_refusal_says_what_to_do(postgres_db):
    parts = urlsplit(postgres_db)
    closed = postgres_db.replace(f":{parts.port}/", f":{free_port()}/")
    sql(postgres_db, "CREATE TABLE messages (body text)")
    latin = "ENCODING LATIN1 LOCALE 'C' LOCALE_PROVIDER libc TEMPLATE template0"
    with new_database(postgres_db, latin) as narrow:
        for location, advice in [
            (closed, "Cannot reach .* Check the host and the port"),
            (f"{postgres_db}x", "does not exist. Make it with `createdb`"),
            (f"{postgres_db}?colour=red", '"colour". Check --trace-db'),
            (postgres_db, "`messages` that synth-ai did not make"),
            (narrow, "LATIN1.*--encoding UTF8"),
        ]:
            with pytest.raises(StoreError, match=advice) as raised:
                opened(location)
            assert parts.password not in str(raised.value)
    assert sql(postgres_db, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == [(1,)]
    assert list(Path().iterdir()) == []


def socket_options(location):
    def read(connection):
        link = connection.connection.driver_connection._transport.get_extra_info("socket")
        names = ("TCP_KEEPIDLE", "TCP_KEEPINTVL", "TCP_KEEPCNT", "TCP_USER_TIMEOUT")
        figures = [link.getsockopt(socket.IPPROTO_TCP, getattr(socket, name)) for name in names]
        return [link.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE), *figures]

    async def main():
        async with open_database(location) as database:
            return await database.read(read)

    return asyncio.run(main())


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="needs Linux's TCP options")
@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("channel_binding=prefer&gssencmode=disable", [1, 30, 10, 3, 60_000]),
        ("keepalives=1&keepalives_idle=5&keepalives_interval=2", [1, 5, 2, 3, 11_000]),
        ("keepalives=0&keepalives_count=4&tcp_user_timeout=9000", [0, 30, 10, 4, 9000]),
    ],
)
def test_psqls_parameters_take_effect(postgres_db, query, options):
    assert socket_options(f"{postgres_db}?{query}") == options


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ("channel_binding=require", "remove `channel_binding`"),
        ("gssencmode=require", "remove `gssencmode`"),
        ("require_auth=scram-sha-256", "remove `require_auth`"),
        ("load_balance_hosts=random", "remove `load_balance_hosts`"),
        ("keepalives_idle=soon", "`keepalives_idle` .* whole number"),
        ("keepalives_count=99999999999", "`keepalives_count=99999999999`"),
        ("sslmode=verify-full&sslrootcert=system", "Name the file"),
        ("target_session_attrs=standby", "`target_session_attrs`"),
    ],
)
def test_a_parameter_that_cannot_be_honoured_is_named(postgres_db, query, advice):
    with pytest.raises(StoreError, match=advice):
        opened(f"{postgres_db}?{query}")


def test_a_requirement_in_psqls_variables_is_not_weakened_either(postgres_db, monkeypatch):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    with pytest.raises(StoreError, match="unset PGCHANNELBINDING"):
        opened(postgres_db)
    assert opened(f"{postgres_db}?channel_binding=disable")


def test_hosts_that_are_down_or_silent_are_passed_over(postgres_db):
    parts = urlsplit(postgres_db)
    login = f"postgresql://{parts.username}:{parts.password}@"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ports = [str(port) for port in (free_port(), silent.getsockname()[1], parts.port)]
        hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
        shown = opened(f"{login}{hosts}{parts.path}?connect_timeout=1")
    assert shown == f"postgresql://{parts.username}@{hosts}{parts.path}?connect_timeout=1"
    listed = f"{login}{parts.path}?host=127.0.0.1,127.0.0.1&port={ports[0]},{ports[2]}"
    for wanted in ("read-write", "prefer-standby"):
        assert opened(f"{listed}&target_session_attrs={wanted}")
