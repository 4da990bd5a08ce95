"""The clock, with the real ledger and store, against a model that counts seconds one by one."""

import asyncio
import socket
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import delete

from synth_ai.scoring import registration, server
from synth_ai.scoring.clock import Moment
from synth_ai.scoring.ledger import Ledger
from synth_ai.store.database import open_database
from synth_ai.store.scoring.records import ScoringRun
from synth_ai.store.scoring.results import scoring_results
from synth_ai.store.scoring.tables import runs
from tests.scoring.driving import evaluators_waiting, in_background, log_rows, make_package
from tests.support import wait_until

TIMEOUT = 6
ACTIONS = ["start", "pause", "resume", "begin", "end", "wait", "heartbeat", "restart", "kill"]
ACTIONS += ["start", "resume", *["begin", "end"] * 3]  # So that evaluations often overlap.
# Two runs, because they share the stored uptime.
STEPS = st.lists(
    st.tuples(st.sampled_from(ACTIONS), st.integers(0, 1), st.integers(0, 3)),
    min_size=15,
    max_size=50,
)


class Model:
    def __init__(self):
        self.started = self.paused = False
        self.evaluations = self.charged = self.free = 0

    def tick(self, up=True):
        if self.started and up and not self.paused and not self.evaluations:
            self.charged += 1
        elif self.started:
            self.free += 1


async def play(steps, database):
    batch, wall, boot = "batch", 1000, 0

    async def start_service():
        ledger = Ledger(database, lambda: Moment(wall - boot, wall))
        await ledger.load()
        return ledger

    ledger = await start_service()
    models = {"0": Model(), "1": Model()}
    for task in models:
        await ledger.add(ScoringRun(f"{batch}-{task}", task, batch, wall, "", [], TIMEOUT))
    unsaved = 0

    for action, which, seconds in steps:
        model, clock = models[str(which)], ledger.by_name(str(which), batch).clock
        if action == "start":
            clock.start(ledger.now())
            model.started = True
        elif action == "pause":
            clock.pause(ledger.now())
            model.paused = model.started
        elif action == "resume":
            clock.resume(ledger.now())
            model.paused = False
        elif action == "begin":
            clock.begin_evaluation(ledger.now())
            model.evaluations += 1
        elif action == "end" and model.evaluations:
            clock.end_evaluation(ledger.now())
            model.evaluations -= 1
        if action in ("start", "pause", "resume", "heartbeat", "restart"):
            await ledger.save_clocks()
            unsaved = 0
            shown = {
                run.run_id: run.elapsed_seconds for run in await database.read(scoring_results)
            }
            assert all(shown[f"{batch}-{task}"] == each.charged for task, each in models.items())

        is_down = action in ("restart", "kill")
        for _ in range(seconds):
            wall += 1
            unsaved += not is_down
            for each in models.values():
                each.tick(up=not is_down)
        if is_down:
            boot = wall - seconds  # The machine's monotonic clock may begin again anywhere.
            ledger = await start_service()
            for task, each in models.items():
                forgiven = each.charged - ledger.by_name(task, batch).clock.elapsed(ledger.now())
                assert 0 <= forgiven <= unsaved
                each.charged -= forgiven
                each.free += forgiven
                each.evaluations = 0
            unsaved = 0

        for task, each in models.items():
            clock, now = ledger.by_name(task, batch).clock, ledger.now()
            assert clock.elapsed(now) == each.charged
            assert clock.evaluations == each.evaluations
            assert clock.remaining(now, TIMEOUT) == max(0, TIMEOUT - each.charged)
            assert clock.total_paused(now) == each.free
            assert clock.is_late(now, TIMEOUT) == (each.paused or each.charged >= TIMEOUT)


@pytest.mark.slow
def test_any_order_of_starts_pauses_resumes_evaluations_and_restarts(trace_db):
    with asyncio.Runner() as runner:
        opening = open_database(trace_db)
        database = runner.run(opening.__aenter__())

        @settings(max_examples=50)
        @given(STEPS)
        def holds(steps):
            runner.run(database.write(lambda connection: connection.execute(delete(runs))))
            runner.run(play(steps, database))

        try:
            holds()
        finally:
            runner.run(opening.__aexit__(None, None, None))


