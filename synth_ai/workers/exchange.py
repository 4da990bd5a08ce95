"""Work that runs in a worker process, while the driver's desk decides on its model calls.

The worker makes the HTTP requests, since it may alone reach the server. It never speaks first: the
driver sends a Message with its orders, and the answer is the News of that piece of work.

    driver                          worker
    Message(work)              ->
                               <-   News(Asked)       or the result, if it makes no call
    Message(Go)                ->                     left out if the call is replayed
                               <-   News(Tried)
    Message(Answer)            ->
                               <-   News(Asked), and so on until News(result)

One message at a time listens for news. Orders that arise meanwhile go in one that does not.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from synth_ai.errors import SynthError
from synth_ai.inference import background
from synth_ai.inference.calls import Call, Desk, Question, Refused, Send
from synth_ai.inference.completion import Completion
from synth_ai.inference.errors import ModelError
from synth_ai.runtime.tracebacks import describe
from synth_ai.workers.channel import Ended

# An order mostly follows its event at once, and then needs no message of its own.
_LINGER_SECONDS = 0.02
_LEAST_TICK_SECONDS = 0.05
_LAST_WORDS_SECONDS = 1


class Asked(NamedTuple):
    call: int
    question: Question


class Go(NamedTuple):
    """Make one try."""

    call: int


class Tried(NamedTuple):
    call: int
    result: Completion | Exception


class Answer(NamedTuple):
    call: int
    result: Completion | Exception


class Dropped(NamedTuple):
    """The app no longer waits for it."""

    call: int


Event = Asked | Tried | Dropped
Order = Go | Answer


class Message(NamedTuple):
    exchange: int
    number: int  # Messages may overtake each other.
    work: tuple[Any, ...] | None = None  # In the first.
    orders: Sequence[Order] = ()
    extra_seconds: float = 0.0
    listens: bool = True
    ends: bool = False


class News(NamedTuple):
    events: Sequence[Event] = ()
    is_final: bool = False
    result: Any = None


# Takes the seconds after which a worker that shows no sign of life counts as frozen.
Ask = Callable[[Message, float], Awaitable[News | Ended]]

_exchanges = itertools.count()
_farewells: set[asyncio.Task[None]] = set()


class Exchange:
    """The driver's end of one piece of work on one worker."""

    def __init__(self, ask: Ask, desk: Desk, timeout: float) -> None:
        self.has_begun = False  # The worker has answered at least once.
        self._ask, self._desk = ask, desk
        self._id, self._numbers = next(_exchanges), itertools.count()
        self._loop = asyncio.get_running_loop()
        self._deadline = time.monotonic() + timeout
        self._told_seconds = 0.0
        self._orders: list[Order] = []
        self._wake = asyncio.Event()
        self._calls: dict[int, Future[Completion]] = {}
        self._tries: dict[int, Future[Completion | Exception]] = {}

    async def run(self, work: tuple[Any, ...]) -> Any:
        """Its result, or Ended. Cancelling this ends the work on the worker."""
        is_over = False
        try:
            news = await self._say(work=work)
            while not isinstance(news, Ended):
                self.has_begun = True
                for event in news.events:
                    self._take(event)
                if is_over := news.is_final:
                    return news.result
                if news.events:
                    await self._wait(_LINGER_SECONDS)
                news = await self._listen()
            return news
        finally:
            for call in list(self._calls.values()):
                call.cancel()
            if not is_over:
                _farewells.add(task := asyncio.create_task(self._end()))
                task.add_done_callback(_farewells.discard)

    @property
    def _seconds_left(self) -> float:
        """As far as the worker knows."""
        return max(self._deadline + self._told_seconds - time.monotonic(), 0)

    def _say(self, **fields: Any) -> Awaitable[News | Ended]:
        orders, self._orders = self._orders, []
        self._told_seconds = extra = self._desk.extra_seconds
        number = next(self._numbers)
        message = Message(self._id, number, orders=orders, extra_seconds=extra, **fields)
        return self._ask(message, self._seconds_left)

    async def _end(self) -> None:
        with contextlib.suppress(SynthError):  # The run hears of it from the other calls.
            await self._say(listens=False, ends=True)

    async def _wait(self, seconds: float) -> None:
        if not self._orders:
            self._wake.clear()
            timer = self._loop.call_later(seconds, self._wake.set)
            try:
                await self._wake.wait()
            finally:
                timer.cancel()

    async def _listen(self) -> News | Ended:
        news = asyncio.ensure_future(self._say())
        news.add_done_callback(lambda _: self._wake.set())
        try:
            while not news.done():
                # The worker must hear that its deadline has moved before it gets there.
                await self._wait(max(self._seconds_left / 2, _LEAST_TICK_SECONDS))
                has_moved = self._desk.extra_seconds != self._told_seconds
                if (self._orders or has_moved) and not news.done():
                    told = await self._say(listens=False)
                    if isinstance(told, Ended):
                        await asyncio.wait([news], timeout=_LAST_WORDS_SECONDS)
                        return news.result() if news.done() else told
            return news.result()
        finally:
            news.cancel()

    def _take(self, event: Event) -> None:
        if isinstance(event, Asked):
            performing = self._desk.perform(event.question, partial(self._send, event.call))
            self._calls[event.call] = call = background.submit(performing)
            call.add_done_callback(partial(_post, self._loop, self._answer, event.call))
        elif isinstance(event, Tried):
            tried = self._tries.pop(event.call, None)
            if tried and tried.set_running_or_notify_cancel():
                tried.set_result(event.result)
        elif event.call in self._calls:
            self._calls[event.call].cancel()

    def _answer(self, number: int, call: Future[Completion]) -> None:
        del self._calls[number]
        if not call.cancelled():
            error = call.exception()
            self._order(Answer(number, _portable(error) if error else call.result()))

    def _order(self, order: Order) -> None:
        self._orders.append(order)
        self._wake.set()

    async def _send(self, number: int) -> Completion:
        """On the thread of the calls."""
        self._tries[number] = tried = Future[Completion | Exception]()
        _post(self._loop, self._order, Go(number))
        try:
            await asyncio.wrap_future(tried)
        except asyncio.CancelledError:
            if not tried.done() or tried.cancelled():
                raise
            # The try was paid for, so the desk hears of it first.
            task = asyncio.current_task()
            assert task is not None
            task.cancel()
        return _unwrapped(tried.result())


