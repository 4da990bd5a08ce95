"""Totals and columns of numbers over a whole run. Long results stream, to keep memory flat."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, cast

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Text,
    bindparam,
    func,
    select,
)

from synth_ai import jsontext
from synth_ai.defaults import OFFICIAL
from synth_ai.store import tables
from synth_ai.store.lookups import ScoreName, is_judged, value_of

# A remark on a rollout that had a model server and reported no call, which may be the truth.
MAYBE_NO_CALLS = "maybe_no_calls"
_PAGE = 2000
_MOST_SEED = 2**63 - 1

_slots, _scores = tables.slots.c, tables.scores.c
_attempts, _tasks = tables.attempts.c, tables.tasks.c


class ArmCounts(NamedTuple):
    planned: int = 0
    scored: int = 0
    failed: int = 0
    attempts: int = 0
    without_tokens: int = 0
    without_cost: int = 0
    outcomes: int = 0
    correct: int = 0
    mean_outcome: float | None = None
    with_score: int = 0
    total_score: float | None = None
    maybe_no_calls: int = 0  # Of those without tokens.
    with_remarks: int = 0

    @property
    def pending(self) -> int:
        return self.planned - self.scored - self.failed

    @property
    def is_silent(self) -> bool:
        """Whether no rollout reported a call. It is then a baseline, or has a client of its own."""
        return 0 < self.maybe_no_calls == self.scored


class Spent(NamedTuple):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


class ScoreCounts(NamedTuple):
    score: ScoreName
    scored: int
    errors: int
    first_error: str | None
    mean_duration_s: float | None
    spent: Spent
    without_cost: int = 0  # How many have token counts, but no cost.
    abstained: int = 0


class SlotResult(NamedTuple):
    position: int
    arm: str
    seed: int
    settled: bool
    value: float | None


def _mean(column: ColumnElement[Any]) -> ColumnElement[Any]:
    # PostgreSQL's avg() also sums squares, and fails if those overflow.
    return func.sum(column) / func.nullif(func.count(column), 0).cast(column.type)


def _count(*tests: ColumnElement[bool]) -> ColumnElement[int]:
    return func.count().filter(*tests)


_IS_SCORED = _slots.status == "scored"
ARM_COUNTS = (
    func.count(),
    _count(_IS_SCORED),
    _count(_slots.status == "failed"),
    func.sum(_slots.attempts),
    _count(_slots.input_tokens.is_(None) | _slots.output_tokens.is_(None), _IS_SCORED),
    _count(_slots.cost_usd.is_(None), _IS_SCORED),
    func.count(_slots.outcome),
    _count(_slots.outcome >= 0.5),
    _mean(_slots.outcome),
    func.count(_slots.score),
    func.sum(_slots.score),
    _count(
        _slots.remarks.is_not(None),
        _slots.remarks.cast(Text).contains(f'"{MAYBE_NO_CALLS}"'),
        _IS_SCORED,
    ),
    func.count(_slots.remarks),
)


def arm_counts(connection: Connection, run_id: str) -> dict[str, ArmCounts]:
    query = select(_slots.arm, *ARM_COUNTS).where(_slots.run_id == run_id).group_by(_slots.arm)
    return {arm: ArmCounts(*counts) for arm, *counts in connection.execute(query)}


def spent_without_calls(connection: Connection, run_id: str, arm: str | None = None) -> Spent:
    """Over the attempts that came without their calls, since a failed one is paid for too."""
    query = select(*(func.sum(_attempts[name]) for name in Spent._fields))
    query = query.where(_attempts.run_id == run_id, _attempts.log.is_(None))
    if arm is not None:
        query = query.where(_attempts.arm == arm)
    sums: Any = connection.execute(query).one()
    return _spent(*sums)


def score_counts(
    connection: Connection, run_id: str, arm: str | None = None, *tests: ColumnElement[bool]
) -> list[ScoreCounts]:
    query = select(
        _scores.name,
        _scores.is_metric,
        func.count(_scores.value),
        func.count(_scores.error),
        func.min(_scores.error),
        func.avg(_scores.duration_s),
        _count(_scores.input_tokens.is_not(None) & _scores.cost_usd.is_(None)),
        _count(_scores.value.is_(None) & _scores.error.is_(None) & ~_scores.is_metric),
        *(func.sum(_scores[name]) for name in Spent._fields),
    ).where(_scores.run_id == run_id, *tests)
    if arm is not None:
        query = query.where(_is_of_arm(arm))
    query = query.group_by(_scores.name, _scores.is_metric).order_by(_scores.name)
    return [
        ScoreCounts._make((ScoreName(*row[:2]), *row[2:6], _spent(*row[8:]), *row[6:8]))
        for row in connection.execute(query)
    ]


def has_score(connection: Connection, run_id: str, arm: str, score: ScoreName) -> bool:
    query = select(_scores.position).filter_by(run_id=run_id, **score._asdict())
    return connection.scalar(query.where(_is_of_arm(arm)).limit(1)) is not None


def detail_counts(
    connection: Connection, run_id: str, judge: str, arm: str
) -> list[tuple[dict[str, Any], int]]:
    """Each of the few distinct details of a pairwise judge, and how often it gave them."""
    text = _scores.details.cast(Text)
    query = select(text, func.count()).where(_scores.run_id == run_id, _scores.name == judge)
    query = query.where(_scores.details.is_not(None), _is_of_arm(arm)).group_by(text)
    return [(jsontext.loads(details), times) for details, times in connection.execute(query)]


def _is_of_arm(arm: str) -> ColumnElement[bool]:
    """Of a score. Not a join, for the reason that lookups.py gives."""
    own = select(_slots.arm).filter_by(run_id=_scores.run_id, position=_scores.position)
    return own.scalar_subquery() == arm


def seeds_by_mean(
    connection: Connection,
    run_id: str,
    arms: Sequence[str],
    score: ScoreName,
    is_falling: bool,
    limit: int,
) -> Sequence[Any]:
    """The `arm`, `seed` and `mean` of the first few."""
    values = select(_slots.arm, _slots.seed, value_of(score).label("value"))
    each = values.where(_slots.run_id == run_id, _slots.arm.in_(arms)).subquery().c
    mean = _mean(each.value).label("mean")
    query = select(each.arm, each.seed, mean).where(each.value.is_not(None))
    query = query.group_by(each.arm, each.seed).limit(limit)
    order = (mean.desc() if is_falling else mean, each.seed, each.arm)
    return connection.execute(query.order_by(*order)).all()


def lacks_scores(connection: Connection, run_id: str) -> bool | None:
    """Whether no scored slot has an official score. None until one is scored."""
    scored = select(_slots.position).where(_slots.run_id == run_id, _slots.status == "scored")
    if connection.scalar(scored.where(_slots.score.is_not(None)).limit(1)) is not None:
        return False
    return None if connection.scalar(scored.limit(1)) is None else True


def task_ids(connection: Connection, run_id: str, arm: str) -> Iterator[Any]:
    """Each seed whose replies name their task, with that name."""
    query = select(_slots.seed, func.min(_slots.task_id)).where(
        _slots.run_id == run_id, _slots.arm == arm, _slots.status == "scored", _slots.task_id != ""
    )
    return stream(connection, query.group_by(_slots.seed).order_by(_slots.seed))


def results_in_order(
    connection: Connection, run_id: str, score: ScoreName, after: int, limit: int
) -> list[SlotResult]:
    """A slot is settled once it has this score or is not going to get one."""
    value, settled = value_of(score), _slots.status != "pending"
    if score.name != OFFICIAL and not score.is_metric:
        settled = (_slots.status == "failed") | is_judged(score)
    query = select(_slots.position, _slots.arm, _slots.seed, settled, value)
    query = query.where(_slots.run_id == run_id, _slots.position > after)
    rows = connection.execute(query.order_by(_slots.position).limit(limit))
    return list(map(SlotResult._make, rows))


def task_columns(connection: Connection, run_id: str) -> Iterator[tuple[int, dict[str, Any]]]:
    query = select(_tasks.seed, _tasks.metadata, _tasks.taskset_row).where(_tasks.run_id == run_id)
    for seed, metadata, row in stream(connection, query):
        yield seed, {**(metadata or {}), **(row or {}), "seed": seed}


def task_values(
    connection: Connection, run_id: str, key: str
) -> Iterator[tuple[list[int], list[Any]]]:
    """Pages of rising seeds, each with their values under this key of `task_columns`, or None."""
    texts = [func.coalesce(_tasks[name].cast(Text), "0") for name in ("metadata", "taskset_row")]
    start = bindparam("start", type_=tables.Int64)
    rest = (_tasks.run_id == run_id, _tasks.seed >= start)
    last = select(_tasks.seed).where(*rest).order_by(_tasks.seed).offset(_PAGE - 1).limit(1)
    end = func.coalesce(last.correlate(None).scalar_subquery(), _MOST_SEED)
    # A page is fetched and parsed as three long texts, which is much quicker than by the row.
    query = select(
        *(func.aggregate_strings(each, ",") for each in (_tasks.seed.cast(Text), *texts))
    )
    query, after = query.where(*rest, _tasks.seed <= end), -_MOST_SEED - 2
    while after < _MOST_SEED:
        columns = connection.execute(query, {"start": after + 1}).one()
        seeds, metadata, rows = (jsontext.loads(f"[{column or ''}]") for column in columns)
        values = [own.get(key) if own else None for own in metadata]
        if any(rows):
            both = zip(values, rows, strict=True)
            values = [row.get(key, value) if row else value for value, row in both]
        if seeds != sorted(seeds):  # SQL does not promise an aggregate the order of its rows.
            seeds, values = map(list, zip(*sorted(zip(seeds, values, strict=True)), strict=True))
        yield seeds, seeds if key == "seed" else values
        after = seeds[-1] if len(seeds) == _PAGE else _MOST_SEED


def have_same_tasks(connection: Connection, one: str, other: str) -> bool:
    """Whether two runs have the same seeds, each with the same key and hash."""
    tasks = select(_tasks.seed, _tasks.key, _tasks.hash)
    theirs = tasks.where(_tasks.run_id == other, _tasks.hash.is_not(None))
    # In order, so that SQLite walks the two side by side.
    unlike = tasks.where(_tasks.run_id == one).except_(theirs).order_by("seed")
    sizes = {
        connection.scalar(select(func.count()).where(_tasks.run_id == r)) for r in (one, other)
    }
    return len(sizes) == 1 and connection.scalar(unlike.limit(1)) is None


def same_seeds(
    connection: Connection, baseline_id: str, run_id: str, seeds: Sequence[int]
) -> dict[int, int]:
    """For a few seeds of a run, the baseline's seed: that of the same key, or else the same."""
    query = select(_tasks.seed, _tasks.key).where(_tasks.key.is_not(None))
    own = query.where(_tasks.run_id == run_id, _tasks.seed.in_(seeds))
    keys = {row.seed: row.key for row in connection.execute(own)}
    alike = query.where(_tasks.run_id == baseline_id, _tasks.key.in_(keys.values()))
    theirs = {row.key: row.seed for row in connection.execute(alike)} if keys else {}
    found = {seed: theirs.get(keys[seed]) if seed in keys else seed for seed in seeds}
    return {seed: other for seed, other in found.items() if other is not None}


