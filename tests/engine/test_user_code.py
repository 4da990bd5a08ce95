"""Users' code cannot freeze the engine, and one bad rollout never costs another."""

import asyncio
import os
import pty
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from synth_ai import SynthError, aevaluate, evaluate, task_app
from synth_ai.runtime import user_loop
from tests.support import COMMAND, cli_json, count_scored, exported, run_cli, started, wait_until


def write_app(body, kind="async def"):
    Path("app.py").write_text(
        "import asyncio, os, sqlite3, subprocess, sys, time\n"
        "from synth_ai import task_app\n"
        "@task_app('app', tasks=list(range(10)))\n"
        f"{kind} app(seed, policy):\n"
        f"    {body}\n"
        "    return 1\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize("where", ["itself", "a task of its own", "a busy loop"])
def test_an_async_def_that_blocks_fails_alone(where):
    async def block():
        while where == "a busy loop":
            pass
        time.sleep(600)

    @task_app("blocks", tasks=list(range(8)))
    async def app(seed, policy):
        await asyncio.sleep(0.01 if seed == 2 else 0.2)
        if seed == 2:
            await (asyncio.create_task(block()) if where == "a task of its own" else block())
        return 1

    [arm] = evaluate(app, seeds="all", concurrency=4, timeout=1.5).arms
    assert (arm.scored, arm.attempts) == (7, 8)
    assert [(cause.kind, cause.seeds) for cause in arm.failures] == [("timeout", [2])]


@pytest.mark.slow
def test_a_block_that_cannot_be_broken_stops_the_run_with_its_results(monkeypatch):
    monkeypatch.setattr(user_loop, "_STUCK_AFTER_SECONDS", 0.3)

    @task_app("stuck", tasks=list(range(5)))
    async def app(seed, policy):
        if seed == 2:
            with sqlite3.connect("locked.db", timeout=3) as waiter:
                waiter.execute("BEGIN IMMEDIATE")
        return 1

    holder = sqlite3.connect("locked.db")
    holder.execute("BEGIN IMMEDIATE")
    with pytest.raises(SynthError, match="cannot be interrupted"):
        evaluate(app, timeout=0.7)
    holder.close()
    assert [row["status"] for row in exported()] == ["scored"] * 2 + ["failed"] + ["pending"] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "hang", "stop"),
    [
        ("async def", "time.sleep(600)", signal.SIGINT),
        ("def", "time.sleep(600)", signal.SIGTERM),
        ("async def", "await asyncio.to_thread(time.sleep, 600)", signal.SIGINT),
        ("async def", "sqlite3.connect('held.db', 600).execute('BEGIN EXCLUSIVE')", signal.SIGINT),
    ],
)
def test_a_signal_stops_a_hung_app_and_keeps_what_is_finished(kind, hang, stop):
    holder = sqlite3.connect("held.db")
    holder.execute("BEGIN EXCLUSIVE")
    write_app(f"if seed > 2: open('hung', 'w').close(); {hang}", kind)
    with started("eval", "--seeds", "all") as process:
        wait_until(lambda: Path("hung").exists() and count_scored() == 3)
        process.send_signal(stop)
        output, log = process.communicate(timeout=60)
    holder.close()
    assert process.returncode == 130
    assert "Eval interrupted: 3 ok, 0 failed, 7 pending" in output
    assert "synth-ai resume " in log
    assert "Traceback" not in log


@pytest.mark.slow
@pytest.mark.parametrize("blocking", ["callback", "to_thread", "judge"])
def test_256_blocking_calls_run_at_once(blocking):
    together = threading.Barrier(256, timeout=60)

    def meet(*_):
        return together.wait() >= 0

    async def play(task, policy):
        return await asyncio.to_thread(meet) if blocking == "to_thread" else 1

    app = task_app("wide", tasks=list(range(256)))(meet if blocking == "callback" else play)
    judges = {"meets": meet} if blocking == "judge" else {}
    summary = evaluate(app, seeds="all", concurrency=256, judges=judges, retries=0)
    assert (summary.status, summary.arms[0].official.mean) == ("complete", 1)
    assert [judge.n for judge in summary.arms[0].judges.values()] == [256] * len(judges)


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True])
def test_a_waiting_judge_holds_up_no_rollout_and_sees_a_committed_reply(is_async):
    @task_app("big", tasks=list(range(40)))
    async def app(seed, policy):
        return {"score": 1, "info": "x" * 200_000}

    def waits(payload):
        wait_until(lambda: count_scored() == 40)
        return payload["seed"]

    async def blocks(payload):
        return waits(payload)

    [arm] = evaluate(app, seeds="all", judges={"j": blocks if is_async else waits}).arms
    assert (arm.judges["j"].n, arm.judges["j"].mean) == (40, 19.5)


