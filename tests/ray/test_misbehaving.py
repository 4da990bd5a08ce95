"""Code that crashes or freezes its process costs only its own slot."""

import json
from pathlib import Path

from tests.support import cli_json, exported, run_cli, strict_json

APP = """
import asyncio, ctypes, json, os, signal, time
from synth_ai import task_app

def note(*facts):
    with open(os.environ["NOTES"], "a") as file:
        file.write(json.dumps(facts) + "\\n")

running = set()

@task_app("moody", tasks=range(12))
async def moody(seed, policy):
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # Only the main thread may.
    running.add(seed)
    try:
        await asyncio.sleep(0.1)
        note(seed, sorted(running))
        if seed == 1:
            await asyncio.sleep(0.05)
            exec(os.environ["MISDEED"])
        await asyncio.sleep(0.2)
        return 1
    finally:
        running.discard(seed)
"""
SEGFAULT = "ctypes.string_at(0)"
HOLD_THE_GIL = "ctypes.PyDLL(None).sleep(600)"


def run(cluster, tmp_path, misdeed, *flags):
    Path("app.py").write_text(APP)
    notes = tmp_path / ".notes"
    flags = ("--ray", cluster.address, "--workers", 1, "--concurrency", 4, "--seeds", "all", *flags)
    cli_json("eval", "app.py", *flags, env={"NOTES": str(notes), "MISDEED": misdeed}, expect=3)
    rows = exported()
    assert [row["status"] for row in rows] == ["scored", "failed", *["scored"] * 10]
    assert {row["attempts"] for row in rows} == {1}
    return rows[1]["error"], [json.loads(line) for line in notes.read_text().splitlines()]


def assert_run_again_one_at_a_time(notes):
    assert [running for _, running in notes[:4]] == [[0, 1, 2, 3]] * 4
    assert sorted(notes[4:8]) == [[seed, [seed]] for seed in range(4)]
    assert sorted(seed for seed, _ in notes[8:]) == list(range(4, 12))
    assert max(len(running) for _, running in notes[8:]) == 4


def test_a_crash(cluster, tmp_path):
    error, notes = run(cluster, tmp_path, SEGFAULT)
    assert "SIGSEGV" in str(error)
    assert_run_again_one_at_a_time(notes)
    assert "in moody" in run_cli("show", "--seed", 1).stdout


def test_code_that_never_lets_go_of_the_gil(cluster, tmp_path):
    error, notes = run(cluster, tmp_path, HOLD_THE_GIL, "--timeout", 2)
    assert "no reply within 2 s" in str(error)
    assert_run_again_one_at_a_time(notes)


def test_a_blocked_event_loop_is_broken_into_as_it_is_locally(cluster, tmp_path):
    error, notes = run(cluster, tmp_path, "time.sleep(600)", "--timeout", 2)
    assert "no reply within 2 s" in str(error)
    assert sorted(seed for seed, _ in notes) == list(range(12))


def test_a_judge_that_exits_and_a_worker_that_is_killed_once(cluster, tmp_path):
    Path("app.py").write_text(APP)
    Path("judges.py").write_text("import os\ndef judge(p): return p['seed'] != 5 or os._exit(7)")
    Path("eval.toml").write_text('[eval]\nseeds = "all"\njudge.j.path = "judges.py"')
    once = tmp_path / ".once"
    misdeed = (
        f"os.path.exists('{once}') or (os.mkdir('{once}'), os.kill(os.getppid(), 9), time.sleep(9))"
    )
    env = {"NOTES": str(tmp_path / ".notes"), "MISDEED": misdeed}
    result = run_cli("eval", "app.py", "--json", "--ray", cluster.address, env=env)
    arm = strict_json(result.stdout)["arms"][0]
    assert (arm["scored"], arm["judges"]["j"]["n"], arm["judges"]["j"]["errors"]) == (12, 11, 1)
    assert "Starting 2 workers" in result.stderr and "Ray lost the worker" in result.stderr
    assert "exited with 7" in run_cli("show", "--seed", 5).stdout
