"""Judging saved replies and deriving their trace rows, without ever holding up a rollout."""

import asyncio
from collections import deque
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from synth_ai.engine.control import Crew
from synth_ai.engine.desk import Office, Owner, RunDesk
from synth_ai.engine.intake import derive_trace
from synth_ai.engine.limits import Limit
from synth_ai.engine.replay import Replays
from synth_ai.engine.rivals import Rival, Rivals
from synth_ai.inference.calls import Desk
from synth_ai.judges.loader import Judge
from synth_ai.judges.runner import Case, Judgement
from synth_ai.store.batches import Score
from synth_ai.store.slots import (
    REPLY_PAGE,
    StoredSlot,
    settled_among,
    slim_slots,
    unfinished_positions,
    with_images,
)
from synth_ai.targets.outcomes import Spend
from synth_ai.targets.replies import Reply
from synth_ai.textfiles import MIB

# Replies beyond this wait in the store, so that slow judges cost no memory.
_BACKLOG_BYTES = 2 * MIB
_AUTO_CONCURRENCY = 32


class Finished(NamedTuple):
    """A scored slot whose reply is committed."""

    position: int
    arm: str
    seed: int
    repeat: int
    task: dict[str, Any] | None
    text: str
    reply: Reply
    judged: Mapping[str, Score] = MappingProxyType({})  # In earlier sittings, errors included.
    session_id: str | None = None
    is_from_store: bool = False


