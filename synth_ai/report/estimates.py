"""From per-seed results to a mean with its interval."""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import Connection

from synth_ai.engine.filters import as_text, require_column
from synth_ai.errors import ConfigError
from synth_ai.report.model import Estimate
from synth_ai.stats.intervals import Interval, mean_interval
from synth_ai.stats.moments import mean
from synth_ai.stats.repeats import pass_at_k, pass_hat_k
from synth_ai.store import figures
from synth_ai.store.figures import SeedResult
from synth_ai.store.results import Results

Labels = Mapping[int, str]

MAX_GROUPS = 1000
NO_LABEL = "(none)"
_PASS_FAIL = frozenset((0.0, 1.0))
_USUAL_K = (1, 2, 3, 4, 5, 8, 10, 16, 20, 32, 50, 64, 100)


class _SortedLabels(Mapping[int, str]):
    """Two columns in the order of the seeds, which take a fifth of the memory of a dict."""

    def __init__(self) -> None:
        self.seeds = array("q")
        self.texts: list[str] = []

    def get(self, seed: int, default: Any = None) -> Any:
        seeds = self.seeds
        # Seeds mostly follow one another, and then no search is needed.
        place = seed - seeds[0] if seeds else 0
        if not (0 <= place < len(seeds) and seeds[place] == seed):
            place = bisect_left(seeds, seed)
            if place == len(seeds) or seeds[place] != seed:
                return default
        return self.texts[place]

    def __getitem__(self, seed: int) -> str:
        if (text := self.get(seed)) is None:
            raise KeyError(seed)
        return str(text)

    def __iter__(self) -> Iterator[int]:
        return iter(self.seeds)

    def __len__(self) -> int:
        return len(self.seeds)

    def values(self) -> Any:
        return self.texts


def read_labels(
    connection: Connection, run_id: str, setting: str, key: str | None
) -> Labels | None:
    """Each seed's value of a metadata key. A seed without one is left out."""
    if key is None:
        return None
    labels = _SortedLabels()
    texts: dict[str, str] = {}  # So that equal labels share one string.
    for seeds, values in figures.task_values(connection, run_id, key):
        if set(map(type, values)) != {str}:
            seeds = [seed for seed, value in zip(seeds, values, strict=True) if value is not None]
            values = [as_text(value) for value in values if value is not None]
        labels.seeds.fromlist(seeds)
        labels.texts += map(texts.setdefault, values, values)
    if not labels:
        keys = {name: None for _, row in figures.task_columns(connection, run_id) for name in row}
        require_column(setting, key, list(keys), None)
    if setting == "group_by" and len(texts) > MAX_GROUPS:
        raise ConfigError(f"`group_by`: `{key}` has {len(texts):,} values, over {MAX_GROUPS:,}.")
    return labels


def label_order(label: str) -> tuple[bool, int, str]:
    """Whole numbers by value, then the rest by name."""
    return not label.isdecimal(), len(label) if label.isdecimal() else 0, label


class Tally:
    """Collects the seeds of one arm, or of one group of it."""

    def __init__(self, score_range: Interval, clusters: Labels | None) -> None:
        self._range = score_range
        self._cluster_of = clusters
        self._clusters: list[str | int] = []
        self._means = array("d")
        self._with_failures = array("d")
        self._passes: Counter[tuple[int, int]] = Counter()
        self._rollouts = 0
        self._is_binary = True
        self._is_in_range = True
        self._may_be_negative = score_range[0] < 0

    def add(self, seed: SeedResult) -> None:
        if seed.results or seed.failed:
            self._with_failures.append((seed.total or 0) / (seed.results + seed.failed))
        if seed.total is None or seed.lowest is None or seed.highest is None:
            return
        self._means.append(seed.total / seed.results)
        self._rollouts += seed.results
        if self._cluster_of is not None:
            self._clusters.append(self._cluster_of.get(seed.seed, seed.seed))
        if not self._range[0] <= seed.lowest <= seed.highest <= self._range[1]:
            self._is_in_range = False
            self._may_be_negative |= seed.lowest < 0
        if seed.fractional:
            self._is_binary = False
        else:
            self._passes[seed.results, int(seed.total)] += 1

    def add_unrepeated(self, results: Results) -> None:
        """The same as `add` for each seed, where none has two slots, at a tenth of the time."""
        values = results.values
        self._means += values
        self._with_failures += values + array("d", bytes(8 * len(results.failed_seeds)))
        self._rollouts += len(values)
        if self._cluster_of is not None:
            self._clusters += map(self._cluster_of.get, results.seeds, results.seeds)
        if _PASS_FAIL.issuperset(values):
            values = array("d", set(values))
        else:
            self._is_binary = False
        if values and not self._range[0] <= min(values) <= max(values) <= self._range[1]:
            self._is_in_range = False
            self._may_be_negative |= min(values) < 0

    def estimate(self) -> Estimate:
        if not self._means:
            return Estimate(0, 0, None, None, None)
        interval = mean_interval(
            self._means,
            # On a wider scale, scores that happen to be all 0 or 1 are not passes and fails.
            binary=self._is_pass_fail,
            bounds=self._range if self._is_in_range else None,
            clusters=self._clusters if self._cluster_of is not None else None,
        )
        as_zero = None if self._may_be_negative else mean(self._with_failures)
        estimate = Estimate(len(self._means), self._rollouts, mean(self._means), interval, as_zero)
        # Every seed must have k results, or the hard seeds that failed would drop out of it.
        most_k = min((results for results, _ in self._passes), default=0)
        if self._is_pass_fail and self._rollouts > len(self._means):
            ks = sorted({k for k in (*_USUAL_K, most_k) if k <= most_k})
            estimate.pass_at_k, estimate.pass_hat_k = (
                {
                    str(k): sum(
                        (formula(results, passed, k) or 0) * seeds
                        for (results, passed), seeds in self._passes.items()
                    )
                    / len(self._means)
                    for k in ks
                }
                for formula in (pass_at_k, pass_hat_k)
            )
        return estimate

    @property
    def _is_pass_fail(self) -> bool:
        return self._is_binary and self._range == (0, 1)


def estimate(results: Results, score_range: Interval, clusters: Labels | None) -> Estimate:
    tally = Tally(score_range, clusters)
    if results.has_repeats:
        for seed in results.by_seed():
            tally.add(seed)
    else:
        tally.add_unrepeated(results)
    return tally.estimate()


def estimate_groups(
    results: Results, score_range: Interval, clusters: Labels | None, groups: Labels
) -> dict[str, Estimate]:
    """A group that has no result yet is listed too."""
    parts = defaultdict(Results, {label: Results() for label in set(groups.values())})
    for seed, value in zip(results.seeds, results.values, strict=True):
        part = parts[groups.get(seed, NO_LABEL)]
        part.seeds.append(seed)
        part.values.append(value)
    for seed in results.failed_seeds:
        parts[groups.get(seed, NO_LABEL)].failed_seeds.append(seed)
    return {
        label: estimate(parts[label], score_range, clusters)
        for label in sorted(parts, key=label_order)
    }
