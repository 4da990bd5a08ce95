"""A worker's calls go through the driver's desk. Here the two ends share a socket pair."""

import asyncio
import contextlib
import socket
import time

import pytest

from synth_ai.inference.call_log import CallLog
from synth_ai.inference.calls import ENDED_FIRST, Desk, Refused
from synth_ai.inference.client import complete
from synth_ai.inference.completion import Usage
from synth_ai.inference.errors import ModelError, ModelUnreachable, NotReplayed
from synth_ai.runtime.user_loop import DeadlinePassed, UserLoop
from synth_ai.workers.channel import Channel
from synth_ai.workers.exchange import Exchange, Station
from tests.app_server import never
from tests.model_server import ModelServer, once_all_are_open, refusal, says
from tests.support import free_port, wait_until


def chat(url, desk, text="Hi", **how):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    return complete(url, body, desk=desk, **how)


def exchanged(work, desk, timeout=60, patience=None, until=None):
    """The result of `work(its desk)`. The seconds that each message may take go in `patience`."""

    async def perform(remote):
        try:
            return await user_loop.run(lambda: work(remote), timeout, remote)
        except DeadlinePassed:
            return "timeout"

    async def main():
        driver, worker = [await Channel.over(end) for end in socket.socketpair()]
        station = Station(perform)
        ends = [asyncio.create_task(end) for end in (driver.listen(), worker.serve(station.handle))]

        def ask(message, seconds):
            if patience is not None:
                patience.append(seconds)
            return driver.call(message)

        running = asyncio.create_task(Exchange(ask, desk, timeout).run(()))
        try:
            if until:
                return await until(running)
            return await running
        finally:
            driver.close()
            worker.close()
            await asyncio.gather(*ends)

    user_loop = UserLoop.on_new_thread()
    try:
        return asyncio.run(main())
    finally:
        user_loop.stop()


def test_work_with_no_call_takes_one_message():
    async def work(desk):
        await asyncio.sleep(0.1)
        return 7

    assert (exchanged(work, Desk(), patience=(messages := [])), len(messages)) == (7, 1)


def test_the_driver_records_and_retries_what_the_worker_sends():
    async def work(desk):
        return [(await chat(server.url, desk, api_key="Zq81xKw0")).text for _ in range(2)]

    with ModelServer("a", refusal(503, retry_after=0), "b") as server:
        assert exchanged(work, log := CallLog()) == ["a", "b"]
    assert [entry["answer"]["message"]["content"] for entry in log.entries] == ["a", "b"]
    assert [each.headers["authorization"] for each in server.requests] == ["Bearer Zq81xKw0"] * 3


def test_parallel_calls_are_in_flight_together_and_each_gets_its_own_answer():
    async def work(desk):
        async def one(number):
            await asyncio.sleep(0.01 * number)
            return (await chat(server.url, desk, str(number))).text

        return await asyncio.gather(*map(one, range(12)))

    with ModelServer(once_all_are_open(12, lambda request: says(request.prompt))) as server:
        assert exchanged(work, log := CallLog()) == [str(number) for number in range(12)]
    assert len(log.entries) == 12


async def error_of(url, desk):
    with pytest.raises(ModelError) as raised:
        await chat(url, desk, retries=1)
    return type(raised.value), str(raised.value), vars(raised.value)


@pytest.mark.slow
def test_an_error_reaches_the_app_as_it_does_in_one_process():
    with ModelServer(refusal(429, "slow down", retry_after=0)) as server:
        here = asyncio.run(error_of(server.url, Desk()))
        assert exchanged(lambda desk: error_of(server.url, desk), Desk()) == here
    assert here[2]["status"] == 429 and "(tried 2 times)" in here[1]
    nowhere = f"http://127.0.0.1:{free_port()}"
    assert exchanged(lambda desk: error_of(nowhere, desk), Desk())[0] is ModelUnreachable


def test_the_driver_can_refuse_a_call_unsent():
    class Refusing(Desk):
        async def _answer(self, *_):
            error = NotReplayed("no")
            error.usage = Usage(3, 4)
            raise error

    with ModelServer() as server:
        kind, text, fields = exchanged(lambda desk: error_of(server.url, desk), Refusing())
    assert (kind, text, fields["usage"], server.requests) == (NotReplayed, "no", Usage(3, 4), [])


def test_a_call_that_the_app_gives_up_is_ended_at_both_ends():
    async def work(desk):
        call = asyncio.create_task(chat(server.url, desk))
        await asyncio.to_thread(wait_until, lambda: server.requests)
        call.cancel()
        await asyncio.to_thread(wait_until, lambda: log.entries)
        return (await chat(server.url, desk)).text

    log = CallLog()
    with ModelServer(never, "b") as server:
        assert exchanged(work, log) == "b"
    assert [entry["error"] for entry in log.entries] == [ENDED_FIRST, None]


@pytest.mark.slow
def test_a_wait_on_the_driver_moves_the_workers_deadline_and_its_patience():
    class Waiting(Desk):
        since, until = None, float("inf")

        @property
        def extra_seconds(self):
            return min(time.monotonic(), self.until) - self.since if self.since else 0

        async def _answer(self, *call):
            self.since = time.monotonic()
            await asyncio.sleep(3)
            self.until = time.monotonic()
            return await super()._answer(*call)

    with ModelServer("a") as server:
        asyncio.run(chat(server.url, Desk()))  # Its imports are not to take the time.
        reply = exchanged(lambda desk: chat(server.url, desk), Waiting(), 2, patience := [])
    assert reply.text == "a" and min(patience) > 0 and len(patience) < 20


def test_the_time_of_a_replayed_call_counts_on_the_worker():
    class Replaying(Desk):
        extra_seconds = 0

        async def _answer(self, *call):
            self.extra_seconds = -600
            return await super()._answer(*call)

    with ModelServer(never) as server:
        assert exchanged(lambda desk: chat(server.url, desk), Replaying(), 600) == "timeout"


def test_work_that_the_driver_gives_up_ends_and_can_spend_no_more():
    seen = []

    async def stubborn(desk):
        for _ in range(3):
            try:
                await chat(server.url, desk)
            except BaseException as error:
                seen.append(type(error))

    async def give_up(running):
        await asyncio.to_thread(wait_until, lambda: server.requests)
        running.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await running
        await asyncio.to_thread(wait_until, lambda: len(seen) == 3 and log.entries)

    with ModelServer(never) as server:
        exchanged(stubborn, log := CallLog(), until=give_up)
    assert (seen[-1], len(server.requests), log.entries[0]["error"]) == (Refused, 1, ENDED_FIRST)
