"""What the store promises, on SQLite and on PostgreSQL alike."""

import asyncio
import contextlib
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import func, select, text

from synth_ai import evaluate
from synth_ai.errors import Busy, StoreError
from synth_ai.store import migrations, tables
from synth_ai.store.batches import Attempt, Batch, Score, save_batch
from synth_ai.store.database import Database, open_database
from synth_ai.store.record import Run, RunArm
from synth_ai.store.runs import PlannedSlot, Task, create_run, delete_run, find_run, list_runs
from synth_ai.store.slots import slots_at
from tests.app_server import AppServer, scored
from tests.databases import change, sql
from tests.model_server import document

awkward = st.text(st.sampled_from('\0\ud800\ufdd0\\"%_ aé😀\r\n'), min_size=1, max_size=6)


@pytest.fixture
def store(trace_db):
    database = Database(trace_db)
    with asyncio.Runner() as runner:
        runner.run(database.open())
        yield database, runner.run
        runner.run(database.close())


def new_run(name):
    return Run("eval", name, name, [RunArm(name)], {name: name})


@pytest.mark.slow
@given(awkward)
def test_any_text_comes_back_as_it_went_in(store, word):
    database, wait = store
    run = new_run(word)
    task, slot = Task(-(2**62), word, word, {word: word}, None), PlannedSlot(word, -(2**62), 0)
    wait(database.write(create_run, run, [task], iter([slot])))
    attempt = Attempt(
        0, 1, word, 1, 0, 0, 2**40, 0, 0, word, word, word, "failed", 0, 0, word, word
    )
    score = Score(0, word, False, 0.1, word, word)
    wait(database.write(save_batch, run.id, Batch(attempts=[attempt], scores=[score])))
    [stored] = wait(database.read(slots_at, run.id, [0]))
    texts = (stored.arm, stored.task_id, stored.error, stored.task_key, stored.reply)
    assert (texts, stored.task, stored.scores) == ((word,) * 5, {word: word}, [score])
    assert wait(find_run(database, word)).settings == {word: word}
    wait(database.write(delete_run, run.id))
    assert wait(list_runs(database, 2**31 + 1)) == []


def count_runs(connection):
    return connection.scalar(select(func.count()).select_from(tables.runs))


def test_a_write_that_raises_leaves_nothing(store):
    def half(connection):
        create_run(connection, new_run("a"), [], [])
        raise FileNotFoundError

    database, wait = store
    with pytest.raises(FileNotFoundError):
        wait(database.write(half))
    with pytest.raises(StoreError, match="absent"):
        wait(database.write(lambda connection: connection.execute(text("SELECT * FROM absent"))))
    assert wait(database.write(count_runs)) == 0


def test_a_read_sees_one_moment(store, trace_db):
    async def add():
        async with open_database(trace_db) as other:
            await other.write(create_run, new_run("a"), [], [])

    def twice(connection):
        before = count_runs(connection)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, add()).result()
        return before, count_runs(connection)

    database, wait = store
    assert wait(database.read(twice)) == (0, 0)
    assert wait(database.read(count_runs)) == 1


def test_a_lock_has_one_holder(trace_db):
    async def main():
        async with open_database(trace_db) as first, open_database(trace_db) as second:
            async with first.exclusive("a"), second.exclusive("b"):
                for database in (first, second):
                    assert await database.is_held("a")
                    with pytest.raises(Busy):
                        await contextlib.AsyncExitStack().enter_async_context(
                            database.exclusive("a")
                        )
            assert not await first.is_held("a")
            async with second.exclusive("a"):
                pass

    asyncio.run(main())


def test_a_migration_is_applied_once_or_not_at_all(trace_db, monkeypatch):
    async def open_together():
        async def version():
            async with open_database(trace_db) as database:
                return await database.read(migrations.stored_version)

        return await asyncio.gather(*(version() for _ in range(4)), return_exceptions=True)

    def step(sql):
        return lambda connection: connection.execute(text(sql))

    steps, added = list(migrations.STEPS), step("ALTER TABLE runs ADD COLUMN extra_2 integer")
    assert asyncio.run(open_together()) == [len(steps)] * 4
    monkeypatch.setattr(migrations, "STEPS", [*steps, added, step("SELECT * FROM absent")])
    assert all("absent" in str(error) for error in asyncio.run(open_together()))
    monkeypatch.setattr(migrations, "STEPS", [*steps, added])
    assert asyncio.run(open_together()) == [len(steps) + 1] * 4
    monkeypatch.setattr(migrations, "STEPS", steps)
    assert all("newer synth-ai" in str(error) for error in asyncio.run(open_together()))


def test_a_store_of_the_first_schema_gains_what_the_later_ones_added(trace_db):
    async def version():
        async with open_database(trace_db) as database:
            return database.version

    def answer(seed, _):
        calls = [{"finish_reason": ["stop", "length", None][seed], "cached_tokens": seed}] * 2
        usage = {"input_tokens": 10, "output_tokens": 1}
        reply = scored(1, pipeline_metadata={"calls": calls, "usage": usage})
        return document(json.dumps(reply, separators=(",", ":")).encode())

    with AppServer(answer) as server:
        evaluate(url=server.origin, model="m", seeds="0-2", trace_db=trace_db)
    for statement in (
        "DROP TABLE run_kept_figures",
        "DROP TABLE run_calls",
        "DROP TABLE run_draws",
        "DROP TABLE run_images",
        "DROP TABLE run_image_uses",
        "DROP TABLE run_suites",
        "DROP TABLE run_labels",
        "ALTER TABLE run_scores DROP COLUMN details",
        "ALTER TABLE run_attempts DROP COLUMN log",
        "ALTER TABLE run_slots DROP COLUMN remarks",
        "ALTER TABLE run_slots DROP COLUMN cached_tokens",
        "ALTER TABLE run_attempts DROP COLUMN cached_tokens",
        "UPDATE synth_ai_schema SET version = 1",
    ):
        change(trace_db, statement)
    assert asyncio.run(version()) == migrations.current_version()
    assert sql(trace_db, "SELECT run_id, stamp, body FROM run_kept_figures") == []
    assert sql(trace_db, "SELECT remarks, cached_tokens FROM run_slots ORDER BY seed") == [
        (None, None),
        ('{"cut_short":2}', 2),
        ('{"without_finish_reason":2}', 4),
    ]


def test_extreme_numbers_and_names_from_an_app(trace_db):
    long = "".join(hashlib.sha256(bytes([n])).hexdigest() for n in range(200))
    scores = [1e200, -1e200, 5e-324, 3.0]

    def answer(seed, _):
        details = {"metrics": {"b": scores[seed], "B": 1, "a\0": 2, long: 3}}
        metrics = {"mean_return": scores[seed], "outcome_score": scores[seed], "details": details}
        usage = {"input_tokens": 10**12, "output_tokens": 1, "cost_usd": 10.0 ** (50 * seed + 50)}
        return scored(0, metrics=metrics, usage=usage)

    with AppServer(answer, size=4) as app:
        summary = evaluate(url=app.origin, model="m", trace_db=trace_db)
    arm = summary.to_dict()["arms"][0]
    assert (arm["scored"], arm["usage"]["input_tokens"]) == (4, 4 * 10**12)
    assert [name[:2] for name in arm["metrics"]] == [long[:2], "B", "b", "a\0"]
