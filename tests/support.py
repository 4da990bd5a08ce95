"""Helpers for driving the real command, real servers and the optional outside parts."""

import contextlib
import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.forks import Forked, can_fork

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
SHARED = ROOT.parent / "shared"
COMMAND = [sys.executable, "-m", "synth_ai"]


def need(present, why):
    """Skip without an outside part. `.ci/run` provides them all, so there it is a failure."""
    if not present:
        (pytest.fail if os.environ.get("SYNTH_TEST_ALL") else pytest.skip)(why)


def run_cli(*args, expect=0, timeout=120, input="", **options):
    """Run `synth-ai` in a process of its own, and check its exit code unless `expect` is None."""
    with started(*args, stdin=subprocess.PIPE, **options) as process:
        printed = process.communicate(input, timeout)
    result = subprocess.CompletedProcess(process.args, process.returncode, *printed)
    if expect is not None:
        assert result.returncode == expect, f"{result.stdout}\n{result.stderr}"
    return result


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


@contextlib.contextmanager
def started(
    *args, cwd=None, env=None, stdin=subprocess.DEVNULL, output=subprocess.PIPE, fresh=False
):
    """`synth-ai` in the background, killed on leaving if it still runs.

    It is a fork that has everything imported, unless `fresh` asks for a new interpreter or a
    variable was changed that only a new one would read.
    """
    args, env = list(map(str, args)), {**os.environ, **(env or {})}
    options = {"cwd": cwd, "env": env, "stdin": stdin, "stdout": output, "stderr": output}
    if fresh or os.environ.get("SYNTH_TEST_FRESH") or not can_fork(env):
        process = subprocess.Popen([*COMMAND, *args], text=True, **options)
    else:
        process = Forked(args, **options)
    with process:
        try:
            yield process
        finally:
            process.kill()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what="the condition", seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def wait_for_port(port):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(listening, f"port {port}")


def cli_json(*args, **options):
    return strict_json(run_cli(*args, "--json", **options).stdout)


def exported(*args, **options):
    """The rollouts of a stored run, through `export`."""
    return [strict_json(line) for line in run_cli("export", *args, **options).stdout.splitlines()]


def query(sql, database="traces/v3/synth_ai.db"):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return connection.execute(sql).fetchall()


def count_scored(database="traces/v3/synth_ai.db"):
    """Safe to poll while a run is still creating its database."""
    try:
        if Path(database).exists():
            return query("SELECT count(*) FROM run_slots WHERE status = 'scored'", database)[0][0]
    except sqlite3.OperationalError:
        pass
    return 0