@pytest.mark.slow
@pytest.mark.parametrize("misdeed", ["time.sleep(600)", "sys.exit(3)", "return 'high'"])
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_judge_that_misbehaves_errs_on_that_slot_only(kind, misdeed, monkeypatch):
    monkeypatch.setattr(user_loop, "_STUCK_AFTER_SECONDS", 0.3)
    write_app("pass")
    Path("judges.py").write_text(
        f"import sys, time\n{kind} judge(payload):\n"
        f"    if payload['seed'] == 1: {misdeed}\n    return True\n"
    )
    summary = evaluate("app.py", concurrency=3, judges=[{"path": "judges.py", "judge_timeout": 1}])
    judge = summary.arms[0].judges["judge1"]
    assert (summary.status, judge.n, judge.errors, judge.mean) == ("complete", 4, 1, 1)


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_apps_and_judges_may_use_signals(kind):
    use = "signal.signal(signal.SIGUSR1, signal.getsignal(signal.SIGUSR1))"
    write_app(f"import signal; {use}", kind)
    Path("judges.py").write_text(f"import signal\n{kind} judge(payload):\n    {use}\n    return 1")
    summary = evaluate("app.py", concurrency=3, judges=[{"path": "judges.py"}])
    assert (summary.status, summary.arms[0].judges["judge1"].n) == ("complete", 5)


@pytest.mark.parametrize(
    "misdeed",
    [
        "sys.exit(0)",
        "raise asyncio.CancelledError",
        "raise TimeoutError",
        "raise KeyboardInterrupt",
    ],
)
def test_an_exotic_exception_fails_one_slot(misdeed):
    write_app(f"if seed == 1: {misdeed}")
    [arm] = evaluate("app.py", concurrency=3, retries=0).arms
    assert (arm.scored, arm.failures[0].seeds) == (4, [1])
    assert arm.failures[0].kind != "timeout"


@pytest.mark.slow
def test_ending_a_forked_worker_does_not_interrupt_the_run():
    write_app(
        "import multiprocessing as m; p = m.get_context('fork').Process(target=time.sleep, "
        "args=(600,)); p.start(); time.sleep(0.3); p.terminate(); p.join()"
    )
    assert cli_json("eval", "--seeds", "0-1")["status"] == "complete"


def test_json_stays_clean_whatever_prints():
    write_app("print('noise'); os.write(1, b'noise'); subprocess.run(['echo', 'noise'])")
    Path("app.py").write_text(
        "import atexit; atexit.register(print, 1)\n" + Path("app.py").read_text()
    )
    assert cli_json("eval")["arms"][0]["scored"] == 5


@pytest.mark.slow
def test_a_terminal_gets_a_live_bar_and_no_escape_code_from_the_app():
    write_app("await asyncio.sleep(0.3)\n    if seed == 1: raise ValueError('\\x1b]0;[red]x\\x07')")
    terminal, seat = pty.openpty()
    command = [*COMMAND, "eval", "--retries", "0"]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, stdin=seat, stdout=seat, stderr=seat, env=environment):
        os.close(seat)
        shown = b""
        while b"To go on" not in shown:
            shown += os.read(terminal, 65536)
    os.close(terminal)
    assert b"/5 done, mean 1.000, 1 failed" in shown
    assert b" left" in shown
    assert b"\\x1b]0;[red]x\\x07" in shown
    assert b"\x1b]0" not in shown


def test_evaluate_works_inside_a_running_loop_and_aevaluate_on_it():
    loops = []

    @task_app("loops", tasks=[{"n": 1}, {"n": 2}])
    async def app(task, policy):
        loops.append(asyncio.get_running_loop())
        return {"score": task["n"] == 1, "metrics": {"n": task["n"]}}

    async def notebook():
        blocking = evaluate(app, judges={"twice": lambda payload: 2 * payload["task"]["n"]})
        return blocking, await aevaluate(app), asyncio.get_running_loop()

    blocking, awaited, own_loop = asyncio.run(notebook())
    [arm] = blocking.to_dict()["arms"]
    assert (arm["judges"]["twice"]["mean"], arm["metrics"]["n"]["mean"]) == (3, 1.5)
    assert "Official mean: 0.500" in str(awaited)
    assert [loop is own_loop for loop in loops] == [False, False, True, True]
    assert "ENVIRONMENT_API_KEY" not in os.environ


def test_a_cancelled_aevaluate_keeps_its_work_and_resumes():
    played, hangs = [], True

    @task_app("cancelled", tasks=list(range(5)))
    async def app(seed, policy):
        played.append(seed)
        await asyncio.sleep(600 if seed == 3 and hangs else 0)
        return 1

    async def cancel_midway():
        running = asyncio.create_task(aevaluate(app))
        while 3 not in played:
            await asyncio.sleep(0.01)
        running.cancel()
        await running

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel_midway())
    assert "resume=" in run_cli("resume", expect=1).stderr
    hangs = False
    assert evaluate(app, resume="latest").status == "complete"
    assert played == [0, 1, 2, 3, 3, 4]


def test_help_loads_nothing_heavier_than_click():
    program = (
        "import sys; before = set(sys.modules); from synth_ai.cli import main\n"
        "main(['--help'], standalone_mode=False)\n"
        "new = {name.partition('.')[0] for name in set(sys.modules) - before}\n"
        "new.discard('_missing_stdlib_info')  # Python 3.15's own, but not in its list.\n"
        "print(sorted(new - sys.stdlib_module_names), 'asyncio' in new)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.splitlines()[-1] == "['click', 'synth_ai'] False", result.stderr
