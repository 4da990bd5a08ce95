"""The result of a suite. Field names are those of the JSON."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from synth_ai import jsontext
from synth_ai.report.codes import code_of
from synth_ai.report.model import SCHEMA, Gate
from synth_ai.stats.intervals import Interval


@dataclass
class Change:
    """Paired with an earlier run. The p-value and the verdict allow for all cells."""

    delta: float
    ci: Interval | None
    p_value: float | None
    verdict: str


@dataclass
class Cell:
    arm: str
    column: str  # The arm's name, or the model of a run's only one.
    mean: float | None
    ci: Interval | None
    planned: int
    scored: int  # With the score in question.
    failed: int
    cost_usd: float | None
    least_cost_usd: float | None  # Also where a part of it is unknown.
    change: Change | None = None
    gates: list[Gate] = field(default_factory=list)

    @property
    def is_partial(self) -> bool:
        return self.scored < self.planned


@dataclass
class EvalRow:
    name: str
    run_id: str | None
    status: str  # A run's, or `not started` or `deleted`.
    problem: str | None = None
    score: str | None = None
    score_range: Interval | None = None
    lower_is_better: bool = False
    baseline: str | None = None
    cells: list[Cell] = field(default_factory=list)

    def cell(self, column: str) -> Cell | None:
        return next((cell for cell in self.cells if cell.column == column), None)


@dataclass
class Average:
    """Each eval counts the same."""

    mean: float
    ci: Interval | None
    is_partial: bool


@dataclass
class SuiteSummary:
    suite_id: str
    name: str
    status: str
    created_at: str
    baseline: str | None
    columns: list[str]
    evals: list[EvalRow]
    averages: dict[str, Average]
    cost_usd: float | None
    least_cost_usd: float | None
    has_regressed: bool
    is_accepted: bool
    notes: list[str]

    @property
    def gates(self) -> list[Gate]:
        return [gate for row in self.evals for cell in row.cells for gate in cell.gates]

    @property
    def exit_code(self) -> int:
        return code_of(self.gates, is_whole=self.status == "complete")

    def to_dict(self) -> dict[str, Any]:
        fields = jsontext.loads(jsontext.dumps(dataclasses.asdict(self)))
        return {"schema": SCHEMA, **fields, "exit_code": self.exit_code}
