import asyncio
import contextlib
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from synth_ai.runtime import turns as module
from synth_ai.runtime.turns import turn_taking_loop


@pytest.fixture
def turns(monkeypatch):
    """Those of a process that counts as busy, with no loop of another test among them."""
    own, threads = module.Turns(), threading.enumerate()
    take = own.take
    own.take = lambda taker: threading.current_thread() in threads or take(taker)
    monkeypatch.setattr(module, "turns", own)
    monkeypatch.setattr(module, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(module, "_BUSY_COUNT_A_SECOND", 0)
    monkeypatch.setattr(module, "_BUSY_SHARE", -1)
    monkeypatch.setattr(module, "PATIENCE_SECONDS", 600)
    return own


def on_loops(*works):
    def run(work):
        with asyncio.Runner(loop_factory=turn_taking_loop) as runner:
            return runner.run(work())

    with ThreadPoolExecutor(len(works)) as pool:
        return list(pool.map(run, works))


def test_busy_loops_do_not_work_at_once_and_all_get_through(turns):
    inside, seen = [], []

    async def work():
        for _ in range(20):
            inside.append(None)
            time.sleep(0.0005)
            seen.append(len(inside))
            inside.pop()
            await asyncio.sleep(0.001)

    on_loops(work, work, work)
    assert seen == [1] * 60
    assert turns.holder is None


@pytest.mark.parametrize("why", ["patience", "idle", "few rollouts", "timed"])
def test_a_loop_that_blocks_holds_up_no_other(turns, monkeypatch, why):
    both = threading.Barrier(2)

    async def block():
        return both.wait(60)

    if why == "patience":
        monkeypatch.setattr(module, "PATIENCE_SECONDS", 0.01)
    elif why == "idle":
        monkeypatch.setattr(module, "_BUSY_SHARE", 1e9)
    elif why == "few rollouts":
        monkeypatch.setattr(module, "_BUSY_COUNT_A_SECOND", 400)
    with turns.suspended() if why == "timed" else contextlib.nullcontext():
        assert sorted(on_loops(block, block)) == [0, 1]
    assert turns.holder is None


def test_sockets_that_always_have_more_keep_no_other_waiting(turns, monkeypatch):
    monkeypatch.setattr(module, "_SOCKETS_IN_A_ROUND", 3)
    served = []

    async def work():
        loop = asyncio.get_running_loop()
        with contextlib.ExitStack() as stack:
            for number in range(10):
                ours, theirs = map(stack.enter_context, socket.socketpair())
                theirs.send(b"never read")
                loop.add_reader(ours, served.append, number)
                stack.callback(loop.remove_reader, ours)
            while len(served) < 30:
                await asyncio.sleep(0)

    on_loops(work)
    assert sorted(served[:30]) == sorted([*range(10)] * 3)


@pytest.mark.parametrize(("attempts", "calls", "is_busy"), [(3, 3, 0), (5, 0, 1), (0, 5, 1)])
def test_a_rollout_and_its_one_call_count_once(turns, monkeypatch, attempts, calls, is_busy):
    monkeypatch.setattr(module, "_BUSY_COUNT_A_SECOND", 4)
    turns._last_look = (time.monotonic() - 1000, time.process_time())
    turns.attempts, turns.calls = 1000 * attempts, 1000 * calls
    assert turns._are_needed() == is_busy


def test_a_program_keeps_the_kind_of_loop_that_it_chose(monkeypatch):
    class Own(asyncio.SelectorEventLoop):
        pass

    monkeypatch.setattr(asyncio, "new_event_loop", Own)
    with contextlib.closing(turn_taking_loop()) as loop:
        assert type(loop) is Own
