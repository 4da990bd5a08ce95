"""Calling judges, each under its time limit and out of the way of the rollouts."""

import asyncio
import inspect
import logging
import numbers
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from synth_ai.inference.calls import Desk
from synth_ai.jsontext import finite, mapping
from synth_ai.judges.loader import Judge
from synth_ai.runtime.threads import needs_main_thread, run_in_thread, sets_signal_handlers
from synth_ai.runtime.tracebacks import describe, user_traceback
from synth_ai.runtime.user_loop import DeadlinePassed, LoopStuck, UserLoop
from synth_ai.targets.outcomes import Spend
from synth_ai.targets.replies import Reply

log = logging.getLogger(__name__)


class Judgement(NamedTuple):
    """With neither a value nor an error, the judge has abstained."""

    value: float | None
    reason: str | None = None
    error: str | None = None
    duration_s: float | None = None
    usage: Spend | None = None
    model: str | None = None
    details: dict[str, Any] | None = None

    @classmethod
    def timed_out(cls, seconds: float) -> "Judgement":
        return cls(None, error=f"no score within {seconds:g} s (judge_timeout)")


class Case(NamedTuple):
    """What a judge is asked about."""

    seed: int
    reply: str
    task_metadata: dict[str, Any] | None
    rival: "Case | None" = None

    def payload(self) -> dict[str, Any]:
        """A fresh copy on every call, since a judge may change it."""
        reply = Reply.parse(self.reply)
        return {
            "seed": self.seed,
            "prompt_index": reply.prompt_index,
            "prompt": reply.prompt,
            "completion": reply.completion,
            "metrics": reply.data.get("metrics"),
            "response": reply.data,
            "trace": reply.data.get("trace"),
            "task": dict(self.task_metadata or {}) if reply.task is None else reply.task,
            "messages": reply.messages,
            **({"rival": self.rival.payload()} if self.rival else {}),
        }


class JudgeRunner:
    """Sync judges get a thread each, and async ones share a loop that the app does not use."""

    def __init__(self, main_loop: UserLoop) -> None:
        self._main_loop = main_loop
        self._own_loop: UserLoop | None = None
        self._needs_main_thread: dict[str, bool] = {}

    def close(self) -> None:
        if self._own_loop:
            self._own_loop.stop()

    async def judge(self, judge: Judge, case: Case, desk: Desk) -> Judgement:
        """Never raises: whatever goes wrong is this judge's error on this slot."""
        started = time.perf_counter()
        try:
            verdict = _read_result(await self._call(judge, case, desk), judge)
        except (DeadlinePassed, LoopStuck):
            verdict = Judgement.timed_out(judge.timeout)
        except Exception as error:
            verdict = Judgement(None, user_traceback(error), describe(error))
        return verdict._replace(duration_s=time.perf_counter() - started)

    async def _call(self, judge: Judge, case: Case, desk: Desk) -> Any:
        def call() -> Any:
            return judge.function(case.payload(), *[desk] * judge.is_paid, **judge.options)

        async def call_on_loop() -> Any:
            result = call()
            return await result if inspect.isawaitable(result) else result

        if judge.name not in self._needs_main_thread:
            self._needs_main_thread[judge.name] = False
            if sets_signal_handlers(judge.function):
                self._move_to_main_thread(judge)
        if not self._needs_main_thread[judge.name]:
            try:
                if inspect.iscoroutinefunction(judge.function):
                    return await self._on_own_loop(call_on_loop, judge.timeout, desk)
                result = await _on_thread(call, judge.timeout)
                if inspect.isawaitable(result):
                    return await self._on_own_loop(lambda: result, judge.timeout, desk)
                return result
            except Exception as error:
                if not needs_main_thread(error):
                    raise
                self._move_to_main_thread(judge)
        return await self._main_loop.run(call_on_loop, judge.timeout)

    def _move_to_main_thread(self, judge: Judge) -> None:
        if not self._needs_main_thread[judge.name]:
            log.warning("Judge `%s` needs the main thread, so it runs one at a time.", judge.name)
        self._needs_main_thread[judge.name] = True

    async def _on_own_loop(
        self, start: Callable[[], Awaitable[Any]], timeout: float, desk: Desk
    ) -> Any:
        while True:
            if self._own_loop is None or self._own_loop.is_stuck:
                self.close()
                self._own_loop = UserLoop.on_new_thread()
            # The judge that got it stuck has had its timeout. The others go on, on a new loop.
            with suppress(LoopStuck):
                return await self._own_loop.run(start, timeout, desk)


async def _on_thread(call: Callable[[], Any], timeout: float) -> Any:
    try:
        async with asyncio.timeout(timeout) as deadline:
            return await run_in_thread(call)
    except TimeoutError:
        if deadline.expired():
            raise DeadlinePassed from None
        raise


def _read_result(result: Any, judge: Judge) -> Judgement:
    fields = dict(result) if isinstance(result, Mapping) else {"score": result}
    score = fields.get("score")
    if hasattr(score, "item") and getattr(score, "shape", None) == ():  # NumPy's and PyTorch's.
        score = score.item()  # type: ignore[union-attr]
    value = finite(float(score)) if isinstance(score, numbers.Real | Decimal) else None
    error = None
    if fields.get("abstain"):
        value = None
    elif value is None:
        error = str(
            fields.get("error")
            or f"it returned {repr(result)[:200]}, not a finite number, a bool or a mapping "
            "with `score` or `abstain`"
        )
    reason, usage = fields.get("reason"), mapping(fields.get("usage"))
    return Judgement(
        value,
        None if reason is None else str(reason),
        error,
        usage=Spend.read(usage) if usage else None,
        model=str(usage.get("model") or "") or None,
        details=fields.get("details") if judge.is_pairwise else None,
    )
