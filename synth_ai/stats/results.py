"""One score's results as columns of numbers, since a run may have millions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from synth_ai.stats.arrays import Flags, Floats, Ints, np
from synth_ai.stats.moments import is_binary


def seed_column(seeds: Collection[int] = ()) -> Ints:
    return np.fromiter(seeds, np.int64, len(seeds))


class BySeed(NamedTuple):
    """The seeds that have a result, rising, each with the number, sum and mean of its repeats."""

    seeds: Ints
    counts: Ints
    totals: Floats
    means: Floats


@dataclass(eq=False)
class Results:
    """`seeds` and `values` go together, in the order of the seeds."""

    seeds: Ints = field(default_factory=seed_column)
    values: Floats = field(default_factory=lambda: np.empty(0))
    failed_seeds: Ints = field(default_factory=seed_column)  # Failed slots, and a judge's errors.

    def __len__(self) -> int:
        return len(self.seeds)

    @cached_property
    def by_seed(self) -> BySeed:
        is_first = np.ones(len(self), bool)
        is_first[1:] = self.seeds[1:] != self.seeds[:-1]
        if is_first.all():
            ones = np.broadcast_to(np.int64(1), len(self))
            return BySeed(self.seeds, ones, self.values, self.values)
        places = is_first.cumsum() - 1
        counts, totals = np.bincount(places), np.bincount(places, self.values).astype(float)
        return BySeed(self.seeds[is_first], counts, totals, totals / counts)

    @property
    def has_repeats(self) -> bool:
        return len(self.by_seed.seeds) < len(self)

    @cached_property
    def is_pass_fail(self) -> bool:
        return is_binary(self.values)

    @property
    def extremes(self) -> tuple[float, float]:
        """The lowest and the highest of at least one value."""
        return float(self.values.min()), float(self.values.max())

    def means_if(self, wanted: Ints, fill: float) -> Floats:
        """Had each failure scored `fill`, which also stands for a seed that has not run."""
        seeds, counts, _, means = self.by_seed
        has_result, filled = _among(wanted, seeds), np.full(len(wanted), float(fill))
        at = seeds.searchsorted(wanted[has_result])
        failures = self.failures_of(wanted[has_result])
        share = failures / (failures + counts[at])
        with np.errstate(all="ignore"):  # A score may have no bound.
            mixed = (1 - share) * means[at] + share * fill
        filled[has_result] = np.where(failures, mixed, means[at])
        return filled

    def failures_of(self, wanted: Ints) -> Ints:
        return _spans(np.sort(self.failed_seeds), wanted)[1]

    def means_with_failures(self) -> Floats:
        """Each seed's mean if its failures had scored 0."""
        seeds, counts, totals, means = self.by_seed
        if not len(self.failed_seeds):
            return means
        failed, failures = np.unique(self.failed_seeds, return_counts=True)
        has_result = _among(failed, seeds)
        tries = counts.copy()
        tries[seeds.searchsorted(failed[has_result])] += failures[has_result]
        return np.append(totals / tries, np.zeros(np.count_nonzero(~has_result)))

    def only(self, seeds: Collection[int]) -> "Results":
        wanted, failed = np.sort(seed_column(seeds)), self.failed_seeds
        kept = _among(self.seeds, wanted)
        return Results(self.seeds[kept], self.values[kept], failed[_among(failed, wanted)])

    def paired_with(self, other: "Results") -> "Results":
        """The values of the seeds that have one there too. All failures stay."""
        kept = _among(self.seeds, other.seeds)
        return Results(self.seeds[kept], self.values[kept], self.failed_seeds)

    def whole(self) -> "Results":
        """Less the values of any seed that also had a failure."""
        kept = ~_among(self.seeds, np.sort(self.failed_seeds))
        return Results(self.seeds[kept], self.values[kept], self.failed_seeds)

    def renumbered(self, own_seeds: Mapping[int, int]) -> "Results":
        """Under other seeds, given in rising order, each with the one that it has here."""
        new, own = seed_column(own_seeds), seed_column(own_seeds.values())
        starts, counts = _spans(self.seeds, own)
        places = np.arange(counts.sum()) + (starts - counts.cumsum() + counts).repeat(counts)
        return Results(new.repeat(counts), self.values[places], new.repeat(self.failures_of(own)))

    def split(self, names: Sequence[str], codes_of: Callable[[Ints], Ints]) -> dict[str, "Results"]:
        """By label, for those that occur. A seed's code is the place of its label in `names`."""

        def places(seeds: Ints) -> list[Ints]:
            codes = codes_of(seeds)
            ends = np.bincount(codes, minlength=len(names)).cumsum()
            narrow = codes.astype(np.min_scalar_type(len(names)))  # These sort in linear time.
            return np.split(narrow.argsort(kind="stable"), ends[:-1])

        parts = zip(names, places(self.seeds), places(self.failed_seeds), strict=True)
        return {
            name: Results(self.seeds[own], self.values[own], self.failed_seeds[failed])
            for name, own, failed in parts
            if len(own) or len(failed)
        }


def _spans(rising: Ints, seeds: Ints) -> tuple[Ints, Ints]:
    """Where each of the seeds starts in `rising`, and how often it occurs."""
    starts = rising.searchsorted(seeds)
    return starts, rising.searchsorted(seeds, "right") - starts


def _among(seeds: Ints, rising: Ints) -> Flags:
    if not len(rising):
        return np.zeros(len(seeds), bool)
    is_there: Flags = rising.take(rising.searchsorted(seeds), mode="clip") == seeds
    return is_there
