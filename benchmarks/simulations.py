"""Seeded simulations of the statistics: python -m benchmarks.simulations"""

import itertools
import random
import statistics
from collections.abc import Callable, Iterable, Sequence

from synth_ai.stats.intervals import Interval, mean_interval
from synth_ai.stats.paired import ALPHA, paired_test, pairs_needed
from synth_ai.stats.sequential import BettingSequence, extended_test, pairs_needed_by_extending

SEEDS = (10, 20, 50, 100, 500)
RATES = (0.05, 0.1, 0.3, 0.5, 0.7, 0.9, 0.95)
REPEATS = (1, 2, 4, 8)
# The correlation between two repeats of one seed: 0 when all seeds are equally hard.
CORRELATIONS = (0.0, 0.3, 0.7)


def pass_counts(rate: float, tries: int, correlation: float) -> list[float]:
    """The chance of 0, 1, ... passes in `tries` of one task: a beta-binomial, by Polya's urn."""
    pull = correlation / (1 - correlation)
    chances = [1.0]
    for done in range(tries):
        after = [0.0] * (done + 2)
        for passes, chance in enumerate(chances):
            next_passes = (rate + passes * pull) / (1 + done * pull)
            after[passes] += chance * (1 - next_passes)
            after[passes + 1] += chance * next_passes
        chances = after
    return chances


def covered(intervals: Iterable[Interval | None], truth: float) -> float:
    """The share of intervals that hold the truth. An unknown one counts as a miss."""
    return statistics.fmean(ci is not None and ci[0] <= truth <= ci[1] for ci in intervals)


def coverage(seeds: int, rate: float, repeats: int, correlation: float, trials: int) -> float:
    rng = random.Random(f"{seeds} {rate} {repeats} {correlation}")
    means = [passes / repeats for passes in range(repeats + 1)]
    chances = pass_counts(rate, repeats, correlation)
    samples = (rng.choices(means, chances, k=seeds) for _ in range(trials))
    return covered((mean_interval(sample, binary=True) for sample in samples), rate)


def clustered_coverage(sizes: Sequence[int], rate: float, correlation: float, trials: int) -> float:
    rng = random.Random(f"{sizes} {rate} {correlation}")
    labels = [label for label, size in enumerate(sizes) for _ in range(size)]
    chances = {size: pass_counts(rate, size, correlation) for size in set(sizes)}

    def interval() -> Interval | None:
        values: list[float] = []
        for size in sizes:
            [passes] = rng.choices(range(size + 1), chances[size])
            values += [1.0] * passes + [0.0] * (size - passes)
        return mean_interval(values, binary=True, clusters=labels)

    return covered((interval() for _ in range(trials)), rate)


def differences(rng: random.Random, wins: float, losses: float, pairs: int) -> list[float]:
    return rng.choices((1.0, -1.0, 0.0), (wins, losses, 1 - wins - losses), k=pairs)


def paired_coverage(pairs: int, wins: float, losses: float, trials: int) -> float:
    rng = random.Random(f"{pairs} {wins} {losses}")
    samples = (differences(rng, wins, losses, pairs) for _ in range(trials))
    return covered((paired_test(sample, binary=True).ci for sample in samples), wins - losses)


def stopped_runs(wins: float, losses: float, planned: int, trials: int) -> list[BettingSequence]:
    """Runs that each end at a decision, or with their planned pairs."""
    rng = random.Random(f"{planned} {wins} {losses}")
    runs = [BettingSequence() for _ in range(trials)]
    for run in runs:
        for difference in differences(rng, wins, losses, planned):
            run.update(difference)
            if run.decided:
                break
    return runs


