"""The trace tables: their shape, what an eval writes to them, and files of other versions."""

import asyncio
import json
import shutil
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import create_engine, select

from synth_ai.errors import StoreError
from synth_ai.store.bulk import insert_rows, update_rows
from synth_ai.store.database import Database, open_database
from synth_ai.store.traces import tables
from synth_ai.store.traces.derived import (
    DerivedTrace,
    delete_sessions,
    set_judge_scores,
    write_traces,
)
from synth_ai.store.traces.rows import timestamp
from synth_ai.task._reply import _iso
from tests.support import FIXTURES, strict_json

OLD = FIXTURES / "task-app" / "traces-0.2.17.db"
WIRE = json.loads((FIXTURES / "sdk" / "wire" / "rollout.json").read_text())
TRACE = WIRE["response"]["body"]["trace"]
CHAT = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
COUNTS = "SELECT num_timesteps, num_events, num_messages FROM session_traces"


@pytest.fixture
def store(trace_db):
    """Runs a store function in a transaction, or a query given as text."""
    database = Database(trace_db)

    def run(work, *args):
        if isinstance(work, str):
            return run(lambda connection: list(map(tuple, connection.exec_driver_sql(work))))
        return runner.run(database.write(work, *args))

    with asyncio.Runner() as runner:
        runner.run(database.open())
        yield run
        runner.run(database.close())


def derived(trace, fallback="fallback", messages=CHAT, score=0.5):
    return DerivedTrace(trace, fallback, {"eval_seed": 1}, messages, score, 1)