def task_identities(connection: Connection, run_id: str) -> Iterator[Any]:
    """Each task's seed, key and hash."""
    query = select(_tasks.seed, _tasks.key, _tasks.hash).where(_tasks.run_id == run_id)
    return stream(connection, query.order_by(_tasks.seed))


def pages(connection: Connection, query: Select[Any], size: int = _PAGE) -> Iterator[Sequence[Any]]:
    with connection.execute(query, execution_options={"yield_per": size}) as result:
        yield from result.partitions()


def plain_rows(
    connection: Connection, query: Select[Any], size: int = _PAGE
) -> Iterator[tuple[Any, ...]]:
    """Of numbers and plain `Text`, as tuples, in half the time of SQLAlchemy's rows."""
    if connection.dialect.name != "sqlite":
        yield from map(tuple, chain.from_iterable(pages(connection, query, size)))
        return
    with connection.execute(query) as result:
        yield from cast(Iterator[tuple[Any, ...]], result.cursor)


def stream(connection: Connection, query: Select[Any]) -> Iterator[Any]:
    return chain.from_iterable(pages(connection, query))


def _spent(input_tokens: Any, output_tokens: Any, cost_usd: float | None) -> Spent:
    # PostgreSQL sums big integers as decimals.
    counts = [None if count is None else int(count) for count in (input_tokens, output_tokens)]
    return Spent(counts[0], counts[1], cost_usd)
