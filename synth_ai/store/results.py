"""Reading an arm's results as columns of numbers, once for every figure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Text, case, func, literal, or_, select

from synth_ai.stats.arrays import Flags, Floats, Ints, np
from synth_ai.stats.results import Results, seed_column
from synth_ai.store import figures, tables
from synth_ai.store.columns import ABSENT, Columns, read_columns
from synth_ai.store.figures import ArmCounts, ScoreCounts, Spent
from synth_ai.store.kept import slot_count
from synth_ai.store.lookups import ScoreName

_slots, _scores = tables.slots.c, tables.scores.c
_SPENT = (_slots.input_tokens + _slots.output_tokens, _slots.cost_usd)
_HAS_ERRED = _scores.error.is_not(None)
# The last column first, so that SQLite finds its way through a row in one go.
_HAS_USAGE = or_(*(column.is_not(None) for column in _scores[Spent._fields[::-1]]))
_SCORES_HELD = 8


@dataclass
class Judged:
    """A judge's or metric's results, and the two scores of each slot that has an official one."""

    results: Results
    official: Floats
    own: Floats


class StoredScore(NamedTuple):
    """A judge's or metric's, with an entry for each position of the run."""

    values: Floats
    durations: Floats
    has_usage: Flags
    has_erred: Flags
    is_blank: Flags  # It is stored with neither a value nor an error.


class RunScores:
    """The last few scores that were read, which a run's arms share. There may be fifty."""

    def __init__(self, connection: Connection, run_id: str) -> None:
        self._connection, self._run_id = connection, run_id
        self._held: dict[ScoreName, StoredScore] = {}

    def expect(self, every: Sequence[ScoreName]) -> None:
        """If all the run's scores can be held, they are read in one pass, which is quicker."""
        if len(every) <= _SCORES_HELD and len(set(every).difference(self._held)) > 1:
            self._held = dict(zip(every, self._read(every), strict=True))

    def __getitem__(self, score: ScoreName) -> StoredScore:
        if score not in self._held:
            self._held = dict(list(self._held.items())[1 - _SCORES_HELD :])
            [self._held[score]] = self._read([score])
        return self._held[score]

    def _read(self, scores: Sequence[ScoreName]) -> Iterable[StoredScore]:
        size = slot_count(self._connection, self._run_id)
        place: ColumnElement[int] = _scores.position
        cells, wanted = size, _is_of(scores[0])
        if len(scores) > 1:
            # Each has a stretch of the columns, and one more takes the scores of other names.
            place, cells = place + size * _number_among(scores), size * (len(scores) + 1)
            wanted = _scores.position >= 0  # For the index that has them in the table's order.
        listed = func.aggregate_strings(place.cast(Text), ",")
        tests = (_HAS_USAGE, _HAS_ERRED, _scores.value.is_(None) & ~_HAS_ERRED)
        query = select(*map(listed.filter, tests)).where(_scores.run_id == self._run_id, wanted)
        lists, columns = read_columns(
            self._connection, query, place, cells, [_scores.value, _scores.duration_s]
        )
        for places in lists:
            columns.append(np.zeros(cells, bool))
            columns[-1][np.fromstring(places or "", np.int64, sep=",")] = True
        for number in range(len(scores)):
            yield StoredScore(*(column[number * size :][:size] for column in columns))