def query(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchall()


def write(path, *traces):
    async def run():
        async with open_database(path) as database:
            return await database.write(write_traces, traces)

    return asyncio.run(run())


@pytest.fixture
def old_names():
    shutil.copyfile(OLD, "old.db")
    names = "SELECT name FROM sqlite_master WHERE type != 'index' AND name != 'sqlite_sequence'"
    return [name for (name,) in query("old.db", names)]


def test_tables_and_views_have_the_columns_of_0_2_17(old_names):
    write("new.db")
    assert len(old_names) == 13
    for name in old_names:
        columns = f"SELECT name, type, \"notnull\" OR pk, pk FROM pragma_table_info('{name}')"
        assert query("new.db", columns) == query("old.db", columns), name


def test_rows_are_stored_in_the_form_of_0_2_17(old_names):
    write("new.db", derived(TRACE))
    first = "(SELECT session_id FROM session_traces WHERE metadata ->> 'seed' = 1)"
    for table in ("session_timesteps", "events", "messages"):
        names = [name for _, name, *_ in query("old.db", f"PRAGMA table_info({table})")]
        varying = {"id", "session_id", "timestep_id", "event_time", "started_at", "model_name"}
        columns = ", ".join(f"quote({name})" for name in names if name not in varying)
        rows = f"SELECT {columns} FROM {table} WHERE session_id = {first} ORDER BY id"
        assert query("new.db", rows) == query("old.db", rows) != []


def test_a_0_2_17_database_opens_and_loses_nothing(old_names):
    before = {name: query("old.db", f"SELECT * FROM {name}") for name in old_names}
    taken = before["session_traces"][0][0]
    assert write("old.db", derived({**TRACE, "session_id": taken})) == ["fallback"]
    for name, rows in before.items():
        assert set(rows) <= set(query("old.db", f"SELECT * FROM {name}")), name
    steps = "SELECT DISTINCT timestep_id FROM events WHERE session_id = 'fallback'"
    assert query("old.db", steps) == [(7,)]


def test_a_newer_database_is_refused_untouched():
    write("new.db", derived(TRACE))
    with closing(sqlite3.connect("new.db")) as connection, connection:
        connection.execute("UPDATE synth_ai_schema SET version = version + 1")
    before = Path("new.db").read_bytes()
    with pytest.raises(StoreError, match="newer synth-ai"):
        write("new.db", derived(TRACE))
    assert Path("new.db").read_bytes() == before


STEPS_ONLY = {**TRACE, "event_history": [], "markov_blanket_message_history": []}
LATER = {
    "schema_version": "3.0",
    "metadata": {"session_id": "later"},
    "event_history": [
        {
            "type": "lm_call",
            "timestamp": "2026-01-01T00:00:00Z",
            "llm_request": {"messages": CHAT[:1]},
            "llm_response": {"message": CHAT[1], "usage": {"prompt_tokens": 7}},
        },
        {"type": "unknown"},
    ],
}


@pytest.mark.parametrize(
    ("trace", "session_id", "counts", "answer", "tokens"),
    [
        (TRACE, TRACE["session_id"], (1, 3, 2), "2", [(7,)]),
        ({"session_trace": STEPS_ONLY}, TRACE["session_id"], (1, 3, 2), "2", [(7,)]),
        ({"session_id": "compact", "events_count": 3}, "compact", (0, 3, 2), "A", []),
        (LATER, "later", (0, 1, 2), "A", [(7,)]),
        (None, "fallback", (0, 0, 2), "A", []),
        ("junk", "fallback", (0, 0, 2), "A", []),
    ],
)
def test_every_shape_of_trace(store, trace, session_id, counts, answer, tokens):
    assert store(write_traces, [derived(trace)]) == [session_id]
    assert store(COUNTS) == [counts]
    assert store("SELECT content FROM messages WHERE message_type = 'assistant'") == [(answer,)]
    assert store("SELECT input_tokens FROM events WHERE event_type = 'cais'") == tokens
    assert store("SELECT total_reward FROM outcome_rewards") == [(0.5,)]


def test_a_reused_id_never_overwrites_a_session(store):
    trace = {**TRACE, "session_id": "fixed"}
    assert store(write_traces, [derived(trace, "a"), derived(trace, "b")]) == ["fixed", "b"]
    again = store(write_traces, [derived(trace, "c"), derived(trace, "b")])
    assert again[0] == "c" and again[1] not in ("fixed", "b", "c")
    own_steps = (
        "events e JOIN session_timesteps s ON s.id = timestep_id AND s.session_id = e.session_id"
    )
    assert store(f"SELECT count(*) FROM {own_steps}") == [(12,)]


def test_tool_calls_in_a_conversation(store):
    calls = [{"id": "1", "function": {"name": "add"}}]
    chat = [{"role": "assistant", "tool_calls": calls}, {"role": "tool", "content": "3"}]
    store(write_traces, [derived(None, messages=chat)])
    asked, answered = store("SELECT message_type, content FROM messages ORDER BY id")
    assert (asked[0], json.loads(asked[1])) == ("assistant", {"tool_calls": calls})
    assert answered == ("tool_result", "3")


def test_judge_scores_are_set_and_sessions_deleted(store):
    odd = {**TRACE, "session_id": 'é"1', "metadata": {"text": "\ud800\0é", "exact": 0.1 + 0.2}}
    kept, dropped = store(write_traces, [derived(odd), derived(TRACE)])
    store(set_judge_scores, {kept: {"a.b": 1 / 3, "c": None}, "missing": {}})
    store(delete_sessions, [dropped])
    [(metadata,)] = store("SELECT metadata FROM session_traces")
    scores = {"eval_seed": 1, "judge_scores": {"a.b": 1 / 3, "c": None}}
    assert json.loads(metadata) == {**odd["metadata"], **scores}
    for table in ("session_timesteps", "events", "messages", "outcome_rewards"):
        assert store(f"SELECT DISTINCT session_id FROM {table}") == [(kept,)]


@pytest.mark.parametrize("count", [1, 3, 1024, 2500])
def test_bulk_rows_keep_their_order_and_their_text(store, count):
    table, [session_id] = tables.messages, store(write_traces, [derived(None, messages=[])])
    rows = [(session_id, "user", f"\0\ud800{number}") for number in range(count)]
    store(insert_rows, table, ("session_id", "message_type", "content"), rows)
    stored = store(lambda connection: connection.execute(table.select().order_by("id")).all())
    assert [row.content for row in stored] == [row[2] for row in rows]


@pytest.mark.parametrize("count", [2, 4, 2500])
def test_a_bulk_update_changes_the_rows_it_names_and_the_last_word_counts(store, count):
    table, [session_id] = tables.messages, store(write_traces, [derived(None, messages=[])])
    columns = ("id", "session_id", "message_type", "content")
    store(insert_rows, table, columns, [(key, session_id, "user", "old") for key in range(count)])
    changes = [(key, f"\0\ud800{key}") for key in range(1, count)]
    store(update_rows, table, ("content",), [(1, "overtaken"), *changes, (count, "of no row")])
    stored = store(lambda connection: connection.execute(table.select().order_by("id")).all())
    assert [(row.id, row.content) for row in stored] == [(0, "old"), *changes]


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def replaced(value, path, junk):
    if not path:
        return junk
    copy = value.copy()
    copy[path[0]] = replaced(value[path[0]], path[1:], junk)
    return copy


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


JUNK = [
    *(None, True, -1, 2**63, 10**400, 1e308, float("nan"), float("inf")),
    *("", "\ud800\0", "x" * 5000, "0001-01-01T00:00:00+23:00", [], [None, {}], {}, {"text": {}}),
    TRACE["session_time_steps"] * 2,
]


def assert_stored_whole(store, traces):
    ids = store(write_traces, traces)
    stored = dict(store("SELECT session_id, metadata FROM session_traces"))
    assert len(set(ids)) == len(traces) and set(ids) == set(stored)
    assert all(strict_json(text)["eval_seed"] == 1 for text in stored.values())
    assert len(store("SELECT * FROM session_summary")) == len(traces)
    store("SELECT * FROM model_usage_stats")
    store(delete_sessions, ids)


@pytest.mark.parametrize("shape", [TRACE, LATER], ids=["flat", "later"])
def test_junk_in_any_one_place_is_stored(store, shape):
    traces = [replaced(shape, path, junk) for path in places(shape) for junk in JUNK]
    traces += [replaced(shape, ("metadata",), {"a": junk}) for junk in (nested(5000), 10**5000)]
    assert_stored_whole(store, [derived(trace, str(n)) for n, trace in enumerate(traces)])


keys = st.sampled_from(sorted({str(key) for path in places([TRACE, LATER]) for key in path}))
trees = st.recursive(
    st.sampled_from(JUNK),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=5),
    max_leaves=10,
)


