"""The two steps that run users' code, behind one interface so that either can run elsewhere."""

from collections.abc import Mapping
from typing import Any, Protocol

from synth_ai.judges.loading import Judge
from synth_ai.judges.running import Case, JudgeRunner, Verdict
from synth_ai.targets.outcomes import Outcome, Target


class Executor(Protocol):
    async def rollout(self, arm: str, request: dict[str, Any], timeout: float) -> Outcome: ...

    async def judge(self, judge: Judge, case: Case) -> Verdict: ...


class LocalExecutor:
    def __init__(self, targets: Mapping[str, Target], judges: JudgeRunner) -> None:
        self._targets = targets
        self._judges = judges

    async def rollout(self, arm: str, request: dict[str, Any], timeout: float) -> Outcome:
        return await self._targets[arm].rollout(request, timeout)

    async def judge(self, judge: Judge, case: Case) -> Verdict:
        return await self._judges.judge(judge, case)
