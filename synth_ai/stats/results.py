"""One score's results as columns of numbers, at eight bytes a value.

A run may have millions, so the loops over them are left to `map`, `compress` and the like.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, count, islice, pairwise
from operator import eq, ne, sub, truediv
from typing import Any, NamedTuple

PASS_FAIL = frozenset((0.0, 1.0))


class BySeed(NamedTuple):
    """The seeds that have a result, rising, each with the number, sum and mean of its repeats."""

    seeds: "array[int]"
    counts: Sequence[int]
    totals: "array[float]"
    means: "array[float]"


@dataclass
class Results:
    """`seeds` and `values` go together, in the order of the seeds."""

    seeds: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    failed_seeds: list[int] = field(default_factory=list)  # Failed slots, and errors of the judge.

    @cached_property
    def by_seed(self) -> BySeed:
        seeds, values = self.seeds, self.values
        if not any(map(eq, seeds, islice(seeds, 1, None))):
            return BySeed(seeds, b"\1" * len(seeds), values, values)
        changes = compress(count(1), map(ne, seeds, islice(seeds, 1, None)))
        edges = array("q", [0, *changes, len(seeds)])
        counts = array("q", map(sub, edges[1:], edges))
        totals = array("d", [sum(values[start:end]) for start, end in pairwise(edges)])
        means = array("d", map(truediv, totals, counts))
        return BySeed(array("q", map(seeds.__getitem__, edges[:-1])), counts, totals, means)

    @property
    def has_repeats(self) -> bool:
        return len(self.by_seed.seeds) < len(self.seeds)

    @cached_property
    def is_pass_fail(self) -> bool:
        return PASS_FAIL.issuperset(self.values)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The lowest and the highest of at least one value."""
        values = set(self.values) if self.is_pass_fail else self.values
        return min(values), max(values)

    def mean_of(self, seed: int) -> float | None:
        place = self._place(seed)
        return None if place is None else self.by_seed.means[place]

    def means_with_failures(self) -> "array[float]":
        """Each seed's mean if its failures had scored 0."""
        _, counts, totals, means = self.by_seed
        means = means[:]
        for seed, failures in Counter(self.failed_seeds).items():
            if (place := self._place(seed)) is None:
                means.append(0)
            else:
                means[place] = totals[place] / (counts[place] + failures)
        return means

    def only(self, seeds: Container[int]) -> "Results":
        mask = bytes(map(seeds.__contains__, self.seeds))
        failed = [seed for seed in self.failed_seeds if seed in seeds]
        return Results(masked(self.seeds, mask), masked(self.values, mask), failed)

    def without(self, seeds: Iterable[int]) -> "Results":
        """Less the values of these seeds. Their failures stay."""
        mask = bytearray(b"\1") * len(self.seeds)
        for seed in seeds:
            start, end = self._span(seed)
            mask[start:end] = bytes(end - start)
        return Results(masked(self.seeds, mask), masked(self.values, mask), self.failed_seeds)

    def whole(self) -> "Results":
        """Less the values of any seed that also had a failure."""
        return self.without(self.failed_seeds)

    def renumbered(self, own_seeds: Mapping[int, int]) -> "Results":
        """Under other seeds, given in rising order, each with the one that it has here."""
        if all(map(eq, own_seeds, own_seeds.values())):
            return self.only(own_seeds)
        found, failures = Results(), Counter(self.failed_seeds)
        for seed, own in own_seeds.items():
            values = self.values[slice(*self._span(own))]
            found.seeds.extend([seed] * len(values))
            found.values += values
            found.failed_seeds += [seed] * failures[own]
        return found

    def split(self, labels_of: Callable[[Sequence[int]], Iterable[str]]) -> dict[str, "Results"]:
        """By the label of each seed."""
        parts = defaultdict[str, Results](Results)
        for label, seed, value in zip(labels_of(self.seeds), self.seeds, self.values, strict=True):
            part = parts[label]
            part.seeds.append(seed)
            part.values.append(value)
        for label, seed in zip(labels_of(self.failed_seeds), self.failed_seeds, strict=True):
            parts[label].failed_seeds.append(seed)
        return dict(parts)

    def _span(self, seed: int) -> tuple[int, int]:
        return bisect_left(self.seeds, seed), bisect_right(self.seeds, seed)

    def _place(self, seed: int) -> int | None:
        seeds = self.by_seed.seeds
        place = bisect_left(seeds, seed)
        return place if place < len(seeds) and seeds[place] == seed else None


def masked(column: "array[Any]", mask: bytes | bytearray) -> "array[Any]":
    """The values whose byte in the mask is not 0."""
    if mask.count(0) > len(mask) // 16:
        return array(column.typecode, compress(column, mask))
    # With few gaps, it is several times quicker to copy the stretches between them.
    kept, start = column[:0], 0
    while (gap := mask.find(0, start)) >= 0:
        kept += column[start:gap]
        start = gap + 1
    return kept + column[start:] if start else column
