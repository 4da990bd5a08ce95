"""A dropped connection loses nothing, repeats nothing, and never lets two processes share a run."""

import asyncio
import random
import time
from pathlib import Path

import pytest
from sqlalchemy import text

from synth_ai import evaluate
from synth_ai.errors import Busy, StoreError
from synth_ai.store.backends import postgres
from synth_ai.store.database import open_database
from synth_ai.tracing_v3 import EnvironmentEvent, SessionTracer, TimeRecord
from tests.app_server import AppServer, costing, never
from tests.databases import scored, sql
from tests.postgres.proxy import AFTER, BEFORE, SILENTLY, Countdown, Proxy, on_commits
from tests.support import cli_json, run_cli, started, wait_until

EACH_WAY = pytest.mark.parametrize("how", [BEFORE, AFTER, SILENTLY])


def counts(url, *tables):
    return [sql(url, f"SELECT count(*) FROM {table}")[0][0] for table in tables]


def add_row(connection, number):
    connection.execute(text("INSERT INTO t VALUES (:n)"), {"n": number})
    return number


@EACH_WAY
def test_a_write_takes_effect_once_wherever_it_is_cut(postgres_db, how):
    sql(postgres_db, "CREATE TABLE t (n integer)")
    cut = Countdown(how)

    async def main(proxy):
        async with open_database(proxy.url) as database, database.exclusive("work"):
            for place in range(1, 12):
                cut.left = place
                assert await database.write(add_row, place) == place
                cut.left = 0
                assert await database.is_held("work")

    with Proxy(postgres_db, cut) as proxy:
        asyncio.run(main(proxy))
    assert proxy.drops >= 4  # BEGIN, the write's number, the row and COMMIT.
    assert sql(postgres_db, "SELECT n FROM t ORDER BY n") == [(n,) for n in range(1, 12)]
    assert counts(postgres_db, "synth_ai_writers", "synth_ai_locks") == [0, 0]


def each_write_once(how):
    """Drops the first try at committing each numbered write."""
    commits, is_write = on_commits(how), False

    def fault(message):
        nonlocal is_write
        is_write = is_write or any(word in message for word in (b"INSERT", b"UPDATE", b"CREATE"))
        if b"COMMIT;" in message and is_write:
            is_write = False
            return commits(message)
        return None

    return fault


@pytest.mark.parametrize("fault", [BEFORE, AFTER, "anywhere"])
def test_a_run_extended_and_judged_anew_through_many_drops(postgres_db, fault):
    chance = random.Random(0)

    def anywhere(_):
        return chance.choice([BEFORE, AFTER, SILENTLY]) if chance.random() < 0.006 else None

    with (
        Proxy(postgres_db, anywhere if fault == "anywhere" else each_write_once(fault)) as proxy,
        AppServer(lambda seed, _: costing(seed % 2, 3, 1)) as app,
    ):
        Path("judges.py").write_text("def judge(payload, weight): return weight")
        Path("eval.toml").write_text('[eval.judge.j]\npath = "judges.py"\nweight = 1')
        store = ("--trace-db", proxy.url)
        cli_json("eval", *app.flags, *store, "--seeds", "0-19", "--budget-tokens", 161)
        cli_json("resume", *store, "--seeds", "0-39")
        Path("eval.toml").write_text('[eval.judge.j]\npath = "judges.py"\nweight = 2')
        arm = cli_json("rescore", *store, "--config", "eval.toml")["arms"][0]
    assert proxy.drops >= 3
    assert app.tries == dict.fromkeys(range(40), 1)
    assert (arm["official"]["mean"], arm["usage"]["input_tokens"]) == (0.5, 120)
    assert {name: (j["n"], j["mean"]) for name, j in arm["judges"].items()} == {
        "j": (40, 2),
        "j@1": (40, 1),
    }
    tables = ("run_slots", "run_attempts", "run_replies", "session_traces", "outcome_rewards")
    assert counts(postgres_db, *tables) == [40] * 5
    assert sql(postgres_db, "SELECT sittings FROM runs") == [(3,)]


