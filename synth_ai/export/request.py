"""What is to be exported, and where it goes."""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from synth_ai.defaults import OFFICIAL
from synth_ai.engine.matchups import score_named
from synth_ai.errors import ConfigError, DataError
from synth_ai.report.criteria import Criteria
from synth_ai.store.database import Database
from synth_ai.store.record import Run
from synth_ai.store.search import metric_names
from synth_ai.store.slots import StoredSlot, each_slot
from synth_ai.textfiles import replacing
from synth_ai.tomlfiles import nearest

MOST_NAMES = 200


@dataclass(frozen=True)
class Export:
    database: Database
    run: Run
    given: dict[str, Any]  # Flags that say what to measure.
    min_score: float | None = None
    limit: int | None = None
    bench: Any = None  # What `RunKind.figures` gave.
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


@contextmanager
def opened(output: str, database: Path | None) -> Iterator[TextIO]:
    """`-` is stdout. A file is replaced only by an export that came to its end."""
    if output == "-":
        with _writer(sys.stdout.fileno()) as file:
            yield file
        return
    path = Path(output).expanduser()
    try:
        if database and path.exists() and path.samefile(database):
            raise DataError(f"{output} is the trace database. Choose another --output.")
        if path.exists() and not path.is_file():
            with _writer(path) as file:
                yield file
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, _writer(draft.fileno()) as file:
            yield file
    except OSError as error:
        raise DataError(f"Cannot write {output}: {error.strerror}.") from None


def _writer(target: Path | int) -> TextIO:
    is_ours = isinstance(target, Path)
    return open(target, "w", encoding="utf-8", errors="replace", newline="", closefd=is_ours)