class Station:
    """The worker's end of all its exchanges. `perform` takes a desk, and then the work."""

    def __init__(self, perform: Callable[..., Awaitable[Any]]) -> None:
        self._perform = perform
        self._open: dict[int, tuple[_RemoteDesk, asyncio.Future[Any]]] = {}

    async def handle(self, message: Message) -> News | Ended:
        if message.work is not None:
            self._begin(message.exchange, message.work)
        if message.exchange not in self._open:  # It has ended, or was an earlier process's.
            return Ended("gone") if message.listens else News()
        desk, task = self._open[message.exchange]
        if message.ends:
            self._end(message.exchange)
            return News()
        desk.obey(message)
        if not message.listens:
            return News()
        await desk.has_news.wait()
        desk.has_news.clear()
        events, desk.events = desk.events, []
        if not task.done():
            return News(events)
        if self._open.pop(message.exchange, None) is None:
            return News(is_final=True)  # It was ended, and nobody listens.
        # What was asked at the last moment has been refused here.
        return News([each for each in events if isinstance(each, Tried)], True, task.result())

    def close(self) -> None:
        for exchange in list(self._open):
            self._end(exchange)

    def _begin(self, exchange: int, work: tuple[Any, ...]) -> None:
        def finish(_: object) -> None:
            desk.close()
            desk.has_news.set()

        desk = _RemoteDesk()
        task = asyncio.ensure_future(self._perform(desk, *work))
        task.add_done_callback(finish)
        self._open[exchange] = desk, task

    def _end(self, exchange: int) -> None:
        desk, task = self._open.pop(exchange)
        desk.close()
        task.cancel()


class _RemoteDesk(Desk):
    def __init__(self) -> None:
        super().__init__()
        self.events: list[Event] = []
        self.has_news = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._inboxes: dict[int, Callable[[Order], None]] = {}
        self._told = (0, 0.0)  # The latest message's number, and its extra seconds.

    @property
    def extra_seconds(self) -> float:
        return self._told[1]

    def obey(self, message: Message) -> None:
        before = self.extra_seconds
        self._told = max(self._told, (message.number, message.extra_seconds))
        if self.extra_seconds != before and not message.listens:
            self.has_news.set()  # The message that listens is sent again, with the new patience.
        for order in message.orders:
            if deliver := self._inboxes.get(order.call):
                deliver(order)

    async def _answer(self, call: Call, question: Question, send: Send) -> Completion:
        number, orders = next(self._numbers), asyncio.Queue[Order]()
        self._inboxes[number] = partial(_post, asyncio.get_running_loop(), orders.put_nowait)
        event: Event = Asked(number, question)
        try:
            while True:
                _post(self._loop, self._report, event)
                if isinstance(order := await orders.get(), Answer):
                    return _unwrapped(order.result)
                try:
                    event = Tried(number, await send())
                except Exception as error:
                    event = Tried(number, _portable(error))
        except asyncio.CancelledError:
            _post(self._loop, self._report, Dropped(number))
            raise
        finally:
            del self._inboxes[number]

    def _report(self, event: Event) -> None:
        self.events.append(event)
        self.has_news.set()


def _post(loop: asyncio.AbstractEventLoop, function: Callable[..., None], *values: Any) -> None:
    with contextlib.suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(function, *values)


def _portable(error: BaseException) -> Exception:
    """Not every exception survives pickling."""
    return error if isinstance(error, ModelError | Refused) else RuntimeError(describe(error))


def _unwrapped(result: Completion | Exception) -> Completion:
    if isinstance(result, Exception):
        raise result
    return result
