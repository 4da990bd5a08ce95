"""What someone at a terminal of 80 by 24 sees."""

import contextlib
import os
import pty
import re
import shlex
import subprocess
import termios
from pathlib import Path

import pytest
from rich.cells import cell_len

from synth_ai.report.plain import table
from tests.support import COMMAND, run_cli
from tests.viewer.samples import run_replies

pytestmark = pytest.mark.slow

APP = """
from synth_ai import task_app

@task_app("quiz", tasks=[{"n": n, "topic": f"topic {n % 12}"} for n in range(60)])
async def quiz(task, policy):
    if task["n"] in (7, 17):
        raise ValueError("the calculator is on fire " * 9)
    is_wrong = task["n"] % len(policy.model) == 1
    return {
        "score": not is_wrong,
        "completion": "<think>hm</think>" + "\\x1b[2J不知道" * 40 if is_wrong else "Yes",
        "metrics": {f"m{n}": task["n"] % (n + 2) for n in range(8)},
        "usage": {"input_tokens": 10, "output_tokens": 5, "cost_usd": 0.01},
    }
"""
EVAL = ("eval", "app.py", "--seeds", "all", "--group-by", "topic", "--retries", "0")


def at_a_terminal(*args, is_log_shown=False):
    Path("app.py").write_text(APP)
    terminal, seat = pty.openpty()
    termios.tcsetwinsize(seat, (24, 80))
    shown, log = b"", seat if is_log_shown else subprocess.DEVNULL
    with subprocess.Popen([*COMMAND, *args], stdin=subprocess.DEVNULL, stdout=seat, stderr=log):
        os.close(seat)
        with contextlib.suppress(OSError):
            while part := os.read(terminal, 65536):
                shown += part
    os.close(terminal)
    return shown.decode().replace("\r\n", "\n")


@pytest.mark.parametrize("models", [["small"], ["small", "larger"], ["small", "larger", "largest"]])
def test_a_run_ends_with_one_screen(models):
    flags = [word for model in models for word in ("--model", model)]
    shown = at_a_terminal(*EVAL, *flags, "--max-error-rate", "0.1", "--fail-under", "0.9")
    lines = shown.splitlines()
    assert max(map(cell_len, lines)) <= 80 and "\x1b" not in shown, shown
    assert len(lines) <= 22, shown
    assert re.search(r"0\.793 +\[0\.672, 0\.877\]", shown) and "$0.5800" in shown
    assert re.search(rf"{2 * len(models)} x ValueError: the calc.* \(seed 7, 17\)", shown)
    assert re.search(r"Worst seeds.*\n1 .* 0\.000 +\\x1b\[2J不知道.*\n\d", shown)
    note = f"Note: {'Each arm: ' * (len(models) > 1)}2 attempts reported no usage"
    assert shown.count("Note: ") == shown.count(note) == 1
    assert "Gate FAILED" in shown and "Prompt" not in shown
    assert "on fire" in run_cli(*shlex.split(lines[-1].removeprefix("Next: synth-ai "))).stdout


def test_show_has_what_the_screen_left_out_and_a_pipe_gets_the_lines_for_scripts():
    ending = at_a_terminal(*EVAL, "--model", "small", "--verbose", is_log_shown=True)
    assert "seed=0 score=1.000" in ending and "status=200" not in ending and "m7" not in ending
    assert "58 of 60 rollouts scored, 2 failed; 0.767 with failures as zero." in ending
    shown = at_a_terminal("show")
    assert shown.count("\ntopic ") == 13 and "\nm7 " in shown and "Prompt" not in shown
    assert run_cli("show").stdout.startswith("Eval complete: 58 ok, 2 failed;")


def test_the_worst_seeds_go_by_the_chosen_score_and_leave_out_the_best(trace_db):
    run_replies(trace_db, [0.5, 1, 0.25], judges={"place": lambda payload: payload["seed"]})
    for flags, worst in (
        ([], [("2", "0.250"), ("0", "0.500")]),
        (["--score", "place", "--lower-is-better"], [("2", "2.000"), ("1", "1.000")]),
    ):
        shown = at_a_terminal("show", "--trace-db", trace_db, *flags)
        assert re.findall(r"\n(\d) +([\d.]+)", shown.partition("Worst seeds")[2]) == worst


def test_show_says_how_a_stopped_run_goes_on():
    at_a_terminal(*EVAL, "--model", "small", "--concurrency", "1", "--budget-usd", "0.02")
    assert at_a_terminal("show").splitlines()[-1].startswith("To go on: synth-ai resume ")


def test_the_advice_for_one_arm_is_enough_for_the_whole_run():
    at_a_terminal(*EVAL, "--model", "a", "--model", "bb", "--budget-usd", "0.1")
    whole, one = (at_a_terminal("show", run).splitlines()[-1] for run in ("latest", "latest:a"))
    assert "--budget-usd" in whole and one == whole


def test_a_decided_run_has_no_pending_rollout_in_any_group():
    shown = at_a_terminal(
        *EVAL, *("--model", "a", "--model", "bb", "--stop-when-decided", "--concurrency", "1")
    ) + at_a_terminal("show")
    assert re.search(r"topic \d+ .* not needed", shown) and "pending" not in shown, shown


def test_wide_characters_keep_a_table_in_line():
    lines = table(["Topic", "Mean"], [["日本語", "1"], ["Zürich", "0"]])
    assert lines == ["Topic   Mean", "日本語  1", "Zürich  0"]
