"""What `scoring results` shows. The viewer writes its scores and notes alike."""

import asyncio
from dataclasses import asdict
from typing import Any

from synth_ai.report.plain import one_line, printable, table
from synth_ai.store.database import open_database
from synth_ai.store.scoring.results import RunResult, scoring_results
from synth_ai.tomlfiles import trace_db_location

_HEADER = ("batch", "task", "best", "at", "attempts", "failed", "late", "time used", "state")


def load_results(trace_db: str | None, *, replaced: bool) -> list[RunResult]:
    async def load() -> list[RunResult]:
        async with open_database(trace_db_location(trace_db), create=False) as database:
            return await database.read(scoring_results, replaced=replaced)

    return asyncio.run(load())


def as_document(runs: list[RunResult]) -> dict[str, Any]:
    return {"schema": 1, "runs": list(map(asdict, runs))}


def as_text(runs: list[RunResult]) -> str:
    if not runs:
        return "No scoring runs are stored."
    notes = [printable(f"{_label(run)}: {note}") for run in runs for note in notes_on(run)]
    return "\n".join([*table(_HEADER, map(_row, runs)), *([""] if notes else []), *notes])


def _row(run: RunResult) -> list[str]:
    limit = f" of {_duration(run.timeout_seconds)}" if run.timeout_seconds else ""
    return [
        _name(run.batch_name),
        _name(run.task_name),
        score_text(run.best_aggregate_improvement),
        f"#{run.best_attempt}" if run.best_attempt else "-",
        *map(str, (run.total_attempts, run.failed_attempts, run.late_attempts)),
        _duration(run.elapsed_seconds) + limit,
        run.state.replace("_", " "),
    ]


def notes_on(run: RunResult) -> list[str]:
    notes = []
    if run.best_on_time_improvement is None and run.best_attempt:
        notes.append("the best attempt was late, and none scored on time.")
    elif run.best_on_time_improvement != run.best_aggregate_improvement:
        on_time = score_text(run.best_on_time_improvement)
        notes.append(f"the best attempt was late. The best on time is {on_time}.")
    if run.best_failed_instances:
        names = one_line(", ".join(run.best_failed_instances), 200)
        notes.append(f"the best attempt has no score for {names}; each counts as -1.")
    return notes + run.warnings


def _label(run: RunResult) -> str:
    replaced = f" (replaced, best {score_text(run.best_aggregate_improvement)})"
    name = f"{_name(run.batch_name)}/{_name(run.task_name)}"
    return name + replaced if run.state == "replaced" else name


def _name(name: str) -> str:
    return one_line(name, 100)


def score_text(value: float | None) -> str:
    return "-" if value is None else f"{value:+.4f}" if abs(value) < 1e6 else f"{value:+.3e}"


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
