"""What the parts of one sitting share."""

from dataclasses import dataclass

from synth_ai.config.settings import Settings
from synth_ai.engine.budget import Budget, priced
from synth_ai.engine.control import Control, Observer
from synth_ai.engine.executor import Executor
from synth_ai.engine.writer import Writer
from synth_ai.redaction import Redactor
from synth_ai.store.database import Database
from synth_ai.store.runs import Run
from synth_ai.targets.outcomes import Usage


@dataclass(frozen=True)
class Context:
    database: Database
    run: Run
    settings: Settings
    executor: Executor
    redactor: Redactor
    observer: Observer
    control: Control
    budget: Budget
    writer: Writer

    def spend(self, usage: Usage, model: str | None, must_measure: str | None) -> Usage:
        """Price and charge the usage. `must_measure` names it, if a budget needs it known."""
        usage = priced(usage, model, self.settings)
        self.budget.charge(usage)
        if must_measure and (problem := self.budget.cannot_measure(usage, must_measure, model)):
            self.control.stop(None, problem)
        elif reason := self.budget.exhausted:
            self.control.stop(reason)
        return usage
