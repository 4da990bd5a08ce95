"""`submissions.jsonl`, which NatureBench's judge reads. It is written from the store."""

import itertools
import os
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from synth_ai import jsontext
from synth_ai.store.scoring.records import ScoredAttempt

LOG_NAME = "submissions.jsonl"


def set_aside(log: Path) -> Path | None:
    """Rename the log, if there is one, to the first free name of `.1`, `.2` and so on."""
    if not os.path.lexists(log):
        return None
    names = (log.with_name(f"{log.name}.{number}") for number in itertools.count(1))
    return log.rename(next(name for name in names if not os.path.lexists(name)))


def append(log: Path, attempt: ScoredAttempt) -> None:
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK)
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(_line(attempt))


def rewrite(log: Path, attempts: Iterable[ScoredAttempt]) -> None:
    """Replace the log in one step, so that a reader never finds half of it."""
    draft = log.with_name(f".{log.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.writelines(map(_line, attempts))
        draft.replace(log)
    finally:
        draft.unlink(missing_ok=True)


def _line(attempt: ScoredAttempt) -> str:
    row: dict[str, Any] = {
        "type": "success" if attempt.error is None else "failure",
        "attempt": attempt.number,
        "timestamp": attempt.finished_at,
        "raw_scores": attempt.raw_scores,
        "per_instance_improvement": attempt.improvements,
        "aggregate_improvement": attempt.aggregate,
    }
    if attempt.error is not None:
        row |= {"error": attempt.error, "traceback": attempt.traceback}
    if attempt.late:
        row["late"] = True
    return jsontext.dumps(row) + "\n"
