import asyncio
import gc
import weakref
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from synth_ai.runtime.mailbox import Mailbox, awaitable


def test_every_result_of_many_threads_reaches_its_own_waiter():
    async def main():
        with ThreadPoolExecutor(16) as pool:
            futures = [awaitable(pool.submit(divmod, 1000, n)) for n in range(2000)]
            return await asyncio.wait_for(asyncio.gather(*futures, return_exceptions=True), 60)

    error, *results = asyncio.run(main())
    assert isinstance(error, ZeroDivisionError)
    assert results == [divmod(1000, n) for n in range(1, 2000)]


@pytest.mark.parametrize("side", [0, 1])
def test_cancelling_either_side_cancels_the_other(side):
    async def main():
        both = (source := Future(), copy := awaitable(source))
        both[side].cancel()
        await asyncio.wait([copy], timeout=60)
        return [each.cancelled() for each in both]

    assert asyncio.run(main()) == [True, True]


def test_a_letter_that_raises_holds_up_no_other():
    async def main():
        loop, arrived, errors = asyncio.get_running_loop(), asyncio.Event(), []
        loop.set_exception_handler(lambda _, context: errors.append(type(context["exception"])))
        mailbox = Mailbox(loop)
        mailbox.post(divmod, 1, 0)
        mailbox.post(arrived.set)
        await asyncio.wait_for(arrived.wait(), 60)
        return errors

    assert asyncio.run(main()) == [ZeroDivisionError]


def test_a_result_that_comes_too_late_keeps_no_loop_alive():
    async def main(source):
        awaitable(source)
        return weakref.ref(asyncio.get_running_loop())

    late = Future()
    loop = asyncio.run(main(late))
    late.set_result(1)
    del late
    gc.collect()
    assert loop() is None