def extended_until_settled(
    draw: Callable[[random.Random, int], list[float]], first: int, trials: int, *, allows: bool
) -> tuple[float, float]:
    """The shares of runs with a verdict at the first look, and at any of up to ten.

    Each look adds the seeds that "would settle it", up to five times the present and 3,000 in all.
    """
    looks, needed = [], pairs_needed_by_extending if allows else pairs_needed
    for trial in range(trials):
        rng = random.Random(f"{first} {trial}")
        seen = draw(rng, first)
        binary = set(seen) <= {-1, 0, 1}
        for look in range(10):
            test = extended_test if look and allows else paired_test
            if test(seen, binary=binary, span=2).p_value < ALPHA:
                looks.append(look)
                break
            more = min(needed(seen) or 0, 5 * len(seen), 3000) - len(seen)
            if more <= 0:
                break
            seen += draw(rng, more)
    return looks.count(0) / trials, len(looks) / trials


def _print_coverage(title: str, cells: dict[tuple[object, ...], float]) -> None:
    worst = min(cells, key=lambda cell: cells[cell])
    print(
        f"{title}: mean {statistics.fmean(cells.values()):.1%} over {len(cells)} settings,"
        f" lowest {cells[worst]:.1%} at {worst}"
    )


def main() -> None:
    print("Coverage of a mean, 1,000 runs a setting (seeds, rate, repeats, correlation)")
    grid = itertools.product(SEEDS, RATES, REPEATS, CORRELATIONS)
    cells: dict[tuple[object, ...], float] = {cell: coverage(*cell, 1000) for cell in grid}
    _print_coverage("  all", cells)
    for name, axis, levels in (("repeats", 2, REPEATS), ("correlation", 3, CORRELATIONS)):
        for level in levels:
            part = {cell: share for cell, share in cells.items() if cell[axis] == level}
            _print_coverage(f"  {name} {level}", part)

    layouts = {"5 x 20": [20] * 5, "10 x 5": [5] * 10, "40 x 5": [5] * 40, "1..15": range(1, 16)}
    clustered = itertools.product(layouts, (0.1, 0.5), CORRELATIONS)
    _print_coverage(
        "Clustered (clusters x size, rate, correlation)",
        {cell: clustered_coverage(layouts[cell[0]], *cell[1:], 1000) for cell in clustered},
    )
    effects = ((0.02, 0.02), (0.1, 0.0), (0.15, 0.05), (0.25, 0.25), (0.5, 0.1), (0.8, 0.05))
    _print_coverage(
        "Paired pass/fail (pairs, wins, losses)",
        {(n, *effect): paired_coverage(n, *effect, 1000) for n in SEEDS for effect in effects},
    )

    print("Early stopping, 1,000 runs of 2,000 planned pairs")
    for share in (0.02, 0.1, 0.25, 0.5):
        named = statistics.fmean(
            bool(run.decided) for run in stopped_runs(share, share, 2000, 1000)
        )
        print(f"  equal arms, each winning {share:.0%}: a winner is named in {named:.1%}")
    runs = stopped_runs(0.15, 0.05, 2000, 1000)
    print(
        f"  B wins 15% and loses 5%: median stop {statistics.median(r.count for r in runs):g},"
        f" B named in {statistics.fmean(run.decided == 1 for run in runs):.1%},"
        f" interval covers {covered((run.interval() for run in runs), 0.1):.1%}"
    )

    print("Extending until it is settled, 4,000 runs: a verdict at the first look, at any look")
    kinds: dict[str, Callable[[random.Random, int], list[float]]] = {
        "equal, each winning 10%": lambda rng, n: differences(rng, 0.1, 0.1, n),
        "equal, each winning 25%": lambda rng, n: differences(rng, 0.25, 0.25, n),
        "equal, continuous": lambda rng, n: [rng.random() - rng.random() for _ in range(n)],
        "B wins 15% and loses 5%": lambda rng, n: differences(rng, 0.15, 0.05, n),
    }
    for (name, draw), first in itertools.product(kinds.items(), (30, 100)):
        _, plain = extended_until_settled(draw, first, 4000, allows=False)
        at_once, ever = extended_until_settled(draw, first, 4000, allows=True)
        print(f"  {name}, from {first}: {at_once:.1%}, {ever:.1%} (the ordinary test: {plain:.1%})")


if __name__ == "__main__":
    main()
