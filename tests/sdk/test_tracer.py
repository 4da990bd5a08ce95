"""SessionTracer, in memory and on a real database."""

import asyncio
import dataclasses
import json
import os
import sqlite3

import pytest

from synth_ai.errors import StoreError
from synth_ai.store.database import open_database
from synth_ai.store.traces.derived import DerivedTrace, write_traces
from synth_ai.task import to_jsonable
from synth_ai.tracing_v3 import EnvironmentEvent, LMCAISEvent, SessionTracer, TimeRecord


def query(sql, path="t.db"):
    return sqlite3.connect(path).execute(sql).fetchall()


async def play(tracer, session_id="s"):
    await tracer.start_session(session_id, {"env_name": "game"})
    async with tracer.timestep("turn", turn_number=7):
        return [
            await tracer.record_message("look", "user"),
            await tracer.record_message({"move": 1}, "Action"),
            await tracer.record_event(
                LMCAISEvent("p", TimeRecord(1), model_name="m", cost_usd=0.29)
            ),
            await tracer.record_event(EnvironmentEvent("e", TimeRecord(2), reward=0.5)),
        ]


def test_in_memory_it_writes_nothing_and_copies_like_asdict():
    async def run():
        tracer = SessionTracer(auto_save=False)
        assert await play(tracer) == [None] * 4
        return await tracer.end_session()

    trace = asyncio.run(run())
    copy = trace.to_dict()
    assert copy == dataclasses.asdict(trace) and os.listdir() == []
    copy["event_history"][0]["metadata"].clear()
    assert trace.event_history[0].metadata["step_id"] == "turn"


def test_each_item_is_stored_as_it_is_recorded():
    async def run():
        tracer = SessionTracer(db_url="sqlite+aiosqlite:///t.db")
        assert await play(tracer) == [1, 2, 1, 2]
        assert query("SELECT message_type, content, timestep_id FROM messages") == [
            ("user", "look", 1),
            ("assistant", '{"move":1}', 1),
        ]
        assert await tracer.record_event_reward(event_id=1, reward_value=2, key="k") == 2
        await tracer.record_outcome_reward(total_reward=0.5, achievements_count=1, total_steps=1)
        tracer.current_session.metadata["won"] = True
        await tracer.end_session()
        stored = await tracer.db.get_session_trace("s")
        assert await tracer.db.get_session_trace("other") is None
        await tracer.close()
        return stored

    stored = asyncio.run(run())
    assert [stored[f"num_{kind}"] for kind in ("timesteps", "events", "messages")] == [1, 2, 2]
    assert stored["metadata"] == {"env_name": "game", "won": True}
    assert stored["timesteps"][0]["completed_at"] >= stored["created_at"]
    assert query("SELECT event_type, cost_usd FROM events") == [("cais", 29), ("environment", None)]
    assert query("SELECT event_id, turn_number, reward_value, source FROM event_rewards") == [
        (2, 7, 0.5, "environment"),
        (1, None, 2.0, None),
    ]
    assert query("SELECT num_events, num_messages FROM session_timesteps") == [(2, 2)]


def test_a_reward_call_writes_what_was_held_in_memory():
    async def run():
        tracer = SessionTracer(auto_save=False)
        await play(tracer)
        await tracer.record_outcome_reward(total_reward=1, achievements_count=0, total_steps=1)
        await tracer.close()

    asyncio.run(run())
    counts = "SELECT num_events, total_reward FROM session_traces, outcome_rewards"
    assert query(counts, "traces/task_app_traces.db") == [(2, 1)]


@pytest.mark.slow
def test_many_tracers_share_a_file_and_one_may_be_cancelled():
    async def rollout(number):
        tracer = SessionTracer(db_url="t.db")
        try:
            await play(tracer, f"s{number}")
            await asyncio.gather(*(tracer.record_message(str(n), "user") for n in range(3)))
            await tracer.end_session()
        finally:
            await tracer.close()

    async def run():
        tasks = [asyncio.create_task(rollout(number)) for number in range(20)]
        await asyncio.sleep(0)
        tasks[0].cancel()
        await asyncio.gather(*tasks[1:])

    asyncio.run(run())
    assert query("SELECT count(*) FROM session_traces WHERE num_messages = 5") == [(19,)]
    assert query("SELECT count(*) FROM messages") == [(95,)]


def test_an_eval_adds_only_its_metadata_to_the_apps_own_session():
    async def run():
        tracer = SessionTracer(db_url="t.db")
        await play(tracer)
        await tracer.record_outcome_reward(total_reward=3, achievements_count=3, total_steps=1)
        wire = to_jsonable(tracer.current_session)
        async with open_database("t.db") as database:
            derived = DerivedTrace(wire, "fallback", {"eval_seed": 4}, [], 1.0, 1)
            assert await database.write(write_traces, [derived]) == ["s"]
        tracer.current_session.metadata["late"] = True
        await tracer.end_session()
        await tracer.close()

    asyncio.run(run())
    [(metadata, events)] = query("SELECT metadata, num_events FROM session_traces")
    assert (json.loads(metadata), events) == ({"env_name": "game", "eval_seed": 4}, 2)
    assert query("SELECT count(*) FROM events") == [(2,)]
    assert query("SELECT total_reward FROM outcome_rewards") == [(3,)]


def test_misuse_is_refused(tmp_path):
    async def run():
        tracer = SessionTracer(auto_save=False)
        with pytest.raises(RuntimeError, match="No session"):
            await tracer.record_message("hello", "user")
        async with tracer.session() as session_id:
            assert len(session_id.removeprefix("session_")) == 12
            with pytest.raises(RuntimeError, match="already open"):
                await tracer.start_session()
        assert tracer.current_session is None
        with pytest.raises(StoreError, match="not a SQLite database"):
            await SessionTracer(db_url="notes.txt").initialize()

    (tmp_path / "notes.txt").write_text("These are notes. " * 100)
    asyncio.run(run())
