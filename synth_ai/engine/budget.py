"""Prices, and the caps on what a whole run may spend."""

from sqlalchemy import Connection

from synth_ai.config.settings import Settings
from synth_ai.errors import ConfigError
from synth_ai.store import figures
from synth_ai.targets.outcomes import Usage

PER_TOKEN = 1e-6


def priced(usage: Usage, model: str | None, settings: Settings) -> Usage:
    """A price in the settings beats the cost in a reply, which apps often leave at zero."""
    if usage.input_tokens is None or usage.output_tokens is None:
        return usage
    if price := settings.prices.get(model or ""):
        cost = (usage.input_tokens * price.input + usage.output_tokens * price.output) * PER_TOKEN
        return usage._replace(cost_usd=cost)
    if usage.cost_usd is None and not (usage.input_tokens or usage.output_tokens):
        return usage._replace(cost_usd=0.0)
    return usage


class Budget:
    def __init__(self, settings: Settings) -> None:
        self._most_tokens = settings.budget_tokens
        self._most_usd = settings.budget_usd
        self._tokens = 0
        self._usd = 0.0

    def count_stored(self, connection: Connection, run_id: str) -> None:
        """Start from what earlier sittings spent."""
        self._tokens, self._usd = 0, 0.0
        if not (self._most_tokens or self._most_usd):
            return
        for arm, counts in figures.arm_counts(connection, run_id).items():
            known = Usage(
                *(None if counts.without_tokens else 0,) * 2, None if counts.without_cost else 0
            )
            if problem := self.cannot_measure(
                known, f"some finished rollouts of arm `{arm}`", None
            ):
                raise problem
        self.charge(Usage(*figures.spent(connection, run_id)))
        for judge in figures.score_counts(connection, run_id):
            self.charge(Usage(*judge.spent))

    def charge(self, usage: Usage) -> None:
        self._tokens += (usage.input_tokens or 0) + (usage.output_tokens or 0)
        self._usd += usage.cost_usd or 0

    @property
    def exhausted(self) -> str | None:
        """Which budget has run out, as a sentence."""
        if self._most_tokens and self._tokens >= self._most_tokens:
            return f"The budget of {self._most_tokens:,} tokens is spent (--budget-tokens)."
        if self._most_usd and self._usd >= self._most_usd * (1 - 1e-9):
            return f"The budget of ${self._most_usd:g} is spent (--budget-usd)."
        return None

    def cannot_measure(self, usage: Usage, what: str, model: str | None) -> ConfigError | None:
        if self._most_tokens and None in (usage.input_tokens, usage.output_tokens):
            return ConfigError(
                f"--budget-tokens cannot be kept, since no token counts came with {what}. "
                "Have the app report them, or use --budget-seconds."
            )
        if self._most_usd and usage.cost_usd is None:
            return ConfigError(
                f"--budget-usd cannot be kept, since no cost is known for {what}. With token "
                "counts, it is enough to set `input` and `output`, in dollars per million tokens, "
                f'in [eval.prices."{model or "MODEL"}"].'
            )
        return None