def assert_stopped(service):
    before = service.time()
    wait_until(
        lambda: service.time()["total_paused_seconds"] > before["total_paused_seconds"] + 0.2
    )
    assert service.time()["elapsed_seconds"] == before["elapsed_seconds"]


def assert_running(service):
    before = service.time()["elapsed_seconds"]
    wait_until(lambda: service.time()["elapsed_seconds"] > before, "the clock to run")


@pytest.mark.slow
def test_an_evaluation_does_not_cancel_a_manual_pause(service):
    service.register()
    service.operate("start_timer")
    paused = service.operate("pause_timer")
    assert service.submit(1)["late"]
    assert_stopped(service)
    assert service.operate("pause_timer") == {**paused, "status": "already_paused"}


def test_an_evaluation_before_the_start_gives_no_free_time(service):
    service.register()
    assert not service.submit(1)["late"]
    service.operate("start_timer")
    assert_running(service)
    assert service.time()["total_paused_seconds"] == 0


@pytest.mark.slow
def test_resuming_during_an_evaluation_leaves_it_and_later_ones_free(service, meanwhile):
    service.register()
    service.operate("start_timer")
    for count in (1, 2):
        Path("gate").unlink(missing_ok=True)
        reply = meanwhile(service.submit, "wait_for_gate()")
        evaluators_waiting(count)
        assert service.operate("pause_timer", 409)["active_evals"] == 1
        if count == 1:
            service.operate("resume_timer")
        assert service.time()["is_paused"]
        assert_stopped(service)
        Path("gate").touch()
        reply.result()
        assert_running(service)


@pytest.mark.slow
def test_waiting_for_a_turn_costs_no_time(trace_db, meanwhile):
    with in_background(trace_db, max_evaluations=1) as service:
        service.register()
        service.register(batch_name="other", eval_token="other-token", out_dir="other")
        service.operate("start_timer")
        first = meanwhile(service.submit, "wait_for_gate()", token="other-token")
        evaluators_waiting()
        second = meanwhile(service.submit, 1)
        wait_until(lambda: service.time()["is_paused"])
        assert_stopped(service)
        assert not second.done()
        Path("gate").touch()
        assert first.result()["attempt"] == second.result()["attempt"] == 1


def test_a_late_attempt_is_marked(service):
    service.register(timeout=0.01)
    service.operate("start_timer")
    wait_until(lambda: service.time()["elapsed_seconds"] > 0)
    assert service.submit(1)["late"]
    assert log_rows()[0]["late"]


def test_late_attempts_can_be_refused_but_one_under_way_finishes(trace_db, meanwhile):
    with in_background(trace_db, refuse_late=True) as service:
        service.register(timeout=600)
        service.operate("start_timer")
        assert_running(service)
        under_way = meanwhile(service.submit, "wait_for_gate()")
        evaluators_waiting()
        service.register(timeout=0.01)
        assert service.submit(1, 403)["error_code"] == "late"
        Path("gate").touch()
        assert not under_way.result()["late"]
        service.register(timeout=600)
        service.operate("pause_timer")
        assert "paused" in service.submit(1, 403)["error"]
        assert service.best()["total_attempts"] == 1


@pytest.mark.slow
def test_a_slow_stop_is_not_charged_and_answers_the_stalled_request(trace_db, monkeypatch):
    monkeypatch.setattr(server, "_SHUTDOWN_SECONDS", 2)
    with socket.socket() as stalled:
        with in_background(trace_db) as service:
            service.register()
            stalled.connect(("127.0.0.1", service.http.base_url.port))
            stalled.sendall(b"POST /evaluate HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
            service.operate("start_timer")
        assert stalled.recv(12) == b"HTTP/1.1 503"
    with in_background(trace_db) as service:
        assert service.time()["total_paused_seconds"] >= 2


@pytest.mark.slow
def test_a_slow_start_is_not_charged(trace_db, monkeypatch):
    with in_background(trace_db) as service:
        service.register()
        service.operate("start_timer")
    read_package = registration.read_package
    monkeypatch.setattr(registration, "read_package", lambda f: time.sleep(1) or read_package(f))
    with in_background(trace_db, data_dir=make_package(name="more/new").parent) as service:
        assert service.time()["total_paused_seconds"] >= 1
