"""Prices, and the caps on what a whole run may spend."""

import threading
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection

from synth_ai.config.settings import Settings
from synth_ai.errors import ConfigError
from synth_ai.store import calls, figures
from synth_ai.targets.outcomes import Spend

# So many rollouts of each arm may report no model call before none is expected to.
_SILENT_PER_ARM = 3


def priced(usage: Spend, model: str | None, settings: Settings) -> Spend:
    """A price in the settings beats the cost in a reply, which apps often leave at zero."""
    if usage.input_tokens is None or usage.output_tokens is None:
        return usage
    cached = min(usage.cached_tokens or 0, usage.input_tokens)
    if usage.cached_tokens is not None:
        usage = usage._replace(cached_tokens=cached or None)
    if price := settings.prices.get(model or ""):
        return usage._replace(cost_usd=price.cost(usage.input_tokens, cached, usage.output_tokens))
    if usage.cost_usd is None and not (usage.input_tokens or usage.output_tokens):
        return usage._replace(cost_usd=0.0)
    return usage


class StoredSpend(NamedTuple):
    """What counts against a budget."""

    tokens: int
    usd: float
    has_rollouts_usage: bool  # Not only judges'.


def spent_by(connection: Connection, run_id: str) -> StoredSpend:
    stated = figures.spent_without_calls(connection, run_id)
    totals = calls.call_totals(connection, run_id)
    paid = (each for each in totals if each.status != calls.REPLAYED)
    spends = [
        Spend(*stated),
        *(Spend(each.input_tokens, each.output_tokens, each.cost_usd) for each in paid),
        *(Spend(*judge.spent) for judge in figures.score_counts(connection, run_id)),
    ]
    return StoredSpend(
        sum((each.input_tokens or 0) + (each.output_tokens or 0) for each in spends),
        sum(each.cost_usd or 0.0 for each in spends),
        any(stated) or any(not total.judge for total in totals),
    )


class Budget:
    def __init__(self, settings: Settings) -> None:
        self._most_tokens = settings.budget_tokens
        self._most_usd = settings.budget_usd
        self._tokens = 0
        self._usd = 0.0
        self._charging = threading.Lock()
        self._has_seen_usage = False
        self._first_slots = _SILENT_PER_ARM * max(len(settings.arms), 1)
        self._silent_slots: set[int] = set()

    def count_stored(self, connection: Connection, run_id: str) -> None:
        """Start from what earlier sittings spent."""
        self._tokens, self._usd = 0, 0.0
        if not self.is_set:
            return
        arms = figures.arm_counts(connection, run_id)
        for arm, counts in arms.items():
            tokens = None if counts.without_tokens > counts.maybe_no_calls else 0
            known = Spend(
                tokens, tokens, None if counts.without_cost > counts.maybe_no_calls else 0
            )
            if problem := self.cannot_measure(
                known, f"some finished rollouts of arm `{arm}`", None
            ):
                raise problem
        if problem := self.saw_nothing(arms.values()):
            raise problem
        self._tokens, self._usd, self._has_seen_usage = spent_by(connection, run_id)

    def charge(self, usage: Spend) -> None:
        """From any thread."""
        with self._charging:
            self._tokens += (usage.input_tokens or 0) + (usage.output_tokens or 0)
            self._usd += usage.cost_usd or 0

    @property
    def is_set(self) -> bool:
        return bool(self._most_tokens or self._most_usd)

    def watch_silence(self, position: int, usage: Spend, is_silent: bool) -> ConfigError | None:
        """A baseline may call no model, but a run in which nothing does has a client of its own.

        The plan's first slots decide, since rollouts that call nothing are the first to finish.
        """
        self._has_seen_usage |= any(usage)
        if is_silent and position < self._first_slots:
            self._silent_slots.add(position)
            if len(self._silent_slots) == self._first_slots and not self._has_seen_usage:
                return self.cannot_measure(Spend(), "any rollout", None)
        return None

    def saw_nothing(self, arms: Collection[figures.ArmCounts]) -> ConfigError | None:
        """The same from the store."""
        if all(arm.is_silent and arm.scored >= min(arm.planned, _SILENT_PER_ARM) for arm in arms):
            return self.cannot_measure(Spend(), "any rollout", None)
        return None

    @property
    def exhausted(self) -> str | None:
        """Which budget has run out, as a sentence."""
        if self._most_tokens and self._tokens >= self._most_tokens:
            return f"The budget of {self._most_tokens:,} tokens is spent (--budget-tokens)."
        if self._most_usd and self._usd >= self._most_usd * (1 - 1e-9):
            return f"The budget of ${self._most_usd:g} is spent (--budget-usd)."
        return None

    def cannot_measure(self, usage: Spend, what: str, model: str | None) -> ConfigError | None:
        lacks_cost = self._most_usd and usage.cost_usd is None
        if None in (usage.input_tokens, usage.output_tokens) and (self._most_tokens or lacks_cost):
            return ConfigError(
                f"--budget-{'tokens' if self._most_tokens else 'usd'} cannot be kept, since no "
                f"token counts came with {what}. A model's server must send `usage`, and an app "
                'with a client of its own must return {"score": ..., "usage": ...}. Or use '
                "--budget-seconds."
            )
        if lacks_cost:
            return ConfigError(
                f"--budget-usd cannot be kept, since no cost is known for {what}. Set "
                "`input` and `output`, in dollars per million tokens, "
                f'in [eval.prices."{model or "MODEL"}"].'
            )
        return None