@pytest.mark.parametrize("how", [BEFORE, AFTER])
def test_a_tracer_through_drops(postgres_db, how):
    async def play(url):
        tracer = SessionTracer(db_url=url)
        await tracer.start_session("s", {"text": "\0\ud800"})
        async with tracer.timestep("turn"):
            message = await tracer.record_message("a\0b\ud800", "user")
            event = await tracer.record_event(EnvironmentEvent("e", TimeRecord(2), reward=0.5))
        await tracer.record_outcome_reward(total_reward=1, achievements_count=0, total_steps=1)
        await tracer.end_session()
        stored = await tracer.db.get_session_trace("s")
        await tracer.close()
        return message, event, stored

    with Proxy(postgres_db, each_write_once(how)) as proxy:
        message, event, stored = asyncio.run(play(proxy.url))
    assert proxy.drops >= 3
    assert stored["metadata"] == {"text": "\0\ud800"}
    assert [stored[f"num_{what}"] for what in ("timesteps", "events", "messages")] == [1, 1, 1]
    [(step,)] = sql(postgres_db, "SELECT id FROM session_timesteps")
    assert sql(postgres_db, "SELECT id, timestep_id FROM messages") == [(message, step)]
    assert sql(postgres_db, "SELECT id, timestep_id FROM events") == [(event, step)]
    assert counts(postgres_db, "event_rewards", "outcome_rewards") == [1, 1]


def test_a_holder_that_comes_back_in_time_keeps_its_lock(postgres_db):
    async def main(proxy):
        async with (
            open_database(proxy.url) as first,
            open_database(postgres_db) as second,
            first.exclusive("work"),
        ):
            proxy.go_down()
            while await second.is_held("work"):
                await asyncio.sleep(0.01)
            asyncio.get_running_loop().call_later(0.3, setattr, proxy, "is_down", False)
            with pytest.raises(Busy):
                async with second.exclusive("work"):
                    pass

    with Proxy(postgres_db) as proxy:
        asyncio.run(main(proxy))


def test_a_run_that_was_taken_over_and_finished_meanwhile_is_left_alone(postgres_db):
    async def answer(seed, tries):
        while (seed, tries) == (2, 1) and not Path("go").exists():
            await asyncio.sleep(0.02)
        return tries

    with (
        Proxy(postgres_db) as proxy,
        AppServer(answer) as app,
        started("eval", *app.flags, "--trace-db", proxy.url) as first,
    ):
        wait_until(lambda: scored(postgres_db) == 2 and app.tries[2])
        assert "Another process" in run_cli("resume", "--trace-db", postgres_db, expect=1).stderr
        proxy.go_down()
        finished = cli_json("resume", "--trace-db", postgres_db)
        Path("go").touch()
        proxy.is_down = False
        _, log = first.communicate(timeout=60)
    assert first.returncode == 1 and "Another process took over run" in log, log
    assert cli_json("show", "--trace-db", postgres_db) == finished
    assert counts(postgres_db, "run_attempts") == [5]


def test_an_outage_that_lasts_ends_the_run_once_and_resumably(postgres_db, monkeypatch):
    monkeypatch.setattr(postgres, "RECONNECT_SECONDS", 1)

    async def answer(seed, tries):
        if (seed, tries) == (3, 1):
            while scored(postgres_db) < 3:
                time.sleep(0.02)
            proxy.go_down()
            await never()
        return 1

    with Proxy(postgres_db) as proxy, AppServer(answer) as app:
        with pytest.raises(StoreError, match="Cannot reach postgresql://"):
            evaluate(url=app.origin, model="m", trace_db=proxy.url)
        assert cli_json("resume", "--trace-db", postgres_db)["arms"][0]["scored"] == 5
    assert app.tries == {0: 1, 1: 1, 2: 1, 3: 2, 4: 1}


@EACH_WAY
def test_a_lock_is_given_up_wherever_its_release_is_cut(postgres_db, how):
    cut = Countdown(how)

    async def main(proxy):
        for place in range(1, 8):
            async with open_database(proxy.url) as database:
                async with database.exclusive("work"):
                    cut.left = place
                cut.left = 0
            async with open_database(postgres_db) as other, other.exclusive("work"):
                pass

    with Proxy(postgres_db, cut) as proxy:
        asyncio.run(main(proxy))
    assert proxy.drops >= 4  # BEGIN, the holder's row, the lock and COMMIT.
