"""Every call is stored as it ends, and a resume goes on from there."""

import asyncio
import gc
import os
import random
import sqlite3
import threading
import time
import weakref
from contextlib import closing
from pathlib import Path

import pytest

from synth_ai import evaluate, task_app
from synth_ai.engine.desk import RunDesk
from synth_ai.inference.errors import ModelError
from tests.app_server import AppServer, never
from tests.calls.episodes import Counting, settings, write_app
from tests.databases import sql
from tests.model_server import DONE, DROP, ModelServer, delta, refusal, says, stream, usage
from tests.support import cli_json, exported, query, run_cli, started, wait_until

VERDICT = says('{"reason": "fine", "score": 1}', tokens=(95, 5))


@pytest.mark.slow
def test_a_mended_app_is_graded_on_the_answers_that_it_crashed_on(trace_db):
    write_app("1 / 0")
    with ModelServer(model := Counting()) as server:
        [arm] = evaluate("talk.py", **settings(server, 3, trace_db=trace_db)).arms
        assert (arm.failed, arm.calls.made, arm.usage_reported.input_tokens) == (5, 15, 150)
        write_app("int(reply.text)")
        summary = evaluate(resume="latest", trace_db=trace_db)
    [arm] = summary.arms
    assert (model.billed, arm.calls.replayed, arm.usage.input_tokens) == (15, 15, 150)
    rollouts = exported("--trace-db", trace_db)
    assert [(each["official_score"], each["input_tokens"]) for each in rollouts] == [
        (3 * n, 30) for n in range(1, 6)
    ]
    assert (arm.scored_after_error, arm.official.mean_first_try) == (0, None)
    assert "15 made, 15 replayed, which saved 165 tokens" in str(summary)


