"""What is to be exported."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from synth_ai.config.files import nearest
from synth_ai.defaults import OFFICIAL
from synth_ai.engine.pairing import score_named
from synth_ai.errors import ConfigError
from synth_ai.report.criteria import Criteria
from synth_ai.store.browsing import metric_names
from synth_ai.store.database import Database
from synth_ai.store.runs import Run
from synth_ai.store.slots import StoredSlot, each_slot

MOST_NAMES = 200


@dataclass(frozen=True)
class Export:
    database: Database
    run: Run
    given: dict[str, Any]  # Flags that say what to measure.
    min_score: float | None = None
    limit: int | None = None
    bench: Any = None  # The `BenchFigures` of a bench run, whose package this one may not import.
    arm: str | None = None  # Only this arm's rollouts.

    @property
    def criteria(self) -> Criteria:
        return Criteria.of(self.run, self.given)

    async def check_score(self) -> None:
        """A misspelt score would filter every rollout out."""
        score = self.given.get("score", OFFICIAL)
        known = [OFFICIAL, *self.run.judges]
        if score not in known:
            known += await self.database.read(metric_names, self.run.id, MOST_NAMES)
        if score not in known:
            raise ConfigError(
                f"There is no score `{score}`.{nearest(score, known)} "
                f"There are: {', '.join(known)}."
            )

    async def scored_slots(self) -> AsyncIterator[tuple[StoredSlot, float | None]]:
        """Every slot, with its value of the score in question."""
        name = score_named(self.run, self.criteria.score)
        async for slot in each_slot(self.database, self.run.id):
            if self.arm not in (None, slot.arm):
                continue
            values = (each.value for each in slot.scores if (each.name, each.is_metric) == name)
            yield slot, slot.score if name.name == OFFICIAL else next(values, None)

    def reaches_minimum(self, score: float | None) -> bool:
        return self.min_score is None or (score is not None and score >= self.min_score)
