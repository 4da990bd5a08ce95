"""What a run should report, worked out from the model's ledger with none of the product's code."""

import os
from collections import defaultdict
from statistics import fmean

from scipy import stats

from tests.truth.world import PRICE, USER_PRICE, USER_TOKENS


def over_seeds(values):
    """The mean of each seed's mean, from (slot, value) pairs."""
    means = seed_means(values)
    return fmean(means.values()) if means else None


def seed_means(values):
    by_seed = defaultdict(list)
    for (_, seed, _), value in values:
        by_seed[seed].append(value)
    return {seed: fmean(each) for seed, each in by_seed.items()}


class Arm:
    def __init__(self, world, model, entries, judge_faults=()):
        self.model, self.entries = model, [entry for entry in entries if entry.slot[0] == model]
        self.last = {entry.slot: entry for entry in self.entries}
        self.planned = world.seeds * world.repeats
        self.official = {
            slot: float(entry.answer == "right")
            for slot, entry in self.last.items()
            if entry.answer in ("right", "wrong") or (entry.answer == "garbage" and world.is_mended)
        }
        self.failed = self.last.keys() - self.official.keys()
        self.pending = self.planned - len(self.last)
        self.q = {
            slot: value for slot, value in self.official.items() if slot[1] not in judge_faults
        }
        self.chosen = self.q if world.score == "q" else self.official
        self.greeted = {slot: sitting for slot, sitting in world.user_calls if slot[0] == model}
        garbled = {entry.slot for entry in self.entries if entry.answer == "garbage"}
        # Graded on stored answers, and so with no second chance.
        replayed = self.official.keys() & garbled | {
            slot for slot in self.official if self.greeted.get(slot, 99) < self.last[slot].sitting
        }
        crashed = {slot for slot in self.last if os.path.exists(" ".join(map(str, slot)))}
        self.erred = (garbled | crashed) - replayed

    def figures(self, has_judge):
        """By their paths in the JSON."""
        zeros, again = dict.fromkeys(self.failed, 0), self.erred & self.official.keys()
        first_try = self.official | dict.fromkeys(self.erred, 0)
        tokens = {
            name: sum(getattr(entry, f"{name}_tokens") for entry in self.entries)
            for name in ("input", "cached", "output")
        }
        dollars = (tokens["input"] - tokens["cached"]) * PRICE["input"]
        dollars += tokens["cached"] * PRICE["cached_input"] + tokens["output"] * PRICE["output"]
        heard, said = (len(self.greeted) * each for each in USER_TOKENS)
        users_dollars = heard * USER_PRICE["input"] + said * USER_PRICE["output"]
        figures = {
            "planned": self.planned,
            "scored": len(self.official),
            "failed": len(self.failed),
            "pending": self.pending,
            "scored_after_error": len(again),
            "official.mean": over_seeds(self.official.items()),
            "official.mean_first_try": over_seeds(first_try.items()) if again else None,
            "replies.cut_short": sum(entry.finish == "length" for entry in self.last.values()),
        }
        if self.official:
            figures |= {
                "official.mean_failed_as_zero": over_seeds((self.official | zeros).items()),
                "usage.input_tokens": tokens["input"] + heard,
                "usage.output_tokens": tokens["output"] + said,
                "usage.cost_usd": (dollars + users_dollars) / 1e6,
                "calls.made": len(self.greeted) + sum(map(bool, (e.finish for e in self.entries))),
            }
        if self.greeted:
            figures["usage.roles.user.cost_usd"] = users_dollars / 1e6
        if has_judge:
            figures |= {
                "judges.q.mean": over_seeds(self.q.items()),
                "judges.q.errors": len(self.official) - len(self.q),
                "judges.q.unjudged": 0,
            }
        return figures


class Expected:
    def __init__(self, world):
        self.world = world
        self.arms = [
            Arm(world, model, world.entries(), world.judge_faults) for model in world.models
        ]
        pairs = [(self.arms[0], arm) for arm in self.arms[1:]]
        if world.baseline:
            entries = [entry for entry in world.ledger if not entry.sitting]
            earlier = {model: Arm(world, model, entries) for model in world.baseline}
            first = earlier[world.baseline[0]]
            pairs = [(earlier.get(arm.model, first), arm) for arm in self.arms]
        self.comparisons = [self._compare(*pair) for pair in pairs]
        tested = sorted(
            (each for each in self.comparisons if each["p"]), key=lambda each: each["p"]
        )
        for rank, each in enumerate(tested):  # Holm's steps.
            if each["p"] * (len(tested) - rank) >= 0.05:
                break
            each["verdict"] = "better" if each["delta"] > 0 else "worse"

    def _compare(self, baseline, arm):
        before, after = (seed_means(side.chosen.items()) for side in (baseline, arm))
        differences = [round(after[seed] - before[seed], 12) for seed in after if seed in before]
        wins, losses = sum(d > 0 for d in differences), sum(d < 0 for d in differences)
        is_whole = set(differences) <= {-1, 0, 1}
        if not differences or (len(differences) == 1 and not is_whole):
            p = None
        elif is_whole or len(set(differences)) == 1:
            p = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1
        else:
            p = stats.ttest_1samp(differences, 0).pvalue
        delta = fmean(differences) if differences else None
        return {"pairs": len(differences), "delta": delta, "p": p, "verdict": "inconclusive"}

    @property
    def exit_code(self):
        world, arms = self.world, self.arms
        is_relied_on = world.fail_under is not None or self.comparisons
        for arm in arms:
            lost = arm.planned - len(arm.chosen if is_relied_on else arm.official)
            if arm.pending or lost / arm.planned > world.max_error_rate:
                return 3
        if not any(arm.q if world.has_judge else arm.official for arm in arms):
            return 3
        means = [over_seeds(arm.chosen.items()) for arm in arms]
        if world.fail_under and any(m is None or m < world.fail_under - 1e-9 for m in means):
            return 4
        regressed = (each["verdict"] == "worse" or not each["pairs"] for each in self.comparisons)
        return 4 if world.fail_on_regression and any(regressed) else 0
