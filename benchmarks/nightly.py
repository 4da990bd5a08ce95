"""Seeded simulations of a suite's gate and of a ranking: python -m benchmarks.nightly"""

import itertools

import numpy as np

from synth_ai.report.criteria import Criteria
from synth_ai.report.model import Comparison, Flips, Gate
from synth_ai.stats.paired import ALPHA, against_the_best, paired_test
from synth_ai.suites.model import Cell
from synth_ai.suites.summary import Contest, decide

KINDS = ("pass/fail", "continuous")


def scores(kind: str, rng: np.random.Generator, seeds: int, runs: int) -> np.ndarray:
    """Of equal runs, on seeds that differ in difficulty."""
    difficulty = rng.beta(2, 1, seeds)
    if kind == "continuous":
        return rng.beta(4 * difficulty, 4 * (1 - difficulty), (runs, seeds))
    return (rng.random((runs, seeds)) < difficulty).astype(float)


def false_alarms(kind: str, seeds: int, nights: int, cells: int = 18) -> tuple[float, float]:
    """The share of nights that fail with nothing changed: as a suite, and with a gate each."""
    rng, corrected, alone = np.random.default_rng(seeds), 0, 0
    for _ in range(nights):
        contests = []
        for _ in range(cells):
            before, after = scores(kind, rng, seeds, 2)
            test = paired_test(after - before, binary=kind == "pass/fail")
            result = Comparison(
                *["last", "a"] * 2, "official", seeds, None, None, Flips(0, 0, [], []), 0
            )
            result.delta, result.ci, result.p_value_raw = test.delta, test.ci, test.p_value
            gate = Gate("fail_on_regression", test.p_value >= ALPHA or test.delta > 0, "")
            cell = Cell("a", "a", None, None, seeds, seeds, 0, None, None)
            contests.append(Contest(cell, result, Criteria(), gate))
        decide(contests)
        corrected += not all(each.cell.gates[0].passed for each in contests)
        alone += not all(each.gate.passed for each in contests)
    return corrected / nights, alone / nights


def false_losers(kind: str, arms: int, runs: int, seeds: int = 200) -> tuple[float, float]:
    """The share of runs that call one of equal arms worse than the best: corrected, and not."""
    rng, corrected, plain = np.random.default_rng(arms), 0, 0
    for _ in range(runs):
        best, *others = sorted(scores(kind, rng, seeds, arms), key=lambda each: -each.mean())
        least = min(paired_test(each - best, binary=kind == "pass/fail").p_value for each in others)
        corrected += against_the_best(least, arms) < ALPHA
        plain += least < ALPHA
    return corrected / runs, plain / runs


def main(trials: int = 2000) -> None:
    print(f"18 unchanged cells, {trials:,} nights: alarms as a suite, and with a gate each")
    for kind, seeds in itertools.product(KINDS, (50, 500)):
        print(
            "  {}, {} seeds: {:.1%}, {:.1%}".format(kind, seeds, *false_alarms(kind, seeds, trials))
        )
    print(f"Equal arms, {trials:,} runs: one is called worse, corrected and not")
    for kind, arms in itertools.product(KINDS, (3, 10)):
        print("  {}, {} arms: {:.1%}, {:.1%}".format(kind, arms, *false_losers(kind, arms, trials)))


if __name__ == "__main__":
    main()
