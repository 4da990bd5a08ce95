"""Taking each pending slot through its attempts."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from synth_ai.config.arms import Arm
from synth_ai.engine.control import Crew
from synth_ai.engine.desk import Office, Owner, RunDesk
from synth_ai.engine.intake import Intake, read_result
from synth_ai.engine.judge_queue import Finished, JudgeQueue
from synth_ai.engine.limits import AutoLimit, Limit, Spacing
from synth_ai.engine.replay import Replays
from synth_ai.engine.waits import Seat
from synth_ai.errors import AppError
from synth_ai.inference.backoff import backoff_seconds
from synth_ai.inference.call_log import calls_in
from synth_ai.inference.completion import model_in_usage
from synth_ai.runtime.turns import turns
from synth_ai.store.batches import Attempt, Score
from synth_ai.store.figures import MAYBE_NO_CALLS
from synth_ai.store.remarks import SAME_ANSWERS, WARNING, Remarks
from synth_ai.store.slots import OpenSlot, open_slots
from synth_ai.targets.outcomes import AT_CAPACITY, Failure, Outcome, Spend, timed_out
from synth_ai.task._callbacks import WrongThread
from synth_ai.task._context import RolloutContext

log = logging.getLogger(__name__)

# Quick failures finish ahead of slow successes, so a streak must also outlast twice the limit.
_LEAST_FAILURE_STREAK = 20
# Refusals that `auto` provokes by probing are not the slot's fault, up to this many.
_FORGIVEN_REFUSALS = 8
_MOST_WARNINGS = 10
_LEAST_LOANS = 8
_ROOM_SECONDS = 0.25  # Between asking a full target again.
_SHARED_AFTER_SECONDS = 5  # Full for so long, it has other clients too.
_DELAYED = (
    f"{WARNING}The server refused requests, which waited and were sent again. Latencies leave the "
    "waits out, but throughput includes them, and the load was lighter meanwhile."
)
_COST_UNUSED = (
    f"{WARNING}The cost that the reply states is not used, since with --record-calls costs come "
    "from the calls. Give the model a price, in [eval.prices]."
)
_COST_REPLACED = (
    f"{WARNING}The `cost_usd` in the app's `usage` gave way to the price of the model under test. "
    "If those tokens are another model's, add its name to `usage` as `model`."
)
_STRAYED = (
    f"{WARNING}The app's requests differed from those of its last try, so stored calls could not "
    "be replayed and were paid for again. Unless a failed call explains that, keep times, ids and "
    "chance out of prompts."
)


class _Place:
    """A slot's place at the gate, which it may give up before its work is done."""

    def __init__(self, gate: Limit) -> None:
        self._gate = gate
        self._is_held = True

    def leave(self) -> None:
        if self._is_held:
            self._is_held = False
            self._gate.leave()

    async def take_again(self) -> None:
        if not self._is_held:
            await self._gate.enter()
            self._is_held = True


@dataclass
class _Queue:
    """The slots that have yet to start, as the attempts in flight see them."""

    gate: Limit
    loans_left: int  # Each place that is lent means one more episode open.
    has_next: bool = False


class _Seat(Seat):
    """One attempt's hold on its slot's place."""

    def __init__(self, queue: _Queue, place: _Place) -> None:
        self.started = time.monotonic()
        self._queue, self._place = queue, place
        self._loan: asyncio.Task[None] | None = None
        self._has_ended = False

    @property
    def has_next(self) -> bool:
        return self._queue.has_next

    async def lend(self) -> None:
        queue = self._queue
        if not self._loan and queue.loans_left and queue.gate.has_queue and not self._has_ended:
            queue.loans_left -= 1
            self._loan = asyncio.create_task(self._step_aside())
            self._loan.add_done_callback(self._repaid)
        if self._loan:
            await asyncio.wait([self._loan])

    def overloaded(self) -> None:
        self._queue.gate.observe(self.started, None, overloaded=True)

    def end(self) -> None:
        self._has_ended = True
        if self._loan:
            self._loan.cancel()

    async def _step_aside(self) -> None:
        self._place.leave()
        await self._place.take_again()

    def _repaid(self, loan: object) -> None:
        self._queue.loans_left += 1
        self._loan = None


