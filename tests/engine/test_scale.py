"""Concurrency that is really reached, and memory that stays flat."""

import asyncio
import os
import resource
import subprocess
from pathlib import Path

import pytest

from synth_ai import evaluate
from tests.app_server import AppServer
from tests.model_server import refusal
from tests.support import COMMAND, query, strict_json


def eval_with_file_limit(server, limits, *flags):
    return subprocess.run(
        [*COMMAND, "eval", *server.flags, "--json", "--retries", "0", *map(str, flags)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits),
        capture_output=True,
        text=True,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("concurrency", "rollouts"), [(256, 256), (1000, 5000)])
def test_the_whole_concurrency_is_reached_whatever_the_file_limit(concurrency, rollouts):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(4096, hard), hard))
    all_open = asyncio.Barrier(concurrency)

    async def once_all_are_open(*_):
        await all_open.wait()
        return 1

    with AppServer(once_all_are_open) as server:
        flags = ["--seeds", f"1-{rollouts}", "--concurrency", concurrency, "--timeout", 60]
        result = eval_with_file_limit(server, (128, hard), *flags)
    assert strict_json(result.stdout)["arms"][0]["scored"] == rollouts


@pytest.mark.slow
def test_a_file_limit_that_cannot_be_raised_is_named():
    with AppServer() as server:
        result = eval_with_file_limit(server, (256, 256), "--concurrency", 1000)
    assert (result.returncode, "ulimit -n" in result.stderr) == (1, True)


@pytest.mark.slow
def test_waiting_for_a_turn_is_not_latency():
    async def slow(*_):
        await asyncio.sleep(0.05)
        return 1

    with AppServer(slow) as server:
        evaluate(url=server.origin, model="m", seeds="0-9")
    spans = query("SELECT started_at, latency_s FROM run_attempts ORDER BY position")
    assert sum(latency for _, latency in spans[:-1]) <= spans[-1][0] - spans[0][0]


@pytest.mark.slow
def test_auto_finds_what_a_refusing_server_can_take():
    open_now, seen = 0, []

    async def takes_twenty(*_):
        nonlocal open_now
        if open_now >= 20:
            return refusal(429)
        open_now += 1
        seen.append(open_now)
        await asyncio.sleep(0.1)
        open_now -= 1
        return 1

    with AppServer(takes_twenty) as server:
        [arm] = evaluate(url=server.origin, model="m", seeds="0-399", concurrency="auto").arms
    assert (arm.scored, max(seen) >= 16) == (400, True)
    assert arm.attempts < 400 * 1.25


@pytest.mark.slow
def test_memory_does_not_grow_with_the_run():
    Path("app.py").write_text(
        "from synth_ai import task_app\n"
        "@task_app('big', tasks=lambda seed: seed)\n"
        "async def big(seed, policy, episode):\n"
        "    episode.step('x' * 100_000, 'y', 1)\n"
        "    return 1\n"
    )

    def peak(*args, code=0):
        process = subprocess.Popen([*COMMAND, *map(str, args)], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == code
        return usage.ru_maxrss

    def peaks(seeds):
        start = ["eval", "--seeds", f"1-{seeds}", "--concurrency", 8]
        resume = ["resume", "--seeds", f"1-{2 * seeds}"]
        return peak(*start), peak(*resume), peak("export")

    for few, many in zip(peaks(100), peaks(1000), strict=True):
        assert many < 1.3 * few
    Path("traces/v3/synth_ai.db").unlink()