class ArmResults:
    """Columns with a row for each scored slot. NULL is read as NaN, which the store never holds."""

    def __init__(
        self,
        connection: Connection,
        run_id: str,
        arm: str,
        scores: RunScores | None = None,
        expects_costs: bool = False,
    ) -> None:
        """Costs that are expected are read in the same pass, which is quicker and takes room."""
        self._connection, self._run_id, self._arm = connection, run_id, arm
        self._scores = scores or RunScores(connection, run_id)
        self._of_arm = (_slots.run_id == run_id, _slots.arm == arm)
        counts, columns = self._read(
            figures.ARM_COUNTS,
            [*_slots["score", "latency_s"], *(_SPENT if expects_costs else ())],
            [_slots.seed, _slots.repeat, case((_slots.status == "scored", 1), else_=0)],
        )
        self.counts, self._is_own = ArmCounts(*counts), columns[-1] != ABSENT
        self._positions = _in_order(np.flatnonzero(columns.pop() == 1), *columns[-2:])
        for place in range(len(columns)):  # One at a time, so that no second set is held.
            columns[place] = columns[place][self._positions]
        self._official, self._latencies, *self._spent, self._seeds, self._repeats = columns
        self.official = self._results(self._official, self.seeds_with("failed"))

    def _read(
        self, totals: Columns, floats: Columns, integers: Columns = ()
    ) -> tuple[Sequence[Any], list[Any]]:
        query = select(*totals).where(*self._of_arm)
        size = slot_count(self._connection, self._run_id)
        return read_columns(self._connection, query, _slots.position, size, floats, integers)

    def seeds_with(self, status: str) -> Ints:
        """One for each slot."""
        query = select(_slots.seed).where(*self._of_arm, _slots.status == status)
        return seed_column(self._connection.scalars(query).all())

    @property
    def latencies(self) -> Floats:
        """Of the scored slots."""
        return _known(self._latencies)

    @property
    def scored(self) -> Results:
        """A 0 for each scored slot, whether or not it has an official score."""
        return Results(self._seeds, np.zeros(len(self._seeds)), self.official.failed_seeds)

    def costs(self, is_timed: bool) -> list[Results]:
        """Tokens, dollars and seconds."""
        if not self._spent:
            self._spent = [each[self._positions] for each in self._read([func.count()], _SPENT)[1]]
        seconds = self._latencies
        if is_timed:  # Up to 1.1.0, a timed run's latency included its grading.
            seconds = self.values(ScoreName("e2el_ms", True)) / 1000
        return [self._results(column, seed_column()) for column in (*self._spent, seconds)]

    def of(self, score: ScoreName) -> Results:
        return self.official if score == ScoreName() else self.judged(score).results

    def identities(self) -> tuple[Ints, Ints, Ints]:
        """The position, seed and repeat of each scored slot."""
        return self._positions, self._seeds, self._repeats.astype(np.int64)

    def values(self, score: ScoreName) -> Floats:
        """One for each scored slot."""
        column: Floats = (
            self._official if score == ScoreName() else self._scores[score].values[self._positions]
        )
        return column

    def judged(self, score: ScoreName) -> Judged:
        stored, at = self._scores[score], self._positions
        own = stored.values[at]
        failed = np.append(self.official.failed_seeds, self._seeds[stored.has_erred[at]])
        has_both = ~(np.isnan(own) | np.isnan(self._official))
        return Judged(self._results(own, failed), self._official[has_both], own[has_both])

    def score_counts(self, score: ScoreName) -> ScoreCounts:
        own = StoredScore._make(column[self._is_own] for column in self._scores[score])
        counts = ScoreCounts(score, 0, 0, None, None, Spent())
        if own.has_erred.any() or own.has_usage.any():
            tests = (_is_of(score), _HAS_ERRED | _HAS_USAGE)
            [counts] = figures.score_counts(self._connection, self._run_id, self._arm, *tests)
        times = _known(own.durations)
        return counts._replace(
            scored=len(_known(own.values)),
            # Added up one by one, as SQL does.
            mean_duration_s=float(times.cumsum()[-1]) / len(times) if len(times) else None,
            abstained=0 if score.is_metric else int(own.is_blank.sum()),
        )

    def _results(self, column: Floats, failed_seeds: Ints) -> Results:
        is_known = ~np.isnan(column)
        if is_known.all():
            return Results(self._seeds, column, failed_seeds)
        return Results(self._seeds[is_known], column[is_known], failed_seeds)


def _in_order(positions: Ints, seeds: Ints, repeats: Ints) -> Ints:
    """By their seeds and then their repeats. Most runs were planned so."""
    own = seeds[positions]
    if (own[1:] > own[:-1]).all():
        return positions
    return positions[np.lexsort((repeats[positions], own))]


def _is_of(score: ScoreName) -> ColumnElement[bool]:
    return (_scores.name == score.name) & (_scores.is_metric == score.is_metric)


def _number_among(scores: Sequence[ScoreName]) -> ColumnElement[int]:
    """Their count, for a score that is none of them."""

    def by_name(is_metric: bool) -> ColumnElement[int]:
        own = [(n, each.name) for n, each in enumerate(scores) if each.is_metric == is_metric]
        numbers = [(literal(name, tables.AnyText), number) for number, name in own]
        return (
            case(*numbers, value=_scores.name, else_=len(scores)) if own else literal(len(scores))
        )

    return case((_scores.is_metric, by_name(True)), else_=by_name(False))


def _known(column: Floats) -> Floats:
    is_known = ~np.isnan(column)
    return column if is_known.all() else column[is_known]