class JudgeQueue:
    def __init__(self, office: Office, judges: Sequence[Judge], rivals: Rivals | None) -> None:
        self._office, sitting = office, office.sitting
        concurrency = sitting.settings.concurrency
        self._sitting = sitting
        self._judges, self._rivals = judges, rivals
        self._waiting: dict[int, list[int]] = {}  # Positions, by that of the rival they wait for.
        self._models = sitting.run.models
        self._gate = Limit(_AUTO_CONCURRENCY if concurrency == "auto" else concurrency)
        self._backlog: deque[Finished] = deque()
        self._backlog_bytes = 0
        self._in_store: deque[int] = deque()
        self._has_work = asyncio.Event()
        self._is_closed = False
        self._shares_budget = sitting.budget.is_set and any(judge.is_paid for judge in judges)
        self._unjudged = 0
        self._has_judged = asyncio.Event()

    async def keep_up(self) -> None:
        """Under a budget, rollouts wait for a paid judge, or they would leave it nothing."""
        if self._shares_budget and not self._sitting.stopwatch.is_on:
            await self._sitting.writer.flush()
            while self._unjudged and not self._sitting.control.stopping.is_set():
                self._has_judged.clear()
                await self._has_judged.wait()
                if self._unjudged < self._gate.limit:
                    return

    async def add_stored(self) -> None:
        """Queue what earlier sittings left unjudged. Call this before any new rollout."""
        database, run, after = self._sitting.database, self._sitting.run, -1
        names = [judge.name for judge in self._judges]
        pairwise = [judge.name for judge in self._judges if judge.is_pairwise]
        while page := await database.read(unfinished_positions, run.id, names, after, pairwise):
            self._in_store.extend(page)
            self._unjudged += len(page)
            after = page[-1]

    def add(self, slot: Finished) -> None:
        self._unjudged += 1
        if self._sitting.stopwatch.is_on:
            self._in_store.append(slot.position)  # Its trace rows, too, wait for the last request.
        elif not self._judges:
            self._add_trace(slot, {})
        elif self._backlog_bytes < _BACKLOG_BYTES:
            self._hold(slot)
        else:
            self._in_store.append(slot.position)

    def close(self) -> None:
        """Have `work` return once all is judged."""
        self._is_closed = True
        self._has_work.set()

    async def work(self) -> None:
        crew = Crew(self._sitting.control)
        try:
            while self._backlog or self._in_store or not self._is_closed:
                if self._backlog:
                    await self._gate.enter()
                    slot = self._backlog.popleft()
                    self._backlog_bytes -= len(slot.text)
                    crew.start(self._judge(slot))
                elif self._in_store:
                    await self._load_some()
                else:
                    self._has_work.clear()
                    await self._has_work.wait()
            await crew.finish()
        finally:
            await crew.cancel()
        # The last replies may have begun to wait, or been let go, while the others were judged.
        if self._waiting or self._in_store:
            self._release(list(self._waiting))
            await self.work()

    async def watch_rivals(self) -> None:
        """Take up the replies that waited for the baseline's, once that has scored or failed."""
        database, run = self._sitting.database, self._sitting.run
        while True:
            await self._sitting.writer.next_commit()
            if self._waiting:
                self._release(await database.read(settled_among, run.id, list(self._waiting)))

    def _release(self, rivals: Sequence[int]) -> None:
        positions = [position for rival in rivals for position in self._waiting.pop(rival, ())]
        self._in_store.extend(positions)
        self._unjudged += len(positions)
        self._has_work.set()

    def _hold(self, slot: Finished) -> None:
        self._backlog.append(slot)
        self._backlog_bytes += len(slot.text)
        self._has_work.set()

    async def _load_some(self) -> None:
        database, count = self._sitting.database, min(REPLY_PAGE, len(self._in_store))
        positions = [self._in_store.popleft() for _ in range(count)]
        slots = deque(await database.read(slim_slots, self._sitting.run.id, positions))
        while slots and self._backlog_bytes < _BACKLOG_BYTES:
            self._hold(_from_store(await with_images(database, slots.popleft())))
        self._in_store.extendleft(slot.position for slot in reversed(slots))

    async def _judge(self, slot: Finished) -> None:
        sitting = self._sitting
        scores = {name: score.value for name, score in slot.judged.items()}
        try:
            rival, may_wait = None, not self._is_closed
            if self._rivals:
                rival = await sitting.database.read(self._rivals.of, *slot[1:4])
                if rival.awaited is not None and may_wait:
                    self._waiting.setdefault(rival.awaited, []).append(slot.position)
                    return
            for judge in self._judges:
                is_affordable = not (
                    judge.is_paid and (sitting.budget.exhausted or sitting.control.error)
                )
                own_rival = rival if judge.is_pairwise else None
                is_free = own_rival is not None and isinstance(own_rival.found, Judgement)
                if _is_open(judge, slot.judged.get(judge.name)) and (is_affordable or is_free):
                    scores |= await self._ask(judge, slot, own_rival)
            if slot.session_id:
                sitting.writer.add_rejudged(slot.session_id, scores)
            else:
                self._add_trace(slot, scores)
            await sitting.writer.keep_up()
        finally:
            self._gate.leave()
            self._unjudged -= 1
            self._has_judged.set()

    async def _ask(
        self, judge: Judge, slot: Finished, rival: Rival | None
    ) -> dict[str, float | None]:
        """Its score by its name, or nothing if it was halted."""
        found = rival.found if rival else None
        if isinstance(found, Judgement):
            return self._keep(judge, slot, found, Spend())
        sitting, case = self._sitting, Case(slot.seed, slot.text, slot.task, found)
        if judge.is_paid:
            return await self._ask_paid(judge, slot, case)
        return self._settle(judge, slot, await sitting.executor.judge(judge, case, Desk()))

    async def _ask_paid(self, judge: Judge, slot: Finished, case: Case) -> dict[str, float | None]:
        sitting = self._sitting
        owner, replays, verdict = Owner(*slot[:4], judge=judge.name), Replays(), None
        # The answer that gave an error would give it again.
        earlier = slot.judged.get(judge.name)
        is_retry = earlier and earlier.error and not sitting.settings.replay_only
        if not (is_retry or self._office.judges_anew):
            replays = await self._office.replays(owner, has_own=slot.is_from_store)
        desk = RunDesk(self._office, owner, replays, judge.timeout)
        async with desk:
            verdict = await sitting.executor.judge(judge, case, desk)
        if verdict is None or desk.is_halted:
            return {}
        if desk.log is not None:  # Its calls have been charged.
            return self._keep(judge, slot, verdict, Spend())
        return self._settle(judge, slot, verdict)

    def _settle(self, judge: Judge, slot: Finished, verdict: Judgement) -> dict[str, float | None]:
        """Charge the usage that the judge states, and keep its score."""
        usage = Spend()
        if verdict.usage:
            must_measure = None if verdict.error else f"judge `{judge.name}`"
            usage = self._sitting.spend(verdict.usage, verdict.model, must_measure)
        return self._keep(judge, slot, verdict, usage)

    def _keep(
        self, judge: Judge, slot: Finished, verdict: Judgement, usage: Spend
    ) -> dict[str, float | None]:
        sitting = self._sitting
        if earlier := slot.judged.get(judge.name):
            usage = usage.plus(Spend(earlier.input_tokens, earlier.output_tokens, earlier.cost_usd))
        redact = sitting.redactor.message if verdict.error else sitting.redactor.text
        reason, error = (text and redact(text) for text in (verdict.reason, verdict.error))
        score = Score(
            slot.position,
            judge.name,
            False,
            verdict.value,
            reason,
            error,
            verdict.duration_s,
            usage.input_tokens,
            usage.output_tokens,
            usage.cost_usd,
            verdict.details,
        )
        sitting.writer.add_score(score, replaces=judge.name in slot.judged)
        sitting.observer.judged(slot.seed, score)
        return {judge.name: verdict.value}

    def _add_trace(self, slot: Finished, scores: dict[str, float | None]) -> None:
        labels: dict[str, object] = {
            "eval_seed": slot.seed,
            "model": self._models[slot.arm],
            "arm": slot.arm,
            "repeat": slot.repeat,
        }
        trace = derive_trace(
            self._sitting.run.id, slot.position, labels, slot.text, slot.reply, scores
        )
        self._sitting.writer.add_trace(slot.position, trace, len(slot.text))


def _is_open(judge: Judge, earlier: Score | None) -> bool:
    if earlier is None or earlier.error is not None:
        return True
    return earlier.value is None and judge.is_pairwise


def _from_store(slot: StoredSlot) -> Finished:
    assert slot.reply is not None
    judged = {score.name: score for score in slot.scores if not score.is_metric}
    place = (slot.position, slot.arm, slot.seed, slot.repeat)
    return Finished(
        *place, slot.task, slot.reply, Reply.parse(slot.reply), judged, slot.session_id, True
    )
