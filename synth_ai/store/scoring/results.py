"""Every scoring run with its attempts, for `scoring results` and the viewer."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection, inspect, select

from synth_ai.store.scoring.records import ClockState, from_row, stored_uptime
from synth_ai.store.scoring.tables import attempts, runs

State = Literal["not_started", "running", "paused", "out_of_time", "replaced"]


@dataclass(frozen=True)
class AttemptResult:
    attempt: int
    timestamp: float
    elapsed_seconds: float
    late: bool
    aggregate_improvement: float | None
    best_so_far: float | None
    failed_instances: list[str]
    error: str | None
    traceback: str | None


@dataclass(frozen=True)
class RunResult:
    """The names of the fields are those of `scoring results --json`."""

    run_id: str
    batch_name: str
    task_name: str
    state: State
    registered_at: float
    best_attempt: int | None
    best_aggregate_improvement: float | None
    best_on_time_improvement: float | None
    best_per_instance_improvement: dict[str, float]
    best_failed_instances: list[str]
    total_attempts: int
    failed_attempts: int
    late_attempts: int
    elapsed_seconds: float
    timeout_seconds: float | None
    warnings: list[str]
    attempts: list[AttemptResult]


def scoring_results(connection: Connection, *, replaced: bool = False) -> list[RunResult]:
    """The runs by batch and task. With `replaced`, also those whose name `force` took."""
    if not inspect(connection).has_table(runs.name):
        return []
    chosen = select(runs) if replaced else select(runs).where(runs.c.replaced_at_uptime.is_(None))
    light = [column for column in attempts.c if column is not attempts.c.raw_scores]
    rows_of = defaultdict(list)
    for row in connection.execute(select(*light).order_by(attempts.c.number)):
        rows_of[row.run_id].append(row)
    uptime = stored_uptime(connection)
    results = [_result(run, rows_of[run.id], uptime) for run in connection.execute(chosen)]
    return sorted(results, key=lambda run: (run.batch_name, run.task_name, run.registered_at))


def _result(run: Any, rows: list[Any], uptime: float) -> RunResult:
    best = next((row for row in rows if row.number == run.best_attempt), None)
    on_time = (row.aggregate for row in rows if row.aggregate is not None and not row.late)
    until = uptime if run.replaced_at_uptime is None else run.replaced_at_uptime
    elapsed = from_row(ClockState, run).elapsed(until)
    return RunResult(
        run_id=run.id,
        batch_name=run.batch_name,
        task_name=run.task_name,
        state=_state(run, elapsed),
        registered_at=run.registered_at,
        best_attempt=run.best_attempt,
        best_aggregate_improvement=best.aggregate if best else None,
        best_on_time_improvement=max(on_time, default=None),
        best_per_instance_improvement=best.improvements if best else {},
        best_failed_instances=best.failed_instances if best else [],
        total_attempts=len(rows),
        failed_attempts=sum(row.aggregate is None for row in rows),
        late_attempts=sum(row.late for row in rows),
        elapsed_seconds=round(elapsed, 1),
        timeout_seconds=run.timeout,
        warnings=best.warnings if best else [],
        attempts=_history(rows),
    )


def _state(run: Any, elapsed: float) -> State:
    if run.replaced_at_uptime is not None:
        return "replaced"
    if run.started_at is None:
        return "not_started"
    if run.timeout and elapsed >= run.timeout:
        return "out_of_time"
    return "running" if run.paused_at is None else "paused"


def _history(rows: list[Any]) -> list[AttemptResult]:
    history, best = [], None
    for row in rows:
        if row.aggregate is not None:
            best = row.aggregate if best is None else max(best, row.aggregate)
        history.append(
            from_row(
                AttemptResult,
                row,
                attempt=row.number,
                timestamp=row.finished_at,
                elapsed_seconds=round(row.elapsed_seconds, 1),
                aggregate_improvement=row.aggregate,
                best_so_far=best,
            )
        )
    return history
