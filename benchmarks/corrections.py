"""Seeded simulations of judges that labels correct: python -m benchmarks.corrections"""

import itertools
import zlib
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks.simulations import covered
from synth_ai.stats.corrected import Rollouts, correct, difference
from synth_ai.stats.intervals import mean_interval
from synth_ai.stats.paired import ALPHA, paired_test

LABELS = (30, 60, 100, 300)
RATES = (0.05, 0.2, 0.5, 0.8, 0.95)
# How often a judge passes a wrong reply, and fails a right one.
JUDGES = {"good": (0.05, 0.05), "lenient": (0.2, 0.0), "harsh": (0.0, 0.2), "useless": (0.5, 0.5)}
# The labels, and the judge's scores.
KINDS = ("pass/fail", "pass/fail, graded judge", "continuous", "five steps")
LAYOUTS = ((2000, 1), (250, 8), (50, 8))  # Seeds and repeats.


class Setting(NamedTuple):
    kind: str
    judge: str
    rate: float
    labels: int
    layout: tuple[int, int] = LAYOUTS[0]

    @property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(zlib.crc32(repr(self).encode()))


def difficulties(setting: Setting, rng: np.random.Generator) -> np.ndarray:
    """Each rollout's expected label. The repeats of a seed correlate by about a half."""
    seeds, repeats = setting.layout
    return rng.beta(setting.rate, 1 - setting.rate, seeds).repeat(repeats)


def arm(setting: Setting, rng: np.random.Generator, expected: np.ndarray) -> Rollouts:
    kind, size = setting.kind, len(expected)
    if kind == "continuous":
        truth = rng.beta(4 * expected + 1e-9, 4 * (1 - expected) + 1e-9)
    else:
        steps = 4 if kind == "five steps" else 1
        truth = rng.binomial(steps, expected) / steps
    too_high, too_low = JUDGES[setting.judge]
    if kind == "continuous" and setting.judge != "useless":
        judged = too_high + truth * (1 - too_high - too_low) + rng.normal(0, 0.1, size)
    else:
        luck = rng.random(size)
        judged = np.where(luck < too_high, 1, np.where(luck > 1 - too_low, 0, truth))
    if kind == "pass/fail, graded judge":
        judged = np.round(2 + 2 * judged + rng.normal(0, 0.8, size)).clip(1, 5)
    labels = np.full(size, np.nan)
    drawn = rng.choice(size, setting.labels, replace=False)
    labels[drawn] = truth[drawn]
    return Rollouts(np.arange(size) // setting.layout[1], judged.astype(float), labels)


def coverage(setting: Setting, trials: int) -> tuple[float, float, float]:
    """Of the corrected interval and of the judge's own, and the width against labels alone."""
    rng, corrected, own, alone = setting.rng, [], [], []
    for _ in range(trials):
        rollouts = arm(setting, rng, difficulties(setting, rng))
        corrected.append(correct(rollouts, (0, 1)).interval)
        means = rollouts.judged.reshape(setting.layout).mean(axis=1)
        own.append(mean_interval(means, binary=False, bounds=(0, 1)))
        labels = rollouts.labels[~np.isnan(rollouts.labels)]
        alone.append(mean_interval(labels, binary=False, bounds=(0, 1)))
    ratio = np.diff(corrected).mean() / np.diff(alone).mean()
    return covered(corrected, setting.rate), covered(own, setting.rate), float(ratio)


def false_winners(setting: Setting, trials: int) -> tuple[float, float]:
    """Equal arms, of which the judge is lenient to one: corrected, and by the judge alone."""
    rng, corrected, own = setting.rng, 0, 0
    for _ in range(trials):
        expected = difficulties(setting, rng)
        sides = [arm(each, rng, expected) for each in (setting, setting._replace(judge="lenient"))]
        corrected += difference(*(correct(side, (0, 1)) for side in sides)).p_value < ALPHA
        gains = (sides[1].judged - sides[0].judged).reshape(setting.layout).mean(axis=1)
        own += paired_test(gains, binary=False).p_value < ALPHA
    return corrected / trials, own / trials


def main(trials: int = 1000) -> None:
    grid = itertools.starmap(Setting, itertools.product(KINDS, JUDGES, RATES, LABELS, LAYOUTS))
    cells = {setting: coverage(setting, trials) for setting in grid}
    print(f"Coverage, {trials:,} runs a setting")
    parts = {"all": list(cells)}
    for field in ("kind", "judge", "labels", "layout"):
        for setting in cells:
            parts.setdefault(f"{field} {getattr(setting, field)}", []).append(setting)
    for name, part in parts.items():
        worst = min(part, key=lambda setting: cells[setting][0])
        mean = fmean(cells[setting][0] for setting in part)
        print(f"  {name}: {len(part)}, mean {mean:.1%}, lowest {cells[worst][0]:.1%} at {worst[:]}")
    print("One rollout a seed: the judge's own coverage, and the width against labels alone")
    for kind, judge in itertools.product(KINDS, JUDGES):
        part = [cells[s] for s in cells if (s.kind, s.judge, s.layout) == (kind, judge, LAYOUTS[0])]
        _, own, ratios = zip(*part, strict=True)
        print(f"  {kind}, {judge}: {fmean(own):.1%}, {min(ratios):.2f} to {max(ratios):.2f}")
    print("Equal arms, and a judge that is lenient to one: a winner is named in")
    grid = itertools.product(KINDS, ("good", "harsh"), RATES, (30, 100, 300), LAYOUTS[::2])
    named = {s: false_winners(s, trials) for s in itertools.starmap(Setting, grid)}
    corrected, own = zip(*named.values(), strict=True)
    worst = max(named, key=lambda setting: named[setting][0])
    print(
        f"  {len(named)} settings: mean {fmean(corrected):.1%}, most {max(corrected):.1%}"
        f" at {worst[:]}; by the judge alone, {fmean(own):.1%}"
    )


if __name__ == "__main__":
    main()
