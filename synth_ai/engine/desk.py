"""The way of a run's model calls: replay, the budget, the server's pace, the server, the writer."""

import asyncio
import copy
import dataclasses
import itertools
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, NoReturn

from synth_ai.engine.budget import priced
from synth_ai.engine.control import Sitting
from synth_ai.engine.replay import Replays
from synth_ai.engine.waits import Seat, WaitClock, Waits
from synth_ai.inference import background
from synth_ai.inference.backoff import backoff_seconds
from synth_ai.inference.call_log import Packer, answer_json
from synth_ai.inference.calls import (
    EMBEDDINGS,
    ERRANDS,
    POLICY,
    UNCOUNTED,
    WARM_UP,
    Call,
    Desk,
    Question,
    Send,
    request_key,
)
from synth_ai.inference.completion import Completion, changed
from synth_ai.inference.errors import NO_QUOTA, OF_THE_REQUEST, ModelError, NotReplayed, QuotaSpent
from synth_ai.inference.list_prices import list_price
from synth_ai.inference.pace import Caller, Pace
from synth_ai.runtime.turns import turns
from synth_ai.store import calls
from synth_ai.store.record import Run
from synth_ai.targets.outcomes import Spend

log = logging.getLogger(__name__)

# The gateway passes an answer on first, since storing it would compete for the interpreter.
_RELAY_SECONDS = 0.01
_PLAIN_MESSAGE = {"role", "content"}  # Both are text.


class Owner(NamedTuple):
    """Whom a desk's calls are made for."""

    position: int
    arm: str
    seed: int
    repeat: int
    attempt: int | None = None
    judge: str | None = None  # With neither, they are a warm-up.


class Office:
    """What the desks of one sitting share."""

    def __init__(self, sitting: Sitting, source: Run | None, judges_anew: bool) -> None:
        """`source` is the run of --replay."""
        self.judges_anew = judges_anew
        self.sitting = sitting
        self.loop = asyncio.get_running_loop()
        self.logs = itertools.count()
        self.calls_ended = 0  # Counted on the thread of the calls, ahead of the writer.
        self.desks_calling = 0  # Likewise: those with a call in flight.
        self.waits = Waits(sitting)
        self.has_warm_up_failed = False
        self._source = source
        self._put_off: deque[Callable[[], None]] = deque()

    async def replays(self, owner: Owner, *, has_own: bool) -> Replays:
        """`has_own` says whether the slot's own earlier calls may answer."""
        read, run, source = self.sitting.database.read, self.sitting.run, self._source
        own: list[calls.Log] = []
        borrowed: list[calls.Log] = []
        if has_own and run.may_replay:
            logs = (await read(calls.logs_at, run.id, [owner.position]))[owner.position]
            own = [log for log in logs if log.judge == owner.judge]
        if source:
            arms = list(source.models)
            logs = await read(calls.logs_of_seed, source.id, arms, owner.seed, owner.repeat)
            borrowed = [log for log in logs if (log.judge is None) == (owner.judge is None)]
            borrowed.sort(
                key=lambda log: (
                    log.arm == owner.arm,
                    -arms.index(log.arm),
                    log.judge == owner.judge,
                )
            )
        return Replays(own, borrowed)

    def store_soon(self, store: Callable[[], None]) -> None:
        """On the thread of the calls. `store` is called on the engine's."""
        if not self._put_off:
            asyncio.get_running_loop().call_later(_RELAY_SECONDS, self._store_now)
        self._put_off.append(store)

    def _store_now(self) -> None:
        while self._put_off:
            self.waits.to_engine(self._put_off.popleft())

    async def keep_up(self) -> None:
        """Wait while the writer is behind. This is what bounds the calls that a crash can lose."""
        writer, at_once = self.sitting.writer, self.sitting.settings.most_in_flight
        while not self.sitting.stopwatch.is_on:
            # Judges have as many places again, and what they have in flight would be lost too.
            most = max(min(at_once, 2 * at_once - 1 - self.desks_calling), 0)
            if self.calls_ended - writer.calls_saved <= most:
                return
            self._store_now()
            waiting = writer.wait_for_calls(self.calls_ended - most)
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(waiting, self.loop))

    async def settle(self) -> None:
        """Let the calls that have just ended reach the writer."""
        await background.settle()


