"""One rollout of a real program."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

from synth_ai.engine.intake import read_result
from synth_ai.errors import AppError
from synth_ai.redaction import Redactor
from synth_ai.runtime.programs import with_absolute_paths
from synth_ai.targets.command import CommandTarget
from synth_ai.task._context import RolloutContext
from synth_ai.tomlfiles import find_path
from tests.command.processes import assert_ends, written_pid

KEY = "sk-live-4f9a1c7e2b8d6035aa71"


def roll_out(command, timeout=60, request=None):
    target = CommandTarget(["sh", "-c", command] if isinstance(command, str) else command)
    outcome = asyncio.run(target.rollout(request or {}, timeout, RolloutContext()))
    return read_result(outcome.result, Redactor.from_environment())


def test_the_request_goes_in_and_a_bare_score_is_a_reply():
    reading = roll_out('printf \'{"score": 0.5, "got": %s}\' "$(cat)"', request={"é": "\u2028"})
    assert (reading.failure, reading.reply.score) == (None, 0.5)
    assert reading.reply.data["got"] == {"é": "\u2028"}


def test_each_rollout_has_an_empty_workspace_and_home_that_are_then_removed(monkeypatch):
    monkeypatch.setenv("INHERITED", "yes")
    script = """
import json, os
names = ["HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME", "TMPDIR", "PWD"]
files = [f for _, _, found in os.walk("..") for f in found]
for name in names:
    open(os.path.join(os.environ[name], "trace"), "w")
os.mkdir("locked"), open("locked/file", "w"), os.chmod("locked", 0)
print(json.dumps({"score": 1, "files": files, "cwd": os.getcwd(), "env": dict(os.environ)}))
"""
    first, second = (roll_out([sys.executable, "-c", script]).reply.data for _ in range(2))
    assert first["files"] == second["files"] == []
    assert first["cwd"] != second["cwd"] and first["env"]["HOME"] != second["env"]["HOME"]
    assert (first["env"]["PWD"], first["env"]["INHERITED"]) == (first["cwd"], "yes")
    assert not Path(first["cwd"]).parent.exists()


def test_a_virtual_environments_python_stays_that_python():
    script = "import json, sys; print(json.dumps({'prefix': sys.prefix}))"
    relative = os.path.relpath(sys.executable)
    found = roll_out([relative, "-c", script]).reply.data["prefix"]
    assert os.path.realpath(found) == os.path.realpath(sys.prefix)


@pytest.mark.parametrize(
    ("script", "kind", "words"),
    [
        ("exit 3", "nonzero exit", "exited with code 3: last words"),
        ("kill -9 $$", "nonzero exit", "killed by signal SIGKILL"),
        ("true", "not JSON", "stdout is empty"),
        ("echo starting; echo '{\"score\": 1}'", "not JSON", "all else to stderr"),
        ("echo '{\"score\": NaN}'", "bad score", "not a finite number"),
        ("echo '{\"aborted\": true}'", "aborted", "aborted"),
        ("yes", "reply too large", "64 MiB"),
    ],
)
def test_a_failure_has_its_cause_and_the_end_of_stderr(script, kind, words):
    failure = roll_out(f"seq 20000 >&2; echo last words >&2; {script}").failure
    assert (failure.kind, failure.retryable) == (kind, False)
    assert words in failure.message
    assert failure.detail.endswith("20000\nlast words") and len(failure.detail) < 13_000


def test_stdout_that_is_no_reply_is_kept():
    assert "starting" in roll_out("echo starting").failure.detail


def test_exit_code_75_asks_for_a_retry():
    assert roll_out("exit 75").failure.retryable


@pytest.mark.slow
def test_no_grandchild_outlives_a_timeout(tmp_path):
    failure = roll_out(f"echo slow >&2; sleep 600 & echo $! > {tmp_path}/pid; wait", 1.5).failure
    assert (failure.kind, failure.detail) == ("timeout", "slow")
    assert_ends(written_pid("pid"))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="descendants are found through /proc")
def test_nor_does_one_in_a_session_of_its_own(tmp_path):
    assert roll_out(f"setsid sleep 600 & echo $! > {tmp_path}/pid; wait", 1.5).failure
    assert_ends(written_pid("pid"))


def test_no_grandchild_outlives_a_normal_exit(tmp_path):
    reading = roll_out(f"sleep 600 & echo $! > {tmp_path}/pid; echo '{{\"score\": 1}}'")
    assert reading.reply.score == 1
    assert_ends(written_pid("pid"))


@pytest.mark.parametrize("kept", [1, 5, 7, 12, len(KEY)])
def test_no_stump_of_a_key_is_left_where_stderr_is_cut(monkeypatch, kept):
    monkeypatch.setenv("AGENT_API_KEY", KEY)
    Path("log").write_text(f"key={KEY}" + " " * (8192 - kept - len(KEY)) + KEY)
    failure = roll_out(f"cat {Path('log').absolute()} >&2; exit 1").failure
    assert failure.detail == "[redacted]"


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("./missing", "no such file"),
        ("no-such-program", "not on PATH"),
        ("agent", "write ./agent"),
        ("./agent", "chmod"),
        ("python agent.py", "each word as its own item"),
    ],
)
def test_a_program_that_cannot_run_is_refused_at_once(program, cause):
    Path("agent").write_text("")
    with pytest.raises(AppError, match=cause):
        CommandTarget([program])


def test_a_script_with_a_broken_first_line_stops_the_run():
    Path("agent").write_text("#!/bin/sh\r\necho\r\n")
    Path("agent").chmod(0o755)
    failure = roll_out(["./agent"]).failure
    assert failure.misconfigured and "#!" in failure.message


def test_only_arguments_that_look_like_paths_and_exist_are_made_absolute(tmp_path):
    Path("config/data").mkdir(parents=True)
    for name in ("test", "here.py", "config/here.py", "config/beside.json"):
        Path(name).touch()
    kept = [
        "test",
        "out.json",
        ".",
        "org/model",
        "0.5",
        "~nobody.x",
        "a." * 3000,
        json.dumps("\0."),
    ]
    written = ["run", "here.py", "beside.json", "--file=beside.json", "./data", *kept]
    config = Path("config/eval.toml")
    assert with_absolute_paths(written, lambda file: find_path(file, config)) == [
        *("run", f"{tmp_path}/here.py", f"{tmp_path}/config/beside.json"),
        *(f"--file={tmp_path}/config/beside.json", f"{tmp_path}/config/data", *kept),
    ]