def kill_again_and_again(kills, turns, seeds, concurrency, trace_db, flags=()):
    """Each answer follows from its request, so that a clean run's results are known."""
    write_app("sum(len(each['content']) for each in messages)")
    dice, store = random.Random(turns), ["--trace-db", trace_db]

    def answer(request):
        return says("x" * (len(request.body["messages"]) % 7 + 1), tokens=(10, 1))

    def stored():
        return sql(trace_db, "SELECT count(*) FROM run_calls WHERE status = 'made'")[0][0]

    with ModelServer(answer) as server:
        command = ["eval", "--model=m", "--inference-url", server.url, f"--seeds=0-{seeds - 1}"]
        command += ["--concurrency", concurrency, "--set", f"env_config.turns={turns}", *flags]
        clean = cli_json(*command, "--trace-db", "clean.db")
        server.requests.clear()
        repeated = 0
        for _ in range(kills):
            goal = len(server.requests) + dice.randint(1, 3 * seeds * turns // (2 * kills) // 2)
            with started(*command, *store):
                wait_until(lambda goal=goal: len(server.requests) >= goal, "the moment", 120)
            wait_until(lambda: not server.open_connections)
            before, repeated = repeated, len(server.requests) - stored()
            assert repeated - before <= 2 * concurrency
            command = ["resume"]
        assert "A kill or a crash" not in str(clean["notes"])
        summary = cli_json("resume", *store)
    [arm] = summary["arms"]
    assert "A kill or a crash" in str(summary["notes"])
    assert arm["calls"]["made"] == seeds * turns == len(server.requests) - repeated
    assert (arm["usage"], arm["official"]) == tuple(
        clean["arms"][0][k] for k in ("usage", "official")
    )
    results = (
        [(each["official_score"], each["completion"]) for each in exported("--trace-db", place)]
        for place in (trace_db, "clean.db")
    )
    assert next(results) == next(results)


@pytest.mark.slow
def test_kills_cost_only_the_calls_in_flight(trace_db):
    kill_again_and_again(3, 40, 8, 4, trace_db)


@pytest.mark.slow
def test_fifty_kills_of_episodes_of_200_turns(trace_db):
    kill_again_and_again(50, 200, 8, 4, trace_db)


@pytest.mark.slow
def test_ten_times_the_turns_take_at_most_twelve_times_the_room():
    write_app()
    sizes = []
    with ModelServer(Counting()) as server:
        for turns in (0, 20, 200):
            evaluate("talk.py", **settings(server, turns, trace_db=f"{turns}.db", concurrency=5))
            query(f"VACUUM INTO '{turns}.copy'", f"{turns}.db")
            sizes.append(os.path.getsize(f"{turns}.copy"))
    empty, short, long = sizes
    assert long - empty <= 12 * (short - empty)


@pytest.mark.slow
def test_a_replayed_call_takes_its_first_time_toward_the_latency_and_the_timeout():
    write_app()
    with ModelServer(says("a", first=0.4), says("b", first=0.4), never, "c") as server:
        [arm] = evaluate("talk.py", **settings(server, 3, seeds=0, timeout=2)).arms
        assert (arm.failures[0].kind, arm.calls.made, arm.calls.failed) == ("timeout", 2, 1)
        assert evaluate(resume="latest", timeout=0.7).arms[0].failures[0].kind == "timeout"
        assert len(server.requests) == 3
        [arm] = evaluate(resume="latest", timeout=60).arms
    assert (arm.scored, len(server.requests)) == (1, 4)
    assert arm.latency_s.mean >= 0.8


@pytest.mark.slow
def test_calls_that_were_in_flight_together_count_their_time_once():
    @task_app("fan", tasks=[0])
    async def fan(task, policy, episode):
        replies = await asyncio.gather(*(policy.chat("Same") for _ in range(20)))
        return len({reply.text for reply in replies})

    with ModelServer(Counting(first=0.3)) as server:
        evaluate(fan, **settings(server))
        [arm] = evaluate(fan, **settings(server, replay="latest", timeout=3)).arms
    assert (arm.official.mean, arm.calls.made, len(server.requests)) == (20, 0, 20)


def test_prompts_that_differ_from_try_to_try_are_pointed_out(caplog):
    edits = {
        "task {task}": "at {time.time_ns()} task {task}",
        "from synth": "import time\nfrom synth",
    }
    write_app("1 / 0", edits=edits)
    with ModelServer(Counting()) as server:
        evaluate("talk.py", **settings(server, 2, seeds=0))
        write_app("1", edits=edits)
        summary = evaluate(resume="latest")
    assert (summary.arms[0].calls.replayed, summary.arms[0].scored_after_error) == (0, 1)
    assert "could not be replayed" in str(summary)
    assert "`messages[0].content`" in caplog.text


def test_a_call_that_failed_is_asked_again_and_the_earlier_ones_are_not():
    write_app()
    with ModelServer("a", refusal(400), "b") as server:
        assert evaluate("talk.py", **settings(server, 2, seeds=0)).arms[0].failed == 1
        [arm] = evaluate(resume="latest").arms
    assert (arm.scored, len(server.requests), vars(arm.calls)["failed"]) == (1, 3, 1)


@pytest.mark.slow
def test_a_judges_calls_are_stored_and_an_unreadable_answer_is_not_replayed(trace_db):
    write_app()
    with ModelServer(Counting()) as server, ModelServer("Hm", VERDICT) as grader:
        judge = {"name": "j", "builtin": "llm", "prompt": "Good?", "inference_url": grader.url}
        evaluate("talk.py", **settings(server, seeds="0-1", judges=[judge], trace_db=trace_db))
        [arm] = cli_json("rescore", "--trace-db", trace_db)["arms"]
        assert (arm["judges"]["j"]["n"], arm["judges"]["j"]["usage"]["input_tokens"]) == (2, 200)
        [arm] = cli_json("rescore", "--force", "--trace-db", trace_db)["arms"]
    assert [each["usage"]["input_tokens"] for each in arm["judges"].values()] == [190, 200]
    assert (arm["calls"]["made"], arm["usage"]["input_tokens"], len(grader.requests)) == (7, 20, 5)


def test_a_key_in_a_call_is_not_stored(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", key := "Zq81xKw0Ty62LmPa93Vb")
    write_app(edits={"task {task}": f"{key} task {{task}}"})
    with ModelServer(f"It is {key}", refusal(400, key)) as server:
        evaluate("talk.py", **settings(server, 2, seeds=0))
    assert len(query("SELECT * FROM run_calls")) == 2
    assert not any(key.encode() in file.read_bytes() for file in Path("traces/v3").glob("*.db*"))


@pytest.mark.slow
def test_a_benchs_warm_up_is_in_its_totals_and_it_never_replays():
    Path("rows.jsonl").write_text('{"prompt": "1+1", "answer": 2}\n')
    with ModelServer(Counting()) as server:
        flags = ["--dataset", "rows.jsonl", "--model=m", "--inference-url", server.url, "--runs=1"]
        [arm] = cli_json("bench", *flags, "--warmup", 3)["arms"]
        assert "`replay`" in run_cli("bench", *flags, "--set", "replay=latest", expect=1).stderr
    assert (arm["calls"]["made"], arm["usage"]["input_tokens"]) == (4, 40)
    assert arm["usage"]["roles"]["warm-up"]["input_tokens"] == 30


@pytest.mark.slow
def test_an_attempt_that_has_ended_can_spend_no_more():
    refusals = []

    @task_app("stubborn", tasks=[0, 1])
    async def stubborn(task, policy):
        while task == 0 and len(refusals) < 20:
            try:
                await policy.chat(str(time.time()))
            except BaseException as error:
                refusals.append(error)
        while len(refusals) < 20:
            await asyncio.sleep(0.01)
        return 1

    with ModelServer(never) as server:
        evaluate(stubborn, **settings(server, timeout=1))
    assert (len(server.requests), len(refusals)) == (1, 20)
    assert "has ended" in str(refusals[-1])


def test_a_finished_episode_is_freed_without_the_collector():
    policies, alive = weakref.WeakSet(), []

    @task_app("short", tasks=list(range(30)))
    async def short(task, policy):
        policies.add(policy)
        alive.append(len(policies))
        return 1

    gc.disable()
    try:
        evaluate(short, seeds="all")
    finally:
        gc.enable()
    assert max(alive) <= 3


def test_a_finished_request_to_a_url_is_freed_without_the_collector():
    def desks():
        return sum(type(each) is RunDesk for each in gc.get_objects())

    gc.collect()
    before = desks()
    gc.disable()
    try:
        with AppServer() as server:
            evaluate(url=server.origin, model="m", seeds="0-29")
        assert desks() - before <= 3
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("first_try", "is_uncounted"),
    [
        (stream(delta(content="Par"), DROP), True),
        (stream(delta(role="assistant"), DROP), True),
        (stream(DROP), True),
        (stream(), True),
        (refusal(503), False),
        (stream(b'{"choices": [{"mess', DROP), True),
        (stream(delta("error", content="Par"), usage(10, 1), DONE), False),
    ],
)
def test_a_reply_that_broke_off_makes_the_totals_lower_bounds(first_try, is_uncounted):
    @task_app("short", tasks=[0])
    async def short(task, policy):
        return (await policy.chat("Capital?")).text == "Paris"

    with ModelServer(first_try, "Paris") as server:
        summary = evaluate(short, **settings(server, prices={"m": {"input": 1, "output": 1}}))
    assert (summary.arms[0].official.mean, len(server.requests)) == (1, 2)
    assert any("lower bounds" in note for note in summary.notes) == is_uncounted
    assert summary.arms[0].cost.is_whole != is_uncounted


def test_a_refusal_in_mid_stream_is_replayed_in_the_words_that_the_app_saw():
    said = []

    @task_app("caught", tasks=[0])
    async def caught(task, policy):
        with pytest.raises(ModelError) as raised:
            await policy.chat("Capital?")
        said.append(str(raised.value))
        return 0

    with ModelServer(
        stream(delta(content="P"), {"error": {"code": 400, "message": "No"}})
    ) as server:
        run = evaluate(caught, **settings(server))
        evaluate(caught, **settings(server), replay=run.run_id, replay_only=True)
    assert (said[1], len(server.requests)) == (said[0], 1)


@pytest.mark.slow
@pytest.mark.parametrize("whose", ["a timeout", "a judge"])
def test_a_lost_call_still_counts_once_a_resume_has_made_up_for_it(whose):
    write_app()
    broken = stream(delta(content="{"), DROP)
    script = [stream(never), "1"] if whose == "a timeout" else ["1", broken]
    judge = {"builtin": "llm", "model": "m", "prompt": "Good?"}
    with ModelServer(*script, VERDICT) as server:
        chosen = settings(server, seeds=0, prices={"m": {"input": 1, "output": 1}}, timeout=2)
        evaluate("talk.py", judge=judge | {"inference_url": server.url}, **chosen)
        summary = cli_json("resume")
    [arm] = summary["arms"]
    assert (arm["scored"], arm["calls"]["failed"], arm["cost"]["is_whole"]) == (1, 1, False)
    assert sum(note.startswith("1 call ended before") for note in summary["notes"]) == 1


@pytest.mark.slow
def test_a_judges_call_counts_toward_what_a_crash_may_lose():
    is_locked, unsaved = threading.Event(), []

    @task_app("two", tasks=[0, 1])
    def two(task, policy):
        if task:
            is_locked.wait(60)
        return all(policy.chat_sync(f"{task} {turn}") for turn in range(4))

    async def judge(_):
        if not is_locked.is_set():
            with closing(sqlite3.connect("traces/v3/synth_ai.db")) as store:
                store.execute("BEGIN IMMEDIATE")
                is_locked.set()
                await asyncio.to_thread(wait_until, lambda: len(server.requests) > 4)
                await asyncio.sleep(0.5)
                [(saved,)] = store.execute("SELECT count(*) FROM run_calls")
                unsaved.append(len(server.requests) + len(grader.requests) - saved)
        return VERDICT

    with ModelServer() as server, ModelServer(judge) as grader:
        options = {"prompt": "Is it right?", "inference_url": grader.url, "model": "j"}
        judges = [{"name": "right", "builtin": "llm", **options}]
        evaluate(two, **settings(server, concurrency=1, judges=judges))
    assert unsaved == [2]
