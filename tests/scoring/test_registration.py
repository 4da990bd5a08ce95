import os
import shutil
from pathlib import Path

import pytest

from tests.scoring.driving import (
    TASK,
    TOKEN,
    entry,
    evaluators_waiting,
    in_background,
    log_rows,
    make_package,
)


def test_a_refused_registration_changes_nothing(service):
    make_package(entry(sota="N/A"))
    assert '"N/A"' in service.register(422)["issues"][0]
    service.best(404)
    assert not Path("out").exists()
    make_package()
    service.register()
    service.submit(2)

    make_package(entry(sota="N/A"))
    service.register(422, force=True, eval_token="new-token")
    service.register(409, batch_name="other", out_dir="elsewhere")
    service.register(400, out_dir="tasks/secret-paper/metadata.json/out", eval_token="new-token")
    assert service.best()["total_attempts"] == len(log_rows()) == 1
    assert not Path("elsewhere").exists()


def test_a_package_with_no_evaluator_is_refused(service):
    (make_package() / "evaluation" / "evaluator.py").unlink()
    assert "no evaluator" in service.register(422)["issues"][0]


def test_metadata_of_any_shape_gets_a_cause(service):
    metadata = make_package() / "metadata.json"
    for content, cause in {
        b"[]": "must be an object",
        b'{"performance_entries": {"a": 1}}': "a list",
        b'{"performance_entries": [3]}': "Entry 1",
        b'{"performance_entries": [{"dataset_name": "a", "metrics": 7}]}': "is_primary",
        b'{"a": 1,}': "line 1",
        b"[" * 100_000: "not valid JSON",
        "{}".encode("utf-16"): "UTF-8",
        b" " * (8 * 2**20 + 1): "8 MiB",
    }.items():
        metadata.write_bytes(content)
        (issue,) = service.register(422)["issues"]
        assert cause in issue
    metadata.write_bytes(b"\xef\xbb\xbf" + (make_package(name="b") / "metadata.json").read_bytes())
    assert service.register()["instances"] == ["a"]


def test_a_later_usable_entry_replaces_an_earlier(service):
    make_package(entry("a", 1), entry("b"), entry("a", 2), entry("a", None))
    assert service.register()["instances"] == ["a", "b"]
    assert service.submit(3)["per_instance_improvement"] == {"a": 0.5, "b": -1}


@pytest.mark.parametrize("direction", [None, "higher_is_beter"])
def test_an_unknown_direction_is_warned_of(service, direction):
    make_package(entry(metric_direction=direction))
    (warning,) = service.register()["metadata_warnings"]
    assert "counts as lower_is_better" in warning
    assert service.submit(0.5)["aggregate_improvement"] == 0.5


@pytest.mark.slow
def test_force_sets_the_old_log_aside_and_keeps_the_token(service, meanwhile):
    service.register()
    service.submit(5)
    of_the_old_run = meanwhile(service.submit, "wait_for_gate()")
    evaluators_waiting()
    service.register(force=True, eval_token=None)
    service.submit(2)
    Path("gate").touch()
    assert of_the_old_run.result()["attempt"] == 2
    assert service.best()["total_attempts"] == 1
    service.register(force=True)
    service.submit(3)
    logs = [log_rows(name=f"submissions.jsonl{end}") for end in (".1", ".2", "")]
    assert [[row["aggregate_improvement"] for row in log] for log in logs] == [[4], [1], [2]]


def test_two_runs_given_one_folder_never_share_a_log(service):
    service.register()
    service.submit(2)
    service.register(batch_name="other", eval_token="other-token")
    service.submit(5, token="other-token")
    service.submit(3)
    assert [row["aggregate_improvement"] for row in log_rows()] == [4]
    service.register(out_dir="moved")
    assert [row["aggregate_improvement"] for row in log_rows("moved")] == [1, 2]


def test_registering_again_restores_a_log_that_was_removed(service):
    service.register()
    service.submit(2)
    rows = log_rows()
    shutil.rmtree("out")
    service.register()
    assert log_rows() == rows


def test_registering_again_says_that_another_package_is_not_taken(service, notices):
    service.register()
    service.register()
    assert not notices.text
    assert service.register(data_dir=str(make_package(name="moved")))["metadata_warnings"] == []
    assert "keeps the package at" in notices.text


@pytest.mark.slow
def test_only_resuming_and_registering_clear_should_skip(trace_db):
    os.environ["EVAL_SERVICE_CONSEC_FAIL_THRESHOLD"] = "2"
    with in_background(trace_db) as service:

        def standing():
            reply = service.time()
            return reply["consecutive_failures"], reply["should_skip"]

        service.register()
        service.operate("start_timer")
        for clear in (service.register, lambda: service.operate("resume_timer")):
            service.submit("1/0", 500)
            assert standing() == (1, False)
            service.submit("1/0", 500)
            assert standing() == (2, True)
            service.submit("result = {}")
            assert standing() == (0, True)
            clear()
            assert standing() == (0, False)


def test_data_dir_registers_tasks_and_a_restart_keeps_those_under_way(trace_db, notices):
    for name in (TASK, "unused", "left-out"):
        make_package(name=name)
    make_package(entry(sota=None), name="broken")
    settings = {"data_dir": "tasks", "tasks": [TASK, "unused", "broken", "absent"]}

    def timeout(service, name, expect=200):
        reply = service.send("GET", "/time_remaining", expect, params={"task_name": name})
        return reply.get("timeout_seconds")

    with in_background(trace_db, **settings) as service:
        assert timeout(service, TASK) == 3600
        timeout(service, "left-out", 404)
        timeout(service, "broken", 404)
        service.operate("evaluate", predictions={"a": 2})
    assert "absent is skipped" in notices.text
    assert "broken is skipped" in notices.text

    with in_background(trace_db, timeout=60, **settings) as service:
        assert (timeout(service, TASK), timeout(service, "unused")) == (3600, 60)
        assert service.operate("evaluate", predictions={"a": 1})["attempt"] == 2
    assert f"{TASK} is under way" in notices.text


def test_malformed_requests_name_the_cause_and_change_nothing(service):
    service.register(timeout=600)
    before = service.best(), service.time()
    for route in ("register", "evaluate", "start_timer", "pause_timer", "resume_timer"):
        for body in (b"", b"[]", b"null", b"{", b"\xff\xfe\xfd", b"[" * 100_000, b"9" * 9999):
            reply = service.send("POST", f"/{route}", 400, content=body, headers=service.control)
            assert "JSON" in reply["error"]
        for name in (7, ["a"], "x" * 5000):
            assert "task_name" in service.operate(route, 400, task_name=name)["error"]
    for field, values in {
        "timeout": ["600", -1, True, float("nan"), 10**400, []],
        "force": ["false", 1],
        "batch_name": [3],
        "eval_token": [{}],
        "out_dir": [5, "a\0b", "\ud800", "x" * 300],
        "data_dir": [5, "a\0b", "x" * 300],
    }.items():
        for value in values:
            assert field in service.register(400, **{"force": True, field: value})["error"]
    for predictions in ([], "a", {}):
        body = {"eval_token": TOKEN, "predictions": predictions}
        assert "predictions" in service.send("POST", "/evaluate", 400, json=body)["error"]
    service.operate("evaluate", 400, predictions={"a": 1}, output_dir="out")
    for path in ("/health/", "/docs", "/openapi.json", "/register"):
        assert service.send("GET", path, 404) == {"error": "unknown endpoint"}
    assert (service.best(), service.time()) == before
