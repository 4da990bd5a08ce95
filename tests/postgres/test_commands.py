"""The commands on PostgreSQL. Those that read must say what they do of the same rows in SQLite."""

import asyncio
import re
from pathlib import Path

import pytest
from sqlalchemy import insert, select

from synth_ai import evaluate, task_app
from synth_ai.store.database import open_database
from synth_ai.store.tables import metadata
from tests.bench.driving import adds, bench, results, stats
from tests.databases import sql
from tests.model_server import ModelServer
from tests.support import cli_json, run_cli, strict_json, wait_until
from tests.viewer.driving import links_of, viewing
from tests.viewer.samples import run_markup, run_sums

FORMATS = ("jsonl", "chat", "csv", "junit", "markdown", "html")
AWKWARD_QUERIES = (
    *("q=%00", "q=D%C3%A9sol%C3%A9", "q=NO+IDEA", "q=%25_%5C/", "q=fire", "status=%00", "arm=%00"),
    *("cause=%00", "page=99999999999999999999", "where=repeat<99999999999", "where=seed>1e300"),
)


def copy_store(source, target):
    def read(connection):
        tables = [table for table in metadata.sorted_tables if "synth_ai" not in table.name]
        return [(table, connection.execute(select(table)).mappings().all()) for table in tables]

    def write(connection, contents):
        for table, rows in contents:
            if rows:
                connection.execute(insert(table), list(map(dict, rows)))

    async def main():
        async with open_database(source) as first, open_database(target) as second:
            await second.write(write, await first.read(read))

    asyncio.run(main())


@pytest.fixture
def twins(postgres_db, tmp_path):
    """A SQLite file and a PostgreSQL database that hold the same runs."""
    file = str(tmp_path / "twin.db")
    for model in ("weak", "strong"):
        run_sums(file, model, seeds="0-11", repeats=2)
    run_markup(file, "http://127.0.0.1:1/never-fetched.png")
    copy_store(file, postgres_db)
    return file, postgres_db


def comparable(text):
    """Without the store's name and the runs' ages."""
    text = re.sub(r"postgresql://[\w@.:/]+|/[\w/.-]+/twin\.db", "", text)
    return re.sub(r'just now|\d+ \w+ ago|"age_s": [\d.]+', "", text)


def test_the_viewer_shows_the_same_pages(twins):
    with viewing(twins[0]) as file, viewing(twins[1]) as server:
        queue, kinds = ["/"], set()
        for path in queue:
            expected, got = file.get(path), server.get(path)
            assert got.status_code == expected.status_code < 500, path
            assert comparable(got.text) == comparable(expected.text), path
            links = [link for link in links_of(expected) if link.startswith("/")]
            if re.fullmatch(r"/runs/\w+", path):
                links += [f"{path}?{query}" for query in AWKWARD_QUERIES]
            for link in links:
                # One link of each form: the same but for its numbers, and one option at a time.
                kind = re.sub(r"(?<=[/=])\d+\b", "", link)
                if kind not in kinds and link.count("&") < 2 and len(queue) < 250:
                    kinds.add(kind)
                    queue.append(link)
    assert len(queue) > 80


def test_commands_and_exports_print_the_same(twins):
    Path("filter.toml").write_text('[filter]\noutput = "kept.jsonl"\nmin_official_score = 1')
    outputs = []
    for store in twins:
        commands = [
            ("runs", "--json"),
            ("show", "markup", "--seed", 3),
            ("compare", "weak", "strong", "--json"),
            ("filter", "--config", "filter.toml"),
            *(("export", "markup", "--format", name) for name in FORMATS),
        ]
        printed = [run_cli(*command, "--trace-db", store).stdout for command in commands]
        outputs.append([*map(comparable, printed), Path("kept.jsonl").read_text()])
    for from_file, from_server in zip(*outputs, strict=True):
        assert from_server == from_file
    assert all(outputs[1][4:])


def test_awkward_text_is_written_and_a_run_is_deleted_whole(postgres_db):
    summary = run_markup(postgres_db, "http://127.0.0.1:1/never-fetched.png")
    line = run_cli("export", "--trace-db", postgres_db).stdout.splitlines()[0]
    assert "\0" in strict_json(line)["completion"] and "\ud800" in strict_json(line)["completion"]
    run_cli("runs", "delete", summary.run_id, "--trace-db", postgres_db)
    left = {name: sql(postgres_db, f"SELECT * FROM {name}") for name in metadata.tables}
    assert [name for name, rows in left.items() if rows] == ["synth_ai_schema"]


def test_bench(postgres_db):
    with ModelServer(adds) as server:
        live = bench(server, "--trace-db", postgres_db)
    assert live["arms"][0]["official"]["mean"] == 1
    assert cli_json("show", "--trace-db", postgres_db) == live
    assert len(results("outcomes")) == 12 and "m" in str(stats())


def rows_read(location):
    others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() OFFSET 1"
    wait_until(lambda: not sql(location, others), "the counts, which come as a session ends")
    reads = "SELECT relname, seq_tup_read + coalesce(idx_tup_fetch, 0) FROM pg_stat_user_tables"
    return dict(sql(location, reads))


def test_a_large_run_after_a_small_one_reads_each_row_only_a_few_times(postgres_db):
    @task_app("many", tasks=range(2000))
    async def many(task, policy):
        return 1

    evaluate(many, trace_db=postgres_db)
    sql(postgres_db, "ANALYZE")
    evaluate(many, trace_db=postgres_db, seeds="all", concurrency=64)
    counts = rows_read(postgres_db)
    assert 2000 <= max(counts.values()) < 40 * 2000, counts


def test_names_that_the_statistics_have_not_seen_take_no_quadratic_time(postgres_db):
    @task_app("many", tasks=range(1000))
    async def many(task, policy):
        return {"score": 1, "metrics": {policy.model: task}}

    evaluate(many, model="old", trace_db=postgres_db)
    sql(postgres_db, "ANALYZE")
    evaluate(
        many,
        seeds="all",
        concurrency=64,
        trace_db=postgres_db,
        arms={"a": {"model": "a"}, "b": {"model": "b"}},
        judges={"new": lambda _: 1},
        score="new",
        stop_when_decided=True,
    )
    counts = rows_read(postgres_db)
    # A race looks ahead after each commit. With joins, 16 million rows are read.
    assert 2000 <= max(counts.values()) < 1000 * 1000 / 2, counts
