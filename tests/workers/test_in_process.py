"""Without child processes, a crash or a freeze ends the run loudly, and `resume` gets past it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import exported, run_cli, started, wait_until
from tests.workers.misdeeds import EXIT, REGEX, SEGFAULT, write_project


def notes():
    return list(Path("traces/v3").glob("*.crash"))


@pytest.mark.parametrize(("misdeed", "code"), [(SEGFAULT, -signal.SIGSEGV), (EXIT, 1)])
def test_a_crash_names_its_seed_and_shows_its_stack(misdeed, code):
    write_project()
    log = run_cli("eval", env={"IN_APP": misdeed}, expect=code).stderr
    assert "The interpreter crashed while running" in log and "seed 1 (the app)" in log
    assert 'app.py", line 10 in moody' in log and "synth-ai resume" in log
    assert "selectors.py" not in log


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "misdeed"),
    [("IN_APP", SEGFAULT), ("IN_APP", REGEX), ("IN_JUDGE", EXIT), ("IN_JUDGE", REGEX)],
)
def test_resume_gets_past_the_seed_and_says_how(where, misdeed):
    write_project()
    env, is_app = {where: misdeed}, where == "IN_APP"
    # The limit that counts is that of a call in flight.
    ended = run_cli("eval", "--timeout", 2 if is_app else 600, env=env, expect=None, timeout=60)
    assert ended.returncode != 0 and ("in moody" if is_app else "in judge") in ended.stderr
    assert ("froze" in ended.stderr) == (misdeed == REGEX)
    log = run_cli("resume", env=env, expect=3 if is_app else 0).stderr
    assert "Going on with --processes 1" in log
    assert ("seed 1 (the app)" if is_app else "seed 4 (judge `j`)") in log
    lost = [row["seed"] for row in exported() if row["judge_scores"].get("j") is None]
    assert lost == [1 if is_app else 4] and not notes()


@pytest.mark.slow
def test_an_exit_that_was_imported_by_name_is_no_success():
    write_project()
    for command in (["eval"], ["resume", "--processes", 0]):
        assert "in moody" in run_cli(*command, env={"IN_APP": "_exit(0)"}, expect=1).stderr


@pytest.mark.slow
def test_resume_stays_in_this_process_if_told_to():
    write_project()
    run_cli("eval", env={"IN_APP": EXIT}, expect=1)
    assert "--processes" not in run_cli("resume", "--processes", 0).stderr
    assert not notes()


@pytest.mark.slow
def test_a_seed_that_gets_the_process_killed_is_passed_in_the_end():
    write_project()
    env = {"IN_APP": "import time; time.sleep(0.5); os.kill(os.getpid(), 9)"}
    log = run_cli("eval", env=env, expect=-9).stderr
    assert "ended without warning while running seed 1 (the app)" in log
    assert "--processes" not in run_cli("resume", env=env, expect=-9).stderr
    assert "Going on with --processes 1" in run_cli("resume", env=env, expect=3).stderr
    assert [row["seed"] for row in exported() if row["status"] != "scored"] == [1]


def test_the_apps_own_forks_may_exit_and_crash():
    write_project()
    forks = (
        "for deed, status in (('os._exit(0)', 0), ('ctypes.string_at(0)', -11)):\n"
        "    pid = os.fork() or exec(deed)\n"
        "    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == status"
    )
    assert "Error" not in run_cli("eval", env={"IN_APP": forks}).stderr
    assert not notes()


@pytest.mark.slow
def test_a_stopped_process_is_not_frozen():
    write_project()
    env = {"IN_APP": "import time; open('here', 'w'); time.sleep(0.5)"}
    with started("eval", "--timeout", 1, "--max-error-rate", 1, env=env) as process:
        wait_until(Path("here").exists)
        process.send_signal(signal.SIGSTOP)
        time.sleep(8)
        process.send_signal(signal.SIGCONT)
        assert process.wait(60) == 0


@pytest.mark.slow
def test_a_second_ctrl_c_ends_a_frozen_run():
    write_project()
    env = {**os.environ, "IN_APP": f"open('here', 'w'); {REGEX}"}
    command = [sys.executable, "-m", "synth_ai", "eval", "--timeout=600"]
    command.append("--set=judge.j.judge_timeout=600")
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, process_group=0) as process:
        try:
            wait_until(Path("here").exists)
            for _ in range(2):
                time.sleep(1.5)
                os.killpg(process.pid, signal.SIGINT)
            assert b"in moody" in process.communicate(timeout=30)[1]
        finally:
            process.kill()


@pytest.mark.slow
def test_resume_says_why_it_cannot_use_a_child_process():
    Path("script.py").write_text(
        "import os, sys, threading, synth_ai\n"
        "lock = threading.Lock()\n"
        "play = lambda seed, policy: lock.locked() or sys.argv[1:] != [] or os._exit(0)\n"
        "app = synth_ai.task_app('a', tasks=[0])(play)\n"
        "synth_ai.evaluate(app, resume=(sys.argv[1:] or [None])[0])"
    )
    first, second = (
        subprocess.run([sys.executable, "script.py", *more], capture_output=True, text=True)
        for more in ([], ["latest"])
    )
    assert (first.returncode, second.returncode) == (1, 0)
    assert "That may happen again. The app has no file" in second.stderr