class RunDesk(Desk):
    """It is made, opened and read on the engine's thread."""

    def __init__(
        self,
        office: Office,
        owner: Owner,
        replays: Replays,
        timeout: float,
        seat: Seat | None = None,
    ) -> None:
        super().__init__()
        self.is_halted = False  # The attempt was stopped, and counts as not made.
        self.log: int | None = None
        self.spent = Spend(0, 0, 0.0)  # What its calls cost, or did when they were first made.
        self.replayed_s = 0.0
        self.was_delayed = False  # A call of it waited, or was tried again.
        self.miss: str | None = None  # Why the first call that was not replayed was not.
        self.unanswered: NotReplayed | None = None  # It fails the attempt, even if it is caught.
        self._office, self._owner, self._replays = office, owner, replays
        self._sitting = office.sitting
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._asked: dict[str, int] = {}
        self._in_flight = 0
        self._seat, self._clock = seat or Seat(), WaitClock()
        self._callers: dict[asyncio.Task[Any] | None, tuple[Pace, Caller]] = {}
        self._unstored: deque[tuple[Call, Spend]] = deque()
        self._replayed_spans: list[tuple[float, float]] = []
        self._stop: asyncio.Timeout | None = None
        self._packer, self._numbers = Packer(), itertools.count()

    @property
    def waited_s(self) -> float:
        """For servers, so far, with the tries that they refused."""
        return self._clock.seconds

    @property
    def extra_seconds(self) -> float:
        return self.waited_s - self.replayed_s

    @property
    def has_strayed(self) -> bool:
        """Whether it asked for something new in place of what an earlier try was answered."""
        return bool(self.miss and self._replays.unasked)

    @property
    def has_same_answers(self) -> bool:
        """Whether it went on from all that the model had answered, which so had no new chance."""
        return self._replays.has_answers and not self._replays.unasked

    async def __aenter__(self) -> None:
        """Around the attempt. A halt ends it, once its calls in flight have been answered."""
        self._stop = await asyncio.timeout(None).__aenter__()

    async def __aexit__(self, kind: type[BaseException] | None, *raised: Any) -> bool:
        stop, self._stop, was_halted = self._stop, None, False
        assert stop
        try:
            await stop.__aexit__(kind, *raised)
        except TimeoutError:
            was_halted = True
        self.close()
        self._store_ended()
        if (self._performing or self._unstored) and (was_halted or kind is None):
            await self._office.settle()
        return was_halted

    async def restart(self) -> None:
        """Its calls so far, which must have been ended, answer those that it asks again."""
        sitting, position = self._sitting, self._owner.position
        if self._performing or self._asked:
            await self._office.settle()
        self._store_ended()
        if self.log is not None:
            await sitting.writer.wait_for_calls(self._office.calls_ended)
            logs = await sitting.database.read(calls.logs_at, sitting.run.id, [position])
            for log in logs[position]:
                if (log.sitting, log.number) == (sitting.run.sittings, self.log):
                    for call in log.calls:
                        self._replays.add(call)
                    self._replays.unasked |= Replays([log]).unasked
            self.log, self.spent = None, Spend(0, 0, 0.0)
            self._packer, self._numbers = Packer(), itertools.count()
        self._asked.clear()
        self._replayed_spans.clear()
        self.replayed_s, self._clock = 0.0, WaitClock()
        self._deadline = time.monotonic() + self._timeout

    def adopt(self, made: Iterable[Call]) -> None:
        """Store the calls that a served app made by itself."""
        for call in made:
            self._identify(call)
            self._store(call, self._charge(call), is_counted=False)
            if call.status == 429 and NO_QUOTA in str(call.error):
                self._stop_for_quota(str(call.error))

    def add_stated(self, usage: Spend, model: str | None) -> Spend:
        """Store what the app says of calls made with a client of its own, and give that priced."""
        call = Call(POLICY, {"model": model}, time.time(), 0)
        call.usage = dataclasses.replace(call.usage, **usage._asdict())
        self._store(call, spend := self._charge(call), is_counted=False)
        return spend

    async def _answer(self, call: Call, question: Question, send: Send) -> Completion:
        if self._owner.attempt is None and self._owner.judge is None:
            call.role = WARM_UP
        turns.calls += 1
        self._identify(call)
        stored = self._replays.find(call)
        if stored and stored.completion:
            return self._replay(call, stored, stored.completion)
        settings = self._sitting.settings
        is_refusal = stored and (stored.status in OF_THE_REQUEST or call.is_token_count)
        if settings.replay_only and stored and is_refusal:
            # The app may have caught this refusal, and scored it.
            raise ModelError(str(stored.error).removesuffix(UNCOUNTED), status=stored.status)
        if settings.replay_only:
            reason = self._replays.difference(call)
            error = NotReplayed(f"With --replay-only this request cannot be answered: {reason}.")
            self.unanswered = self.unanswered or error
            raise error
        if self._replays.unasked and not self.miss:
            self.miss = self._replays.difference(call)
        # Embeddings have limits of their own, and may be answered while the model is not.
        server = question.server + f"/{EMBEDDINGS}" * (call.dialect == EMBEDDINGS)
        is_paced = question.retries and not call.is_token_count
        pace = self._office.waits.pace_of(server) if is_paced else None
        if pace is None:
            return await super()._answer(call, question, send)
        task, caller = asyncio.current_task(), Caller(self._owner.seed, question.retries)
        self._callers[task] = pace, caller
        try:
            return await super()._answer(call, question, send)
        finally:
            del self._callers[task]
            pace.leave(caller)

    def _identify(self, call: Call) -> None:
        call.key = request_key(call)
        call.occurrence = self._asked.get(call.key, 0)
        self._asked[call.key] = call.occurrence + 1

    def _replay(self, call: Call, stored: Call, completion: Completion) -> Completion:
        call.completion, call.usage, call.is_replayed = completion, stored.usage, True
        call.started_at, call.duration_s = stored.started_at, stored.duration_s
        call.is_list_priced = stored.is_list_priced
        # Calls that were in flight together took their time only once.
        self.replayed_s += _cover(self._replayed_spans, call.started_at, call.duration_s)
        self._record(call)
        return copy.deepcopy(completion)

    async def _try(self, call: Call, question: Question, send: Send) -> Completion:
        await self._office.keep_up()
        await self._halt_if_due()
        if self.replayed_s and time.monotonic() > self._deadline + self.extra_seconds:
            await asyncio.Future()  # Its time is up, which its clock is about to notice.
        if paced := self._callers.get(asyncio.current_task()):
            pace, caller = paced
            if not pace.enter_at_once(caller):
                await self._wait(partial(pace.enter, caller), since=time.monotonic())
                await self._halt_if_due()
            send = partial(self._send_paced, pace, caller, send)
        self._office.desks_calling += not self._in_flight
        self._in_flight += 1
        try:
            return await super()._try(call, question, send)
        except QuotaSpent as error:
            self._to_engine(partial(self._stop_for_quota, str(error)))
        except ModelError as error:
            if error.is_overload:
                self._to_engine(self._seat.overloaded)
            raise
        finally:
            self._in_flight -= 1
            self._office.desks_calling -= not self._in_flight
            self._end_if_halted()
        return await self._halt()

    def _stop_for_quota(self, said: str) -> None:
        said = self._sitting.redactor.message(said)
        self._sitting.control.stop(f"Stopped, since the account's quota is spent. {said}.")

    async def _send_paced(self, pace: Pace, caller: Caller, send: Send) -> Completion:
        try:
            completion = await send()
        except ModelError as error:
            if error.transient:
                pace.refused(caller, error, has_more=self._seat.has_next)
            elif error.is_of_the_request:
                pace.answered(caller)
            raise
        pace.answered(caller)
        return completion

    async def _wait_to_retry(self, question: Question, error: ModelError, failures: int) -> bool:
        self.was_delayed |= error.transient
        if not (paced := self._callers.get(asyncio.current_task())):
            return await super()._wait_to_retry(question, error, failures)
        pace, caller = paced
        if not caller.is_paced:
            return await super()._wait_to_retry(question, error, caller.strikes)
        if not error.transient or caller.strikes > caller.retries:
            return False
        lends = caller.failures > 1 and error.status != 429 and pace.lacks_witness

        async def pause() -> None:
            until = time.monotonic() + backoff_seconds(caller.strikes, error.retry_after)
            if lends:
                lent = asyncio.run_coroutine_threadsafe(self._seat.lend(), self._office.loop)
                await asyncio.wrap_future(lent)
            await asyncio.sleep(until - time.monotonic())

        await self._wait(pause, since=caller.sent_at)
        return True

    async def _wait(self, wait: Callable[[], Awaitable[None]], since: float) -> None:
        self.was_delayed = True
        with self._clock.running(since):
            if not await self._office.waits.unless_stopped(wait, is_judge=bool(self._owner.judge)):
                await self._halt()

    async def _halt_if_due(self) -> None:
        sitting = self._sitting
        if self.is_halted or sitting.budget.exhausted or sitting.control.error:
            await self._halt()

    async def _halt(self) -> NoReturn:
        """There is no error for the app to catch, and score."""
        self.is_halted = True
        self._end_if_halted()
        while True:
            await asyncio.Future()

    def _end_if_halted(self) -> None:
        def end() -> None:
            if self._stop and not self._stop.expired():
                self._stop.reschedule(0)

        if self.is_halted and not self._in_flight:
            self._to_engine(end)

    def _record(self, call: Call) -> None:
        if call.completion:  # The app gets the original, and may change it.
            said = call.completion.message
            message = dict(said) if said.keys() == _PLAIN_MESSAGE else copy.deepcopy(said)
            call.completion = changed(call.completion, message=message)
        self._office.calls_ended += 1
        self._unstored.append((call, self._charge(call)))
        if call.completion and call.completion.document is not None and not self.is_closed:
            self._office.store_soon(self._store_ended)
        else:
            self._to_engine(self._store_ended)

    def _store_ended(self) -> None:
        while self._unstored:
            self._store(*self._unstored.popleft())

    def _to_engine(self, function: Callable[[], None]) -> None:
        self._office.waits.to_engine(function)

    def _charge(self, call: Call) -> Spend:
        settings = self._sitting.settings
        spend = priced(Spend.of(call.usage), call.model, settings)
        if call.model in settings.prices:
            call.is_list_priced = False
        elif spend.cost_usd is None and (estimate := list_price(call)) is not None:
            spend, call.is_list_priced = spend._replace(cost_usd=estimate), True
        if not call.is_replayed:
            self._sitting.budget.charge(spend)
        return spend

    def _store(self, call: Call, spend: Spend, is_counted: bool = True) -> None:
        sitting, owner = self._sitting, self._owner
        if call.error is None:
            self.spent = self.spent.with_part(spend)
        else:
            self.spent = self.spent.with_part(Spend(0, 0, 0.0).plus(spend))
        if not call.is_replayed:
            what = f"judge `{owner.judge}`" if owner.judge else f"a call for seed {owner.seed}"
            what += f" ({ERRANDS[call.dialect]})" if call.dialect in ERRANDS else ""
            sitting.check_budget(spend, call.model, None if call.error else what)
        if call.role == WARM_UP and call.error and not self._office.has_warm_up_failed:
            self._office.has_warm_up_failed = True
            log.warning("A warm-up request failed. %s", sitting.redactor.message(call.error))
        request, answer = call.request, answer_json(call.completion) if call.completion else None
        if sitting.redactor.suspects_within([request, answer]):
            request, answer = sitting.redactor.tree([request, answer])
        if self.log is None:
            self.log = next(self._office.logs)
        row = calls.CallRow(
            position=owner.position,
            sitting=sitting.run.sittings,
            log=self.log,
            number=next(self._numbers),
            arm=owner.arm,
            attempt=owner.attempt,
            judge=owner.judge,
            role=call.role,
            model=call.model,
            status=call_status(call),
            key=call.key,
            occurrence=call.occurrence,
            started_at=call.started_at,
            duration_s=call.duration_s,
            **spend._asdict(),
            request=self._packer.pack(request, answer and answer["message"], call.dialect),
            answer=answer,
            error=call.error and sitting.redactor.message(call.error),
            error_status=call.status,
            is_list_priced=call.is_list_priced,
        )
        sitting.writer.add_call(row, is_counted=is_counted)


def call_status(call: Call) -> str:
    if call.error is not None:
        return calls.FAILED
    if call.completion is None:
        return calls.STATED
    return calls.REPLAYED if call.is_replayed else calls.MADE


def _cover(spans: list[tuple[float, float]], start: float, seconds: float) -> float:
    """Add a stretch of time to some that do not overlap. Gives the seconds that are new."""
    end = start + seconds
    met = [(one, other) for one, other in spans if one <= end and start <= other]
    for span in met:
        spans.remove(span)
    spans.append(joined := (min([start, *(s for s, _ in met)]), max([end, *(e for _, e in met)])))
    return joined[1] - joined[0] - sum(other - one for one, other in met)
