"""A verdict is the run's own, names its sides, and says no more than is known."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from synth_ai import evaluate
from tests.app_server import AppServer
from tests.databases import scored as count_scored
from tests.support import cli_json, run_cli, wait_until
from tests.viewer.driving import text_of, viewing
from tests.viewer.samples import run_replies

STORE = "traces/v3/synth_ai.db"


def opposite(payload):
    return 1 - payload["metrics"]["mean_return"]


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after", "outcome"), [(0, 1, "passed"), (1, 0, "failed")])
def test_a_gate_stands_whatever_is_picked_or_deleted(before, after, outcome):
    judges = {"opposite": opposite}
    run_replies(STORE, [before] * 12, name="base", judges=judges)
    gates = {"baseline": "base", "fail_on_regression": True, "fail_under": 0.5}
    run_replies(STORE, [after] * 12, name="new", judges=judges, **gates)
    with viewing(STORE) as viewer:
        for _ in ("with its baseline", "without"):
            for query in ("", "?score=opposite", "?better=lower"):
                text = text_of(viewer.get(f"/runs/new{query}"))
                assert text.count("Gate ") == text.count(f"Gate {outcome}.") == 2, query
            shown = cli_json("show", "new", "--score", "opposite")["gates"]
            assert [gate["passed"] for gate in shown] == [outcome == "passed"] * 2
            assert f"complete gate {outcome}" in text_of(viewer.get("/"))
            assert ("gate FAILED" in run_cli("runs").stdout) == (outcome == "failed")
            run_cli("runs", "delete", "base", expect=None)
        assert "as they stood when the run ended" in text_of(viewer.get("/runs/new"))


def test_a_stored_gate_gives_way_when_the_run_is_extended():
    with AppServer(lambda seed, tries: seed < 2) as app:
        first = evaluate(url=app.origin, model="m", seeds="0-1", fail_under=0.9)
        later = evaluate(resume="latest", seeds="0-3")
    assert [summary.gates[0].passed for summary in (first, later)] == [True, False]
    assert cli_json("runs")["runs"][0]["gate"] == "failed"


def test_a_gate_is_not_decided_while_its_run_goes_on():
    may_finish = threading.Event()

    async def answer(seed, tries):
        while seed >= 2 and not may_finish.is_set():
            await asyncio.sleep(0.02)
        return seed >= 2

    with AppServer(answer) as app, viewing("s.db") as viewer, ThreadPoolExecutor(1) as thread:
        settings = {"model": "m", "seeds": "0-9", "fail_under": 0.5, "trace_db": "s.db"}
        run = thread.submit(evaluate, url=app.origin, **settings)
        try:
            wait_until(lambda: count_scored("s.db") == 2)
            assert "Gate not decided yet." in text_of(viewer.get("/runs/latest"))
            assert "gate" not in text_of(viewer.get("/"))
        finally:
            may_finish.set()
        run.result()
        assert "Gate passed." in text_of(viewer.get("/runs/latest"))
