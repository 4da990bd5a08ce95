import asyncio
import gc
import weakref
from concurrent.futures import Future, ThreadPoolExecutor, wait

import pytest

from synth_ai.inference import background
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


@pytest.mark.parametrize("kind", [asyncio.CancelledError, RuntimeError])
def test_an_interrupt_while_the_loop_is_being_woken_loses_no_letter(kind):
    async def main():
        loop, arrived = asyncio.get_running_loop(), asyncio.Queue()

        def interrupted(*_, **__):
            del loop.call_soon_threadsafe
            raise kind

        loop.call_soon_threadsafe, mailbox = interrupted, Mailbox(loop)
        with pytest.raises(kind):
            mailbox.post(arrived.put_nowait, 1)
        mailbox.post(arrived.put_nowait, 2)
        return [await asyncio.wait_for(arrived.get(), 10) for _ in range(2)]

    assert asyncio.run(main()) == [1, 2]


def test_whoever_waits_for_cancelled_background_work_is_woken():
    work = background.submit(asyncio.sleep(600))
    work.cancel()
    assert wait([work], timeout=10).done == {work}
