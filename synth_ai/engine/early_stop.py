"""Stopping a comparison once it is decided.

Seeds count in the order of the plan, never in the order that they finish, which would favour
short episodes. The live run and every later report replay the same stored rows through this.
"""

import itertools
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from synth_ai.defaults import EVEN
from synth_ai.engine.matchups import Matchup, Side, match_seeds, score_named, score_range
from synth_ai.errors import ConfigError
from synth_ai.stats.paired import ALPHA
from synth_ai.stats.sequential import BettingSequence
from synth_ai.store import figures
from synth_ai.store.figures import SlotResult
from synth_ai.store.record import Run
from synth_ai.store.results import ArmResults

_FIRST_PAGE = 64
_LARGEST_PAGE = 4096


@dataclass
class Lane:
    """One arm against the baseline."""

    sequence: BettingSequence
    stored: Mapping[int, float] | None  # The means of a baseline from an earlier run.
    seeds: "array[int]" = field(default_factory=lambda: array("q"))  # Counted, or skipped.
    last_position: int = -1
    is_decided: bool = False


class Race:
    def __init__(self, connection: Connection, run: Run, matchups: Sequence[Matchup]) -> None:
        """The `matchups` are the run's own."""
        self._run, self._matchups, self._lacks_scores = run, matchups, run.lacks_scores
        self._start(connection)

    def _start(self, connection: Connection) -> None:
        run, matchups = self._run, self._matchups
        self._terms, score = run.terms, run.terms.score
        self._score = score_named(run, score)
        self._low, self._high = score_range(run, score)
        self._baseline_arm = run.arms[0].name
        earlier = {side.reference: side for side, _, _ in matchups if side.run.id != run.id}
        stored = {key: _stored_means(connection, side, run, score) for key, side in earlier.items()}
        self._position = -1
        self.span = self._high - self._low
        self.problem: ConfigError | None = None
        self.lanes = {
            arm.arm: Lane(BettingSequence(ALPHA / len(matchups)), stored.get(baseline.reference))
            for baseline, arm, _ in matchups
        }

    @property
    def is_decided(self) -> bool:
        return all(lane.is_decided for lane in self.lanes.values())

    @property
    def last_decision(self) -> int:
        """The position of the last slot on which a decision rests."""
        decided = (lane.last_position for lane in self.lanes.values() if lane.is_decided)
        return max(decided, default=-1)

    def wants(self, arm: str) -> bool:
        lane = self.lanes.get(arm)
        return not (lane.is_decided if lane else self.is_decided)

    def catch_up(self, connection: Connection) -> None:
        """Count every further seed, up to the first that is not finished."""
        if self._lacks_scores != self._run.lacks_scores:  # Another score may lead now.
            self._lacks_scores = self._run.lacks_scores
            self._start(connection)
        limit = _FIRST_PAGE
        while not (self.is_decided or self.problem):
            rows = figures.results_in_order(
                connection, self._run.id, self._score, self._position, limit
            )
            seeds = [list(group) for _, group in itertools.groupby(rows, lambda row: row.seed)]
            is_last_page = len(rows) < limit
            # A page may end in the middle of a seed.
            for slots in seeds if is_last_page else seeds[:-1]:
                if self.is_decided or not self._count(slots):
                    return
            if is_last_page:
                return
            limit = limit * 2 if len(seeds) == 1 else max(limit, min(limit * 2, _LARGEST_PAGE))

    def _count(self, slots: Sequence[SlotResult]) -> bool:
        wanted = [slot for slot in slots if self.wants(slot.arm)]
        if not all(slot.settled for slot in wanted):
            return False
        seed = slots[0].seed
        means = {arm: _mean(wanted, arm) for arm in {slot.arm for slot in wanted}}
        baselines = {
            arm: means[self._baseline_arm] if lane.stored is None else lane.stored.get(seed)
            for arm, lane in self.lanes.items()
        }
        for value in (*baselines.values(), *(slot.value for slot in wanted)):
            if value is not None and not self._low <= value <= self._high:
                self.problem = ConfigError(
                    f"Seed {seed} scored {value:g}, outside the score_range of {self._low:g} to "
                    f"{self._high:g} that --stop-when-decided relies on. Set `score_range`."
                )
                return False
        self._position = slots[-1].position
        for arm, lane in self.lanes.items():
            if not lane.is_decided:
                lane.seeds.append(seed)
                lane.last_position = self._position
                if (baseline := baselines[arm]) is not None and (mean := means[arm]) is not None:
                    lane.sequence.update((mean - baseline) / self.span)
                    lane.is_decided = self._settles(lane.sequence)
        return True

    def _settles(self, sequence: BettingSequence) -> bool:
        """An arm that is worse goes on until it is known on which side of a gate's margin."""
        terms = self._terms
        is_worse = sequence.decided == (1 if terms.lower_is_better else -1)
        if not (is_worse and terms.fail_on_regression and terms.margin):
            return bool(sequence.decided)
        least, most = sorted(abs(end) * self.span for end in sequence.interval())
        return not least <= terms.margin <= most


def _mean(slots: Sequence[SlotResult], arm: str) -> float | None:
    """None if any repeat lacks the score."""
    values = [slot.value for slot in slots if slot.arm == arm]
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if len(known) == len(values) else None


def _stored_means(connection: Connection, side: Side, run: Run, score: str) -> Mapping[int, float]:
    if score in run.rivals:
        return dict.fromkeys(match_seeds(connection, side.run, run), EVEN)
    results = ArmResults(connection, side.run.id, side.arm).of(score_named(side.run, score))
    by_seed = results.renumbered(match_seeds(connection, side.run, run)).whole().by_seed
    return dict(zip(by_seed.seeds.tolist(), by_seed.means.tolist(), strict=True))
