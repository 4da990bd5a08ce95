import json
import os
import venv
from pathlib import Path

import pytest

from tests.scoring.driving import entry, in_background, log_rows, make_package


@pytest.mark.slow
def test_an_evaluator_that_crashes_or_floods_costs_that_attempt_only(service):
    service.register()
    faults = {
        "sys.exit(0)": "SystemExit",
        "os._exit(0)": "ended without a result",
        "os.kill(os.getpid(), 9)": "SIGKILL",
        "result = {'a': {1, 2}}": "not JSON serializable",
        "while True: os.write(1, bytes(2**20))": "268,435,456 bytes",
        "result['more'] = 'x' * 2**22": "4,194,304 bytes",
        "for _ in range(300): result = {'a': result}": "200 levels",
    }
    for number, (order, cause) in enumerate(faults.items(), 1):
        assert service.submit(order, 500)["attempt"] == number
        assert cause in log_rows()[-1]["error"]
    assert service.time()["consecutive_failures"] == len(faults)
    assert service.submit("print('x' * 2**24)")["best_attempt"] == len(faults) + 1


@pytest.mark.slow
def test_an_evaluator_that_hangs_costs_that_attempt_only(trace_db):
    with in_background(trace_db, evaluator_timeout=0.5, max_evaluations=1) as service:
        service.register()
        assert [service.submit("time.sleep(600)", 500)["attempt"] for _ in "12"] == [1, 2]
        assert "did not end within 0.5 s" in log_rows()[0]["error"]
        assert not service.time()["is_paused"]


def test_an_evaluator_may_print_at_exit_and_use_dataclasses_pools_and_argparse(service):
    make_package(
        evaluator="""
        from __future__ import annotations
        import argparse, atexit, multiprocessing, os
        from dataclasses import dataclass

        atexit.register(print, "===EVAL_RESULT_JSON===\\n{}")

        @dataclass
        class Score:
            value: float

        def double(score):
            return Score(score.value * 2)

        def main():
            argparse.ArgumentParser().parse_args()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                score = pool.apply(double, [Score(1.5)])
            open("folder", "w").write(os.getcwd())
            return {"a": {"score": score.value}}

        if __name__ == "__main__":
            raise SystemExit("run as a script")
        """
    )
    service.register()
    assert service.submit(0)["aggregate_improvement"] == 2
    assert Path("folder").read_text() == os.getcwd()


@pytest.mark.parametrize(("code", "cause"), [("x = 1", "neither"), (None, "no evaluator")])
def test_an_evaluator_that_cannot_be_called_is_a_failure(service, code, cause):
    service.register()
    script = make_package(evaluator=code or "") / "evaluation" / "evaluator.py"
    if code is None:
        script.unlink()
    service.submit(1, 500)
    assert cause in log_rows()[0]["error"]


def test_the_interpreter_need_not_have_this_package(trace_db):
    venv.create("bare", symlinks=True)
    order = """
from importlib.util import find_spec
result["found"] = [name for name in ("synth_ai", "ledger", "json") if find_spec(name)]
result["prefix"] = os.path.basename(sys.prefix)
"""
    os.environ.pop("PYTHONPATH", None)
    with in_background(trace_db, python="bare/bin/python") as service:
        service.register()
        raw_scores = service.submit(order)["raw_scores"]
    assert (raw_scores["found"], raw_scores["prefix"]) == (["json"], "bare")


def test_numbers_that_are_not_finite_are_sent_as_null(service):
    service.register()
    reply = service.submit("result = {'a': {'score': float('nan'), 'x': [float('inf')]}}")
    assert reply["raw_scores"] == log_rows()[0]["raw_scores"] == {"a": {"score": None, "x": [None]}}
    assert service.best()["best_aggregate_improvement"] == -1


def test_returning_nothing_keeps_its_minus_one_and_is_reported(service):
    service.register()
    poor, nothing = service.submit(-8), service.submit("result = None")
    assert (poor["aggregate_improvement"], poor["failed_instances"]) == (-9, [])
    assert (nothing["aggregate_improvement"], nothing["failed_instances"]) == (-1, ["a"])
    assert (nothing["raw_scores"], nothing["best_attempt"]) == ({}, 2)


def test_only_the_operator_hears_of_a_likely_factor_of_100(service, notices):
    make_package(entry(sota=85, unit="%"))
    service.register()
    reply = service.submit(0.85)
    assert "a scored 0.85 against a reference of 85 (unit: %)" in notices.text
    assert "reference" not in json.dumps(reply)


def test_an_interpreter_that_cannot_start_costs_no_attempt(trace_db, notices):
    Path("python").write_bytes(b'#!/bin/sh\r\nexec python3 "$@"\r\n')
    Path("python").chmod(0o755)
    with in_background(trace_db, python="./python", max_attempts=1) as service:
        service.register()
        assert "python" not in service.submit(1, 503)["error"]
        assert service.best()["attempts_remaining"] == 1
    assert "interpreter could not be started" in notices.text
