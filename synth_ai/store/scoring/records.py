"""What the scoring service reads and writes. Every write may be run twice with no harm."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from sqlalchemy import Connection, insert, select, update

from synth_ai.store.scoring.tables import attempts, runs, uptime

T = TypeVar("T")


@dataclass(frozen=True)
class ClockState:
    """A run's clock. `started_at` and `paused_at` are Unix times."""

    started_at: float | None = None
    paused_at: float | None = None
    elapsed_before: float = 0.0
    running_since_uptime: float | None = None

    def elapsed(self, uptime: float) -> float:
        if self.running_since_uptime is None:
            return self.elapsed_before
        return self.elapsed_before + max(0.0, uptime - self.running_since_uptime)


@dataclass(frozen=True)
class ScoredAttempt:
    """One evaluation. A failure has an `error` and no scores. The store gives the number."""

    id: str
    finished_at: float
    elapsed_seconds: float
    late: bool
    number: int = 0
    aggregate: float | None = None
    improvements: dict[str, float] | None = None
    raw_scores: dict[str, Any] | None = None
    failed_instances: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    traceback: str | None = None


@dataclass(frozen=True)
class ScoringRun:
    """A run as stored, apart from its clock."""

    id: str
    task_name: str
    batch_name: str
    registered_at: float
    package_dir: str
    instances: list[dict[str, Any]]
    timeout: float | None = None
    out_dir: str | None = None
    token_hash: str | None = None
    consecutive_failures: int = 0
    should_skip: bool = False
    total_attempts: int = 0
    owns_log: bool = False
    logged_attempts: int | None = None
    best: ScoredAttempt | None = None


_BEST = (attempts.c.run_id == runs.c.id) & (attempts.c.number == runs.c.best_attempt)
_IS_CURRENT = runs.c.replaced_at_uptime.is_(None)


def from_row(kind: type[T], row: Any, **more: Any) -> T:
    """The dataclass `kind`, from the columns that are named as its fields are."""
    names = (each.name for each in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: getattr(row, name) for name in names if name not in more}, **more)


def stored_uptime(connection: Connection) -> float:
    return connection.scalar(select(uptime.c.seconds)) or 0.0


def current_runs(connection: Connection) -> list[tuple[ScoringRun, ClockState]]:
    bests = connection.execute(select(attempts).join(runs, _BEST).where(_IS_CURRENT))
    best_of = {row.run_id: from_row(ScoredAttempt, row) for row in bests}
    return [
        (from_row(ScoringRun, row, best=best_of.get(row.id)), from_row(ClockState, row))
        for row in connection.execute(select(runs).where(_IS_CURRENT))
    ]


def run_attempts(connection: Connection, run_id: str) -> list[ScoredAttempt]:
    query = select(attempts).where(attempts.c.run_id == run_id).order_by(attempts.c.number)
    return [from_row(ScoredAttempt, row) for row in connection.execute(query)]


def save_clocks(connection: Connection, seconds: float, clocks: Mapping[str, ClockState]) -> None:
    """Advance the uptime, together with every clock that has changed since it was last saved."""
    if not connection.execute(update(uptime).values(seconds=seconds)).rowcount:
        connection.execute(insert(uptime).values(id=1, seconds=seconds))
    for run_id, clock in clocks.items():
        _update(connection, run_id, **vars(clock))


def add_run(connection: Connection, run: ScoringRun, now_uptime: float) -> ScoringRun:
    """Store a new run. An earlier run of its name keeps its attempts and loses all else."""
    if connection.scalar(select(runs.c.id).where(runs.c.id == run.id)) is None:
        connection.execute(
            update(runs)
            .where(_IS_CURRENT, runs.c.task_name == run.task_name)
            .where(runs.c.batch_name == run.batch_name)
            .values(replaced_at_uptime=now_uptime, token_hash=None, owns_log=False)
        )
        values = {name: value for name, value in vars(run).items() if name != "best"}
        connection.execute(insert(runs).values(**values, **vars(ClockState())))
        if run.out_dir is not None:
            _take_log(connection, run.id, run.out_dir)
    return _run(connection, run.id)


def renew_run(
    connection: Connection,
    run_id: str,
    *,
    timeout: float | None = None,
    out_dir: str | None = None,
    token_hash: str | None = None,
) -> ScoringRun:
    """Clear the count of failures, and replace those settings that are given."""
    if out_dir is not None:
        run = _run(connection, run_id)
        if not (run.owns_log and run.out_dir == out_dir):
            _take_log(connection, run_id, out_dir)
    settings = {"timeout": timeout, "out_dir": out_dir, "token_hash": token_hash}
    given = {name: value for name, value in settings.items() if value is not None}
    _update(connection, run_id, consecutive_failures=0, should_skip=False, **given)
    return _run(connection, run_id)


def add_attempt(
    connection: Connection, run_id: str, attempt: ScoredAttempt, failures_to_skip: int
) -> tuple[ScoringRun, ScoredAttempt]:
    """Number the attempt, and update the run's best and its count of failures."""
    stored = select(attempts).where(attempts.c.id == attempt.id)
    if connection.execute(stored).first() is None:
        run = _run(connection, run_id)
        number = run.total_attempts + 1
        values = {**vars(attempt), "run_id": run_id, "number": number}
        connection.execute(insert(attempts), values)
        failures = run.consecutive_failures + 1 if attempt.aggregate is None else 0
        _update(
            connection,
            run_id,
            total_attempts=number,
            consecutive_failures=failures,
            should_skip=run.should_skip or failures >= failures_to_skip,
            **({"best_attempt": number} if _beats(attempt, run.best) else {}),
        )
    return _run(connection, run_id), from_row(ScoredAttempt, connection.execute(stored).one())


def mark_logged(connection: Connection, run_id: str, count: int) -> None:
    _update(connection, run_id, logged_attempts=count)


def _beats(attempt: ScoredAttempt, best: ScoredAttempt | None) -> bool:
    if attempt.aggregate is None:
        return False
    return best is None or best.aggregate is None or attempt.aggregate > best.aggregate


def _take_log(connection: Connection, run_id: str, out_dir: str) -> None:
    connection.execute(update(runs).where(runs.c.out_dir == out_dir).values(owns_log=False))
    _update(connection, run_id, owns_log=True, logged_attempts=None)


def _update(connection: Connection, run_id: str, **values: Any) -> None:
    connection.execute(update(runs).where(runs.c.id == run_id).values(**values))


def _run(connection: Connection, run_id: str) -> ScoringRun:
    best = connection.execute(select(attempts).join(runs, _BEST).where(runs.c.id == run_id)).first()
    row = connection.execute(select(runs).where(runs.c.id == run_id)).one()
    return from_row(ScoringRun, row, best=None if best is None else from_row(ScoredAttempt, best))
