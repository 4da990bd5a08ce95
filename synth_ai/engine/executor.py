"""The two steps that run users' code. Either may be done in this process or on Ray."""

from collections.abc import Mapping
from typing import Any, Protocol

from synth_ai.judges.loading import Judge
from synth_ai.judges.running import Case, Verdict
from synth_ai.targets.outcomes import Outcome, Target


class Runner(Protocol):
    """Where judges are called."""

    async def judge(self, judge: Judge, case: Case) -> Verdict: ...


class Executor:
    def __init__(self, targets: Mapping[str, Target], judges: Runner) -> None:
        self._targets = targets
        self._judges = judges

    async def rollout(self, arm: str, request: dict[str, Any], timeout: float) -> Outcome:
        return await self._targets[arm].rollout(request, timeout)

    async def judge(self, judge: Judge, case: Case) -> Verdict:
        return await self._judges.judge(judge, case)