class Scheduler:
    def __init__(
        self,
        office: Office,
        arms: Sequence[Arm],
        judging: JudgeQueue,
        is_wanted: Callable[[str], bool],
        checks_tasks: bool,
    ) -> None:
        """`is_wanted` says whether an arm still needs rollouts."""
        self._office, sitting = office, office.sitting
        settings = sitting.settings
        self._sitting = sitting
        self._control = sitting.control
        self._arms = {arm.name: arm for arm in arms}
        self._judging = judging
        self._is_wanted = is_wanted
        self._checks_tasks = checks_tasks
        self._warnings: set[str] = set()
        self._gate = Limit(settings.concurrency) if settings.concurrency != "auto" else AutoLimit()
        self._spacing = Spacing(settings.max_per_minute) if settings.max_per_minute else None
        # Enough to get past all the rollouts of two bad tasks in a row.
        self._queue = _Queue(self._gate, max(_LEAST_LOANS, 2 * settings.repeats * len(arms)))
        self._streaks: Counter[str] = Counter()
        self._arms_that_scored: set[str] = set()
        self._at_work = 0

    async def work(self) -> None:
        crew, wave, stopwatch = Crew(self._control), None, self._sitting.stopwatch
        try:
            with stopwatch.running():
                async for slot in self._pending():
                    if slot.wave != wave:
                        wave, self._queue.has_next = slot.wave, False
                        await crew.finish()
                        await self._sitting.writer.flush()
                        if not self._control.stopping.is_set():
                            await stopwatch.before_wave(slot.arm, partial(self._warm_up, slot))
                    self._queue.has_next = True
                    await self._gate.enter()
                    if self._control.stopping.is_set():
                        self._gate.leave()
                        break
                    crew.start(self._work_on(slot))
                self._queue.has_next = False
                await crew.finish()
        finally:
            await crew.cancel()

    async def _pending(self) -> AsyncIterator[OpenSlot]:
        database, run, after = self._sitting.database, self._sitting.run, -1
        while page := await database.read(open_slots, run.id, after):
            for slot in page:
                yield slot
            after = page[-1].position

    async def _warm_up(self, slot: OpenSlot, count: int) -> None:
        arm, timeout = replace(self._arms[slot.arm], retries=0), self._sitting.settings.timeout
        left = iter(range(count))

        async def send() -> None:
            for _ in left:
                desk = RunDesk(self._office, Owner(*slot[:4]), Replays(), timeout)
                request = arm.request(slot.seed, slot.repeat)
                async with desk:
                    context = RolloutContext(desk, is_warm_up=True)
                    await self._sitting.executor.rollout(arm.name, request, timeout, context)

        await asyncio.gather(*(send() for _ in range(self._gate.limit)))

    def _let_the_next_one_in(self, place: _Place) -> None:
        if self._sitting.stopwatch.may_run_ahead(self._at_work - self._gate.limit):
            place.leave()

    async def _work_on(self, slot: OpenSlot) -> None:
        """Entered with a place at the gate, which is kept while waiting to retry."""
        sitting, gate = self._sitting, self._gate
        retries = sitting.settings.retries if sitting.run.retry_failed else 0
        forgiven = _FORGIVEN_REFUSALS if isinstance(gate, AutoLimit) and retries else 0
        failures, turned_away, place = 0, 0, _Place(gate)
        on_answered = None
        if sitting.stopwatch.is_on:
            soon = asyncio.get_running_loop().call_soon_threadsafe
            on_answered = partial(soon, self._let_the_next_one_in, place)
        self._at_work += 1
        try:
            while self._is_wanted(slot.arm):
                if self._spacing:
                    await self._control.sleep(self._spacing.wait_seconds())
                if self._control.stopping.is_set():
                    return None
                seat, limit = _Seat(self._queue, place), gate.limit
                owner = Owner(*slot[:4], attempt=slot.attempts + failures + 1)
                desk, outcome = await self._attempt(slot, owner, seat, on_answered)
                if outcome is None:
                    return None  # It stays pending, and goes on from its stored calls.
                reading = read_result(outcome.result, sitting.redactor)
                failure = reading.failure
                if failure and failure.kind == AT_CAPACITY and desk.log is None:
                    turned_away += 1
                    await self._wait_for_room(failure, place, turned_away * _ROOM_SECONDS)
                    continue
                overloaded = failure is not None and failure.overloaded
                gate.observe(seat.started, None if failure else outcome.latency_s, overloaded)
                if overloaded and forgiven and limit > 1:
                    forgiven, retries = forgiven - 1, retries + 1
                again = failure is not None and failure.retryable and failures < retries
                self._record(slot, slot.attempts + failures + 1, desk, outcome, reading, again)
                if not again:
                    self._watch_for_an_outage(slot, failure)
                retry_after = failure.retry_after if failure else None
                del desk, outcome, reading
                await sitting.writer.keep_up(gate.limit)
                if not again:
                    return await self._judging.keep_up()
                failures += 1
                await self._control.sleep(backoff_seconds(failures, retry_after))
                if gate.limit < limit:
                    place.leave()
                await place.take_again()
        finally:
            self._at_work -= 1
            place.leave()

    async def _wait_for_room(self, refusal: Failure, place: _Place, waited_s: float) -> None:
        """A rollout that a full target turned away has not begun, so it counts as no attempt."""
        gate, room = self._gate, refusal.report.get("room")
        if type(room) is not int or room < 1:
            room = gate.limit - 1
        elif waited_s % _SHARED_AFTER_SECONDS == 0:
            room = min(room, gate.limit - 1)
        if 0 < room < gate.limit:
            log.warning("%s, so the concurrency is lowered to %d.", refusal.message, room)
            gate.cap(room)
        if waited_s > self._sitting.settings.outage_seconds:
            self._control.stop(f"{refusal.message}, after {waited_s:g} s (see outage_seconds).")
        await self._control.sleep(_ROOM_SECONDS)
        place.leave()
        await place.take_again()

    async def _attempt(
        self, slot: OpenSlot, owner: Owner, seat: _Seat, on_answered: Callable[[], object] | None
    ) -> tuple[RunDesk, Outcome | None]:
        """No outcome if it was halted."""
        sitting, timeout, outcome = self._sitting, self._sitting.settings.timeout, None
        is_retry = owner.attempt != slot.attempts + 1
        if is_retry:
            await sitting.writer.flush()
        replays = await self._office.replays(owner, has_own=slot.has_calls or is_retry)
        desk = RunDesk(self._office, owner, replays, timeout, seat)
        context = RolloutContext(desk, on_answered=on_answered)
        try:
            async with desk:
                outcome = await sitting.executor.rollout(
                    slot.arm, self._request(slot), timeout, context
                )
        finally:
            seat.end()
            turns.attempts += 1
            context.meters.clear()  # They refer back to it, and the collector is slow to notice.
        if outcome is None or desk.is_halted:
            return desk, None
        if miss := desk.unanswered:
            return desk, outcome._replace(result=Failure(miss.code, str(miss)))
        is_timed_out = isinstance(outcome.result, Failure) and outcome.result.kind == "timeout"
        if outcome.latency_s is not None and not is_timed_out:
            if extra_seconds := desk.extra_seconds:
                outcome = outcome._replace(latency_s=max(outcome.latency_s - extra_seconds, 0))
            if desk.replayed_s and (outcome.latency_s or 0) > timeout:
                outcome = outcome._replace(latency_s=timeout, result=timed_out(timeout))
        return desk, outcome

    def _spend(self, slot: OpenSlot, desk: RunDesk, reading: Intake, remarks: Remarks) -> Spend:
        """From the attempt's calls wherever it has any, and else from what it reports."""
        model, own = self._arms[slot.arm].model, reading.own_usage
        if reading.call_log:
            try:
                desk.adopt(list(calls_in(reading.call_log)))
            except ValueError as error:
                log.warning("The reply for seed %d: %s.", slot.seed, error)
        named = model_in_usage(own)
        if desk.log is None and named in (None, model):
            is_needed = reading.failure is None and MAYBE_NO_CALLS not in remarks
            what = f"the reply for seed {slot.seed}" if is_needed else None
            stated = reading.usage
            whole = priced = self._sitting.spend(stated, model, what)
        elif desk.log is None or reading.report.get("own_usage"):
            stated = Spend.read(own)
            priced, whole = desk.add_stated(stated, named or model), desk.spent
        else:
            return desk.spent
        # An app of 0.2.17 has no `usage`, but names the model in each event of its trace.
        could_name = not named and (own or "usage" in reading.report)
        is_same = math.isclose(priced.cost_usd or 0, stated.cost_usd or 0, rel_tol=0.01)
        if stated.cost_usd and could_name and not is_same:
            remarks[_COST_REPLACED] = 1
        return whole

    def _request(self, slot: OpenSlot) -> dict[str, Any]:
        request = self._arms[slot.arm].request(slot.seed, slot.repeat)
        if self._checks_tasks:
            request["task_hash"] = slot.task_hash
        if slot.error_kind == WrongThread.__name__:
            request["main_thread"] = True
        return request

    def _warn(self, remarks: Remarks) -> None:
        for name in remarks.keys() - self._warnings:
            if name.startswith(WARNING) and len(self._warnings) < _MOST_WARNINGS:
                self._warnings.add(name)
                log.warning("%s", name.removeprefix(WARNING))

    def _record(
        self,
        slot: OpenSlot,
        number: int,
        desk: RunDesk,
        outcome: Outcome,
        reading: Intake,
        again: bool,
    ) -> None:
        sitting, failure = self._sitting, reading.failure
        reply = None if failure else reading.reply
        remarks = reading.remarks or {}
        if desk.has_strayed:
            if _STRAYED not in self._warnings:
                log.warning("Seed %d, on going on: %s.", slot.seed, desk.miss)
            remarks[_STRAYED] = 1
        if desk.has_same_answers:
            remarks[SAME_ANSWERS] = 1
        if desk.was_delayed and sitting.stopwatch.is_on:
            remarks[_DELAYED] = 1
        is_silent = MAYBE_NO_CALLS in remarks
        usage = self._spend(slot, desk, reading, remarks)
        if usage.cost_usd is None and "stated_cost_usd" in reading.report:
            remarks[_COST_UNUSED] = 1
        self._warn(remarks)
        if problem := sitting.budget.watch_silence(slot.position, usage, is_silent and not failure):
            self._control.stop(None, problem)
        latency_s = outcome.latency_s
        if reply:
            latency_s = sitting.stopwatch.latency_of(reply, latency_s)
        task_id = reply.label("task_id") if reply else None
        attempt = Attempt(
            slot.position,
            number,
            slot.arm,
            sitting.run.sittings,
            outcome.started_at,
            latency_s,
            usage.input_tokens,
            usage.output_tokens,
            usage.cost_usd,
            error_kind=failure.kind if failure else None,
            error=failure.message if failure else None,
            detail=failure.detail if failure else None,
            status="scored" if reply else "pending" if again else "failed",
            score=reply.score if reply else None,
            outcome=reply.outcome if reply else None,
            task_id=None if task_id is None else str(task_id),
            reply=reading.text,
            cached_tokens=usage.cached_tokens,
            remarks=remarks or None,
            log=desk.log,
        )
        then = None
        if reply and reading.text:
            for name, value in reply.metrics.items():
                sitting.writer.add_score(Score.of_metric(slot.position, name, value))
            finished = Finished(
                slot.position, slot.arm, slot.seed, slot.repeat, slot.task, reading.text, reply
            )
            then = partial(self._judging.add, finished)
        sitting.writer.add_attempt(attempt, then)
        sitting.observer.attempted(slot, attempt)

    def _watch_for_an_outage(self, slot: OpenSlot, failure: Failure | None) -> None:
        sitting = self._sitting
        if failure is None:
            self._streaks[slot.arm] = 0
            self._arms_that_scored.add(slot.arm)
        elif slot.attempts:
            return  # A slot that failed before would stop every resume at the same place.
        elif failure.misconfigured and slot.arm not in self._arms_that_scored:
            problem = f"Seed {slot.seed} failed, and so would the rest: {failure.message}"
            self._control.abort(None, AppError(problem if problem[-1] in ".?" else f"{problem}."))
        elif sitting.run.retry_failed and sitting.settings.max_error_rate < 1:
            self._streaks[slot.arm] += 1
            streak = self._streaks[slot.arm]
            if streak >= max(_LEAST_FAILURE_STREAK, 2 * self._gate.limit):
                self._control.stop(f"Stopped early, after {streak} rollouts in a row had failed.")
