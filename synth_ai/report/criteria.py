"""What a report measures and how: a run's own settings, with a command's flags on top."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from synth_ai.config.corrections import judge_to_correct
from synth_ai.defaults import OFFICIAL
from synth_ai.errors import ConfigError
from synth_ai.store.record import Run


@dataclass(frozen=True)
class Criteria:
    score: str = OFFICIAL
    lower_is_better: bool = False
    corrected: bool = False
    group_by: str | None = None
    cluster_by: str | None = None
    fail_under: float | None = None
    fail_on_regression: bool = False
    margin: float = 0
    max_error_rate: float = 0

    @classmethod
    def of(cls, run: Run, given: Mapping[str, Any] | None = None) -> "Criteria":
        stored, given = vars(run.terms).copy(), given or {}
        if given.get("corrected"):
            given = {**given, "score": _judge_to_correct(run, given.get("score", stored["score"]))}
        if given.get("score", stored.get("score")) != stored.get("score"):
            # These were said of the run's own score, and need not hold for another.
            for key in ("fail_under", "margin", "corrected"):
                stored.pop(key, None)
            stored["lower_is_better"] = run.is_timing(given["score"])
        values = {**stored, **given}
        return cls(**{f.name: values[f.name] for f in dataclasses.fields(cls) if f.name in values})

    @property
    def sense(self) -> int:
        """1 if a rise is an improvement, else -1."""
        return -1 if self.lower_is_better else 1


def _judge_to_correct(run: Run, score: str) -> str:
    names = run.judges if score in run.judges else run.current_judges
    try:
        return judge_to_correct(score, {name: name in run.rivals for name in names})
    except ValueError as error:
        raise ConfigError(f"Run {run.id}: {error}.") from None