@pytest.mark.slow
@given(st.sampled_from(list(places(TRACE))), trees, st.lists(trees, max_size=2), st.floats())
def test_no_trace_makes_the_writer_raise(store, path, tree, chat, score):
    traces = [replaced(TRACE, path, tree), tree, {"session_trace": tree}]
    assert_stored_whole(store, [derived(t, str(uuid.uuid4()), chat, score) for t in traces])


@given(st.lists(st.tuples(st.none() | st.integers(0, 9), st.none() | st.just("{}")), min_size=1))
def test_bulk_rows_keep_their_gaps_whichever_columns_are_empty(values):
    table, columns = tables.messages, ("session_id", "message_time", "metadata")
    with create_engine("sqlite://").begin() as connection:
        table.create(connection)
        rows = [("s", *each, "user", "") for each in values]
        insert_rows(connection, table, (*columns, "message_type", "content"), rows)
        stored = select(*table.c[columns[1:]]).order_by("id")
        assert connection.execute(stored).all() == values
        update_rows(connection, table, ("metadata",), [(1, None)])
        assert connection.execute(stored).all() == [(values[0][0], None), *values[1:]]


@given(st.datetimes(datetime(1971, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC)))
def test_a_moment_is_stored_alike_however_it_is_written(moment):
    elsewhere = moment.astimezone(timezone(timedelta(hours=-5)))
    for written in (moment.isoformat(), elsewhere.isoformat(), moment.isoformat(" ")):
        assert timestamp(written) == moment.isoformat()
    assert timestamp(f"2026-02-30T{moment:%H:%M:%S.%f}+00:00") is None
    in_a_reply = datetime.fromisoformat(_iso(moment.timestamp()))
    assert abs(in_a_reply - moment) <= timedelta(microseconds=1)
