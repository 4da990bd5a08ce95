"""`scoring serve`'s flags, `scoring results`, `scoring_server` and the example."""

import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from synth_ai import SynthError, scoring_server
from synth_ai.scoring import server as serving
from tests.scoring.driving import entry, in_a_process, log_rows, make_package
from tests.support import FIXTURES, ROOT, free_port, run_cli, strict_json


@pytest.mark.slow
def test_results_show_every_batch_and_task(service, trace_db):
    make_package(entry("a", 85), entry("b"))
    service.register(timeout=600)
    service.submit(1)
    service.register(timeout=600, force=True)
    service.operate("start_timer")
    service.submit(0.425)
    service.submit("1/0", 500)
    service.operate("pause_timer")
    service.submit(0.85)
    service.register(task_name="\x1b[2Jidle", batch_name="z", eval_token=None, out_dir=None)

    document = strict_json(run_cli("scoring", "results", "--trace-db", trace_db, "--json").stdout)
    run, idle = document["runs"]
    assert (run["total_attempts"], run["failed_attempts"], run["late_attempts"]) == (3, 1, 1)
    assert (run["best_attempt"], run["state"], run["timeout_seconds"]) == (3, "paused", 600)
    assert run["elapsed_seconds"] == service.time()["elapsed_seconds"]
    curve = [attempt["best_so_far"] for attempt in run["attempts"]]
    assert curve == pytest.approx([-0.9975, -0.9975, -0.995])
    assert [run["best_on_time_improvement"], run["best_aggregate_improvement"]] == curve[1:]
    assert "ZeroDivisionError" in run["attempts"][1]["traceback"]
    assert (idle["best_aggregate_improvement"], idle["state"]) == (None, "not_started")

    text = run_cli("scoring", "results", "--trace-db", trace_db, "--all").stdout
    _, replaced, current, idle, *_ = (line.split() for line in text.splitlines())
    assert current[:7] == ["default", "secret-paper", "-0.9950", "#3", "3", "1", "1"]
    assert current[8:] == ["of", "0:10:00", "paused"]
    assert (replaced[-1], idle[1]) == ("replaced", r"\x1b[2Jidle")
    for note in ("The best on time is -0.9975", "no score for b", "factor of 100"):
        assert note in text
    assert "secret-paper (replaced, best -0.9941): the best attempt has no score" in text


def test_results_of_a_database_from_before_the_service():
    shutil.copyfile(FIXTURES / "task-app" / "traces-0.2.17.db", "old.db")
    assert "No scoring runs" in run_cli("scoring", "results", "--trace-db", "old.db").stdout


def test_tasks_takes_several_names_and_a_second_service_is_refused(trace_db):
    for name in "abc":
        make_package(name=name)
    with in_a_process(trace_db, "--tasks", "a", "b", "--data-dir", "tasks") as service:
        for name, status in {"a": 200, "b": 200, "c": 404}.items():
            service.send("GET", "/best_score", status, params={"task_name": name})
        with (
            pytest.raises(SynthError, match="Another scoring service"),
            scoring_server(trace_db=trace_db),
        ):
            pass


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"python": "no-such-python"}, "--python"),
        ({"data_dir": "absent"}, "--data-dir"),
        ({"allow_root": "absent"}, "--allow-root"),
        ({"tasks": "a"}, "--data-dir"),
        ({"max_attempts": 0}, "--max-attempts"),
        ({"max_evaluations": 1.5}, "--max-evaluations"),
        ({"timeout": float("nan")}, "--timeout"),
        ({"evaluator_timeout": 0}, "--evaluator-timeout"),
        ({"port": 70000}, "--port"),
    ],
)
def test_a_bad_setting_is_named_before_anything_is_created(setting, message):
    with pytest.raises(SynthError, match=message), scoring_server(**setting):
        pass
    assert not list(Path().iterdir())


def test_a_port_in_use_is_an_error_and_leaving_frees_it():
    with pytest.raises(KeyError), scoring_server(trace_db="none") as server:
        port = int(server.url.rpartition(":")[2])
        with pytest.raises(SynthError, match=f"port {port}"), scoring_server(port=port):
            pass
        raise KeyError
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", port)) != 0
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_the_example_agent_improves_until_it_beats_the_reference():
    driver = ROOT / "examples" / "scoring" / "driver.py"
    subprocess.run([sys.executable, driver], check=True, timeout=300)
    (log,) = Path("results").rglob("submissions.jsonl")
    scores = [row["aggregate_improvement"] for row in log_rows(log.parent)]
    assert len(set(scores)) == 4
    assert scores == sorted(scores)
    assert scores[0] < 0 < scores[-1]


def test_a_port_that_is_taken_during_the_start_is_an_error(monkeypatch):
    port = free_port()
    with socket.socket() as rival:
        rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        rival.bind(("127.0.0.1", port))
        monkeypatch.setattr(serving, "load_control_token", lambda path: rival.listen() or "x" * 8)
        with pytest.raises(SynthError, match=f"port {port}"), scoring_server(port=port):
            pass
