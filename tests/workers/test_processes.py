"""`--processes`: the pool of Ray's workers, as children of the command."""

import os
import threading
from collections import Counter
from pathlib import Path

import pytest

from synth_ai import SynthError, evaluate, task_app
from synth_ai.config.layers import resolve_settings
from tests.model_server import ModelServer
from tests.support import cli_json, exported, run_cli, started, strict_json, wait_until
from tests.workers.misdeeds import EXIT, REGEX, SEGFAULT, SPIN, write_project


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def pids():
    shown = (cli_json("show", "--seed", seed) for seed in (0, 2, 3, 4, 5))
    return [each["rollouts"][0]["reply"]["metrics"]["details"]["info"] for each in shown]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("misdeed", "in_app", "in_judge"),
    [
        (SEGFAULT, "SIGSEGV", "SIGSEGV"),
        (EXIT, "exited with 0", "exited with 0"),
        (REGEX, "no reply within 2 s", "no score within 2 s"),
    ],
    ids=["segfault", "exit", "regex"],
)
def test_a_misdeed_costs_only_its_own_slot(misdeed, in_app, in_judge):
    write_project()
    env = {"IN_APP": misdeed, "IN_JUDGE": misdeed}
    with ModelServer("Hello") as server:
        model = ("--model", "m", "--inference-url", server.url)
        result = run_cli("eval", "--processes", 2, *model, "--json", env=env, expect=3)
    [arm] = strict_json(result.stdout)["arms"]
    assert "selectors.py" not in result.stderr  # The stacks of idle threads are left out.
    rows = exported()
    assert [row["status"] for row in rows] == ["scored", "failed", *["scored"] * 4]
    assert in_app in str(rows[1]["error"]) and in_judge in rows[4]["judge_errors"]["j"]
    assert (arm["judges"]["j"]["n"], arm["judges"]["j"]["errors"], arm["attempts"]) == (4, 1, 6)
    # Though the guilty one ran twice.
    assert Counter(each.prompt for each in server.requests)["seed 1"] == 1
    if misdeed != EXIT:
        assert "in moody" in result.stderr
        assert "in moody" in run_cli("show", "--seed", 1).stdout
        assert "in judge" in run_cli("show", "--seed", 4).stdout


@pytest.mark.slow
def test_a_thread_that_spins_past_its_time_does_not_stay():
    write_project()
    env = {"IN_APP": SPIN}
    result = run_cli("eval", "--processes", 1, "--max-per-minute", 60, env=env, expect=3)
    assert "a call whose time is up still computes" in result.stderr
    first, *_, last = pids()
    assert first != last and [row["attempts"] for row in exported()] == [1] * 6


@pytest.mark.slow
def test_a_budget_and_a_resume_mean_the_same():
    write_project()
    with ModelServer("Hello") as server:
        model = ("--model", "m", "--inference-url", server.url, "--timeout", 60)
        [arm] = cli_json("eval", "--processes", 2, "--budget-tokens", 1, *model, expect=3)["arms"]
        assert 1 <= len(server.requests) <= 2 and arm["pending"] >= 4
        run_cli("resume", "--budget-tokens", "none", "--processes", 0)
    assert sorted(each.prompt for each in server.requests) == [f"seed {n}" for n in range(6)]


@pytest.mark.slow
def test_children_end_with_a_killed_command():
    write_project()
    env = {"IN_APP": f"open('pid', 'w').write(str(os.getpid())); {REGEX}"}
    with started("eval", "--processes", 1, "--timeout", 600, env=env):
        pid = wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
    wait_until(lambda: not is_alive(pid), "the worker's end", seconds=10)


@pytest.mark.slow
def test_functions_without_a_file_are_sent_and_share_the_work():
    offset = 10

    @task_app("closure", tasks=range(8))
    def app(seed, policy):
        Path(f"pid-{os.getpid()}").touch()
        return seed + offset

    judges = {"j": lambda payload: payload["seed"] - offset}
    [arm] = evaluate(app, seeds="all", processes=2, judges=judges).arms
    assert (arm.official.mean, arm.judges["j"].mean) == (13.5, -6.5)
    workers = {int(file.name[4:]) for file in Path().glob("pid-*")}
    assert len(workers - {os.getpid()}) == 2 and not any(map(is_alive, workers))


def test_a_function_that_cannot_be_sent_is_refused():
    lock = threading.Lock()
    app = task_app("locked", tasks=[0])(lambda seed, policy: lock.locked())
    with pytest.raises(SynthError, match="cannot be sent to another process"):
        evaluate(app, processes=1)


def test_workers_without_ray_points_to_processes():
    write_project()
    assert "use --processes" in run_cli("eval", "--workers", 2).stderr


def test_a_flag_beats_the_other_kind_of_worker_in_a_file():
    Path("ray.toml").write_text('[eval]\nray = "local"')
    Path("processes.toml").write_text("[eval]\nprocesses = 2")
    assert not resolve_settings(Path("ray.toml"), {"processes": 2}).ray.is_on
    assert resolve_settings(Path("processes.toml"), {"ray": "local"}).processes is None
    assert resolve_settings(Path("processes.toml"), {"ray": "off"}).processes == 2
    with pytest.raises(SynthError, match="`processes` or `ray`, not both"):
        resolve_settings(None, {"ray": "local", "processes": 2})
