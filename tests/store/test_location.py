"""What a `--trace-db` value means, with no server."""

import asyncio
from pathlib import Path

import pytest

from synth_ai.errors import StoreError
from synth_ai.store.database import open_database
from synth_ai.store.location import each_host, parse_location, without_password


@pytest.mark.parametrize("scheme", ["sqlite", "sqlite+aiosqlite", "sqlite+libsql"])
def test_urls_of_local_files_open_as_sqlite(scheme, tmp_path):
    async def create(location):
        async with open_database(location) as database:
            return database.path

    assert asyncio.run(create(f"{scheme}:///a/b.db")) == tmp_path / "a" / "b.db"
    assert asyncio.run(create(f"{scheme}:///{tmp_path}/c.db?mode=rwc")) == tmp_path / "c.db"
    assert Path("c.db").read_bytes().startswith(b"SQLite format 3")


@pytest.mark.parametrize(
    ("location", "advice"),
    [
        ("libsql://evals.example.invalid?authToken=s3cr3t", "local SQLite file.*postgresql://"),
        ("sqlite+libsql://evals.example.invalid/?authToken=s3cr3t", "local SQLite file"),
        ("sqlite://traces.db", "sqlite:///PATH"),
        ("mysql://me:s3cr3t@example.invalid/evals", "postgresql://"),
        ("postgresql://me:s3cr3t/evals", "USER:PASSWORD@HOST"),
        ("postgresql://me:s3cr3t@example.invalid:99999/evals", "USER:PASSWORD@HOST"),
        ("postgresql:/me:s3cr3t@example.invalid/evals", "USER:PASSWORD@HOST"),
        ("postgresql://me:s3cr3t@a:1,b:port/evals", "USER:PASSWORD@HOST"),
        ("postgresql://me:s3cr3t@/evals?host=a,b,c&port=1,2", "3 hosts and 2 ports"),
        ("host=example.invalid password=s3cr3t", "USER:PASSWORD@HOST"),
    ],
)
def test_other_locations_are_refused_with_advice_and_no_secret(location, advice):
    with pytest.raises(StoreError, match=advice) as raised:
        parse_location(location)
    assert "s3cr3t" not in str(raised.value)


@pytest.mark.parametrize(
    ("written", "hosts"),
    [
        ("a:1,b:2/evals", ["a:1/evals", "b:2/evals"]),
        ("a,b:2/evals?sslmode=require", ["a/evals?sslmode=require", "b:2/evals?sslmode=require"]),
        ("[::1]:1,b/evals", ["[::1]:1/evals", "b/evals"]),
        ("/evals?host=a,b&port=1,2", ["/evals?host=a&port=1", "/evals?host=b&port=2"]),
        ("/evals?host=a,b&port=1", ["/evals?host=a&port=1", "/evals?host=b&port=1"]),
        ("[::1]:1/a,b", ["[::1]:1/a,b"]),
    ],
)
def test_a_list_of_hosts_is_read_and_shown_so_that_it_can_be_read_again(written, hosts):
    url = parse_location(f"postgresql://me:s3,c@r3t@{written}")
    expected = [parse_location(f"postgresql://me:s3,c@r3t@{host}") for host in hosts]
    assert each_host(url) == expected
    shown = without_password(url)
    assert "r3t" not in shown
    assert parse_location(shown).set(password="s3,c@r3t") == url
