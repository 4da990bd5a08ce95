"""Runs that mix every feature, held against what a scripted model knows to be true.

SYNTH_TEST_DRAWS=500 draws more. A new feature of the engine belongs in `World.draw`.
"""

import os
import sqlite3
import subprocess
from collections import Counter
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from tests.model_server import ModelServer
from tests.sandbox.driving import need_bubblewrap
from tests.support import query, run_cli, started, strict_json, wait_until
from tests.truth.expected import Expected
from tests.truth.world import USER_TOKENS, World


def sit(*args):
    result = run_cli(*args, "--json", expect=None)
    assert result.stdout, result.stderr
    return result.returncode, strict_json(result.stdout)


def killed(world, *args):
    """At a moment when all that was billed is stored, or else the ledger could not be matched."""

    def is_stuck():
        finished = "SELECT count(*) FROM run_slots s JOIN runs ON id = run_id WHERE name = 'drawn'"
        try:
            [(planned,)] = query(finished)
            [(done,)] = query(f"{finished} AND s.status != 'pending'")
            [(greeted,)] = query(
                "SELECT count(*) FROM run_calls JOIN runs ON id = run_id "
                "WHERE name = 'drawn' AND role = 'user' AND run_calls.status = 'made'"
            )
        except sqlite3.OperationalError:
            return False
        is_stored = planned and greeted == len(world.user_calls)
        return is_stored and done == len(world.entries()) >= world.kill_after

    world.hangs_after = world.kill_after
    with started(*args, output=subprocess.DEVNULL) as process:
        wait_until(lambda: process.poll() is not None or is_stuck(), "the moment to kill")
    world.hangs_after = None
    # A crash costs nothing, so the kill may come before it is stored. Then it has not happened.
    stored = query(
        "SELECT s.arm, seed, repeat FROM run_slots s JOIN runs ON id = s.run_id "
        "JOIN run_attempts a USING (run_id, position) "
        "WHERE name = 'drawn' AND a.error LIKE '%did not start%'"
    )
    for slot in world.slots():
        if (slot[0] if len(world.models) > 1 else "default", *slot[1:]) not in stored:
            Path(" ".join(map(str, slot))).unlink(missing_ok=True)


def check(world, code, summary):
    expected = Expected(world)
    for arm, reported in zip(expected.arms, summary["arms"], strict=True):
        figures = arm.figures(world.has_judge)
        found = {path: reduce(getitem, path.split("."), reported) for path in figures}
        assert found == pytest.approx(figures), arm.model
        assert sum(cause["count"] for cause in reported["failures"]) == len(arm.failed)
    for truth, reported in zip(expected.comparisons, summary["comparisons"], strict=True):
        found = {key: reported[key] for key in ("pairs", "delta", "verdict")}
        assert found | {"p": reported["p_value_raw"]} == pytest.approx(truth, abs=1e-9)
    assert code == expected.exit_code, summary["stop_reason"]
    assert code != 0 or all(gate["passed"] for gate in summary["gates"])

    entries = world.entries()
    assert set(Counter(entry[:2] for entry in entries).values()) <= {1}, "asked twice in a sitting"
    for slots in ([e.slot for e in entries if e.finish], [slot for slot, _ in world.user_calls]):
        assert len(set(slots)) == len(slots), "a call was paid for twice"
    spent = [entry.input_tokens + entry.output_tokens for entry in entries]
    spent = sorted(spent + [sum(USER_TOKENS)] * len(world.user_calls))
    if world.budget_tokens:
        assert sum(spent[: -world.concurrency]) < world.budget_tokens
    if any(arm.pending for arm in expected.arms):
        assert sum(spent) >= world.budget_tokens


def check_replay(world, url):
    """The server is gone, and the scores are the same."""
    flags = ["--replay", "drawn", "--replay-only", *world.flags(url, world.models)]
    _, summary = sit("eval", world.app, *flags)
    for arm, reported in zip(Expected(world).arms, summary["arms"], strict=True):
        figures = arm.figures(world.has_judge)
        paths = figures.keys() & {"scored", "official.mean", "judges.q.mean"}
        found = {path: reduce(getitem, path.split("."), reported) for path in paths}
        assert found == pytest.approx({path: figures[path] for path in paths})
        assert reported["calls"]["made"] == 0


@pytest.mark.parametrize(
    "number",
    [
        pytest.param(number, marks=[pytest.mark.slow] * (number >= 4))
        for number in range(int(os.environ.get("SYNTH_TEST_DRAWS", 36)))
    ],
)
def test_every_figure_and_exit_code_is_the_true_one(number):
    world = World.draw(number)
    if world.uses_sandbox:
        need_bubblewrap()
    with ModelServer(world.answer) as server:
        if world.baseline:
            world.write_files()
            earlier = world.flags(server.url, world.baseline)
            assert sit("eval", world.app, "--name", "earlier", *earlier)[0] == 0
        world.sitting = 1
        world.write_files()
        flags = [*world.flags(server.url, world.models), *world.gate_flags()]
        if world.kill_after is None:
            check(world, *sit("eval", world.app, "--name", "drawn", *flags))
        else:
            killed(world, "eval", world.app, "--name", "drawn", *flags)
        for left in reversed(range(world.resumes or world.kill_after is not None)):
            world.sitting += 1
            # Under a budget, some of the failed rollouts might not be reached.
            world.is_mended = world.mends_app and not left and not world.budget_tokens
            world.write_files()
            world.budget_tokens = world.budget_tokens and world.budget_tokens * 2
            more = ["--budget-tokens", world.budget_tokens or "none"]
            check(world, *sit("resume", "drawn", *more))
    if world.is_replayed and any(entry.finish for entry in world.entries()):
        check_replay(world, server.url)
