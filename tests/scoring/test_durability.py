"""Restarts, kill -9 and many submissions at once, against the real command."""

import asyncio
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from synth_ai.errors import StoreError
from synth_ai.store.database import Database, open_database
from synth_ai.store.scoring import records as store
from tests.scoring.driving import evaluators_waiting, in_a_process, in_background, log_rows
from tests.support import wait_until

RUNS = [f"run-{number}" for number in range(20)]


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] in ("", "Z")


@pytest.mark.slow
def test_kill_9_keeps_runs_tokens_bests_and_clocks_and_charges_no_downtime(trace_db, meanwhile):
    with in_a_process(trace_db) as service:
        for token in ("running", "paused", "evaluating"):
            service.register(batch_name=token, eval_token=token, out_dir=token, timeout=600)
            service.operate("start_timer", batch_name=token)
        service.submit(3, token="running")
        service.submit("1/0", 500, token="running")
        order = "Path('used').write_text(str(OUTPUT)); wait_for_gate()"
        lost = meanwhile(service.submit, order, token="evaluating")
        (evaluator,) = evaluators_waiting()
        wait_until(lambda: service.time(token="running")["elapsed_seconds"] >= 0.5)
        pause = service.operate("pause_timer", batch_name="paused")
        before = {token: service.time(token=token) for token in ("paused", "evaluating")}
        best = service.best(token="running")
        running = service.time(token="running")
        service.process.kill()
        service.process.wait()
        down_at = time.monotonic()
        assert isinstance(lost.exception(), httpx.TransportError)
    wait_until(lambda: has_ended(evaluator), "the evaluator to end with its service")
    wait_until(lambda: not Path(Path("used").read_text()).exists(), "its folder to be removed")
    time.sleep(1)

    downtime = time.monotonic() - down_at
    with in_background(trace_db) as service:
        after = service.time(token="running")
        assert after["elapsed_seconds"] >= 0.5
        assert after["total_paused_seconds"] >= running["total_paused_seconds"] + downtime - 0.1
        assert (after["consecutive_failures"], service.best(token="running")) == (1, best)
        assert service.submit(2, token="running")["attempt"] == 3
        assert [row["attempt"] for row in log_rows("running")] == [1, 2, 3]

        again = service.operate("pause_timer", batch_name="paused")
        assert again == {**pause, "status": "already_paused"}
        assert (
            service.time(token="paused")["elapsed_seconds"] == before["paused"]["elapsed_seconds"]
        )

        stopped_at = before["evaluating"]["elapsed_seconds"]
        wait_until(lambda: service.time(token="evaluating")["elapsed_seconds"] > stopped_at)
        assert service.submit(2, token="evaluating")["attempt"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_a_signal_ends_evaluations_at_no_cost(trace_db, meanwhile, number, code):
    with in_a_process(trace_db) as service:
        service.register()
        reply = meanwhile(service.submit, "wait_for_gate()", 503)
        (evaluator,) = evaluators_waiting()
        service.process.send_signal(number)
        assert "no attempt was used" in reply.result()["error"]
        assert service.process.wait(60) == code
    assert has_ended(evaluator)
    assert "Traceback" not in Path("service.log").read_text()
    with in_background(trace_db) as service:
        assert service.best()["total_attempts"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("killed", [False, True], ids=["undisturbed", "kill-9"])
def test_200_submissions_at_once_over_20_runs(trace_db, meanwhile, killed):
    # Without site-packages, an evaluator starts in half the time.
    Path("python").write_text(f'#!/bin/sh\necho banner\nexec "{sys.executable}" -S "$@"\n')
    Path("python").chmod(0o755)
    scores = random.Random(0)
    planned = [(run, scores.randrange(2, 8)) for _ in range(10) for run in RUNS]

    def submit_all(service, submissions):
        return [meanwhile(service.submit, score, token=run) for run, score in submissions]

    with in_a_process(trace_db, "--python", "./python") as service:
        for run in RUNS:
            service.register(batch_name=run, eval_token=run, out_dir=run)
        calls = submit_all(service, planned)
        if killed:
            wait_until(lambda: sum(call.done() for call in calls) >= 60, seconds=300)
            service.process.kill()
        outcomes = [
            (*sent, call.exception() or call.result())
            for sent, call in zip(planned, calls, strict=True)
        ]
    answered = [outcome for outcome in outcomes if isinstance(outcome[2], dict)]
    again = [(run, score) for run, score, reply in outcomes if isinstance(reply, httpx.HTTPError)]
    assert (len(answered) + len(again), bool(again)) == (200, killed)

    with in_background(trace_db, python="./python") as service:
        calls = submit_all(service, again)
        answered += [(*sent, call.result()) for sent, call in zip(again, calls, strict=True)]
        bests = {run: service.best(token=run) for run in RUNS}

    assert len({(run, reply["attempt"]) for run, _, reply in answered}) == 200
    logged = {run: [row["aggregate_improvement"] for row in log_rows(run)] for run in RUNS}
    for run, values in logged.items():
        assert [row["attempt"] for row in log_rows(run)] == list(range(1, len(values) + 1))
        # A kill may fall between storing an attempt and answering it.
        assert bests[run]["total_attempts"] == len(values) >= 10
        assert killed or len(values) == 10
        assert bests[run]["best_attempt"] == values.index(max(values)) + 1
    for run, score, reply in answered:
        so_far = logged[run][: reply["attempt"]]
        assert reply["aggregate_improvement"] == so_far[-1] == score - 1
        assert reply["best_aggregate_improvement"] == max(so_far)
        assert reply["best_attempt"] == so_far.index(max(so_far)) + 1


@pytest.mark.slow
def test_attempts_that_end_together_are_numbered_and_logged_in_order(trace_db, meanwhile):
    with in_background(trace_db, max_evaluations=8) as service:
        service.register()
        replies = [meanwhile(service.submit, "wait_for_gate()") for _ in range(8)]
        evaluators_waiting(8)
        Path("gate").touch()
        numbers = sorted(reply.result()["attempt"] for reply in replies)
    assert numbers == [row["attempt"] for row in log_rows()] == list(range(1, 9))


@pytest.mark.slow
def test_a_log_that_a_crash_cut_short_is_completed_at_the_start(trace_db):
    with in_background(trace_db) as service:
        service.register()
        service.submit(1)
        service.submit(2)
    log = Path("out/submissions.jsonl")
    whole = log.read_bytes()
    log.write_bytes(whole[:-20])

    async def as_before_the_second_line():
        async with open_database(trace_db) as database:
            ((run, _),) = await database.read(store.current_runs)
            await database.write(store.mark_logged, run.id, 1)

    asyncio.run(as_before_the_second_line())
    with in_background(trace_db):
        assert log.read_bytes() == whole


def test_a_log_that_cannot_be_written_loses_no_attempt(service, notices):
    service.register()
    Path("out/submissions.jsonl").mkdir()
    assert service.submit(1)["attempt"] == 1
    assert "is behind the database" in notices.text
    Path("out/submissions.jsonl").rmdir()
    service.submit(2)
    assert [row["attempt"] for row in log_rows()] == [1, 2]


def test_an_attempt_that_cannot_be_stored_is_not_answered_as_one(service, monkeypatch, notices):
    async def disk_full(*args, **kwargs):
        raise StoreError("Cannot write to /data/store.db: the disk is full")

    service.register()
    with monkeypatch.context() as patch:
        patch.setattr(Database, "write", disk_full)
        assert "store.db" not in service.submit(5, 503)["error"]
    assert "the disk is full" in notices.text
    assert not service.time()["is_paused"]
    assert service.submit(2)["attempt"] == len(log_rows()) == 1


def test_every_write_may_be_run_twice(service, monkeypatch):
    write = Database.write

    async def twice(*args, **kwargs):
        await write(*args, **kwargs)
        return await write(*args, **kwargs)

    monkeypatch.setattr(Database, "write", twice)
    service.register()
    service.register(force=True)
    service.register(timeout=5)
    service.operate("start_timer")
    service.submit("1/0", 500)
    assert service.time()["consecutive_failures"] == 1
    assert service.submit(2)["attempt"] == len(log_rows()) == 2
