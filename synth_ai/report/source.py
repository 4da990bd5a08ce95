"""What the parts of one summary share, so that the store is asked for it once."""

import contextlib
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection

from synth_ai import jsontext
from synth_ai.engine.matchups import Side, match_seeds, score_named
from synth_ai.errors import StoreError
from synth_ai.report.criteria import Criteria
from synth_ai.report.labels import Labels, read_labels
from synth_ai.stats.results import Results
from synth_ai.store import figures, kept
from synth_ai.store.database import Database
from synth_ai.store.figures import ArmCounts
from synth_ai.store.lookups import ScoreName
from synth_ai.store.record import Run
from synth_ai.store.results import ArmResults, Judged

T = TypeVar("T")

LEAST_SLOTS = 10_000  # Fewer are as quick to work out as to load.


def _hash_of_code() -> str:
    package = Path(__file__).parents[1]
    files = sorted(package.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


# Now, since the package may be upgraded while a long run is under way.
_CODE = _hash_of_code()


class Keeper:
    """A large run's figures, kept by the command that worked on it, with the last of the `runs`.

    They are used only where the code, the question and the runs' records are the same.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.new = defaultdict[str, list[kept.Kept]](list)  # By the id of the run.

    def find(self, runs: Sequence[Run], question: Any, kind: type[T]) -> T | None:
        body = kept.kept_body(self.connection, runs[-1].id, _stamp(runs, question))
        if body is None:
            return None
        from pydantic import TypeAdapter

        return TypeAdapter(kind).validate_python(json.loads(body))

    def get(self, runs: Sequence[Run], question: Any, kind: type[T], make: Callable[[], T]) -> T:
        is_changing = any(run.status == "running" for run in runs)
        if is_changing or kept.slot_count(self.connection, runs[-1].id) < LEAST_SLOTS:
            return make()
        if (figures := self.find(runs, question, kind)) is None:
            figures = make()
            body = json.dumps(figures, default=vars)
            self.new[runs[-1].id].append(kept.Kept(_stamp(runs, question), body))
        return figures


async def read_figures(database: Database, read: Callable[[Keeper], T]) -> T:
    """From one consistent view of the database."""

    def with_keeper(connection: Connection) -> tuple[T, Keeper]:
        keeper = Keeper(connection)
        return read(keeper), keeper

    result, keeper = await database.read(with_keeper)
    if database.is_for_work:
        # The figures are still to be shown if the disk has just filled up.
        with contextlib.suppress(StoreError):
            for run_id, new in keeper.new.items():
                await database.write(kept.keep, run_id, new)
    return result


def _stamp(runs: Sequence[Run], question: Any) -> str:
    return jsontext.fingerprint([_CODE, [run.as_row() for run in runs], question])


class Source:
    def __init__(self, keeper: Keeper, criteria: Criteria) -> None:
        self.keeper, self.connection, self.criteria = keeper, keeper.connection, criteria
        self._answers: dict[Hashable, Any] = {}

    def clusters(self, run: Run) -> Labels | None:
        return self._ask(read_labels, run.id, "cluster_by", self.criteria.cluster_by)

    def groups(self, run: Run) -> Labels | None:
        return self._ask(read_labels, run.id, "group_by", self.criteria.group_by)

    def counts(self, side: Side) -> ArmCounts:
        return self._ask(figures.arm_counts, side.run.id)[side.arm]

    def latency_range(self, run: Run) -> tuple[float, float]:
        return self._ask(figures.latency_range, run.id)

    def columns(self, side: Side) -> ArmResults:
        return self._ask(ArmResults, side.run.id, side.arm)

    def judged(self, side: Side, score: ScoreName) -> Judged:
        """Only the score that the criteria name is held on to, since there may be fifty."""
        if score != score_named(side.run, self.criteria.score):
            return self.columns(side).judged(score)
        return self._once(side.reference, lambda: self.columns(side).judged(score))

    def results(self, side: Side) -> Results:
        """Of the score that the criteria name."""
        if (score := score_named(side.run, self.criteria.score)) == ScoreName():
            return self.columns(side).official
        return self.judged(side, score).results

    def matches(self, baseline: Run, run: Run) -> Mapping[int, int]:
        key = (match_seeds, baseline.id, run.id)
        return self._once(key, lambda: match_seeds(self.connection, baseline, run))

    def _ask(self, query: Callable[..., T], *arguments: Hashable) -> T:
        return self._once((query, *arguments), lambda: query(self.connection, *arguments))

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._answers:
            self._answers[key] = make()
        answer: T = self._answers[key]
        return answer
