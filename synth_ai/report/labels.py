"""The group or cluster of each seed, from a key of its task's metadata."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection

from synth_ai.stats.arrays import Ints, np
from synth_ai.stats.results import Results, seed_column
from synth_ai.store import figures

MAX_GROUPS = 1000
NO_LABEL = "(none)"


class Labels:
    """Two columns: the seeds, rising, and the place of each one's label among the `names`."""

    def __init__(self, labels: Mapping[int, str] | None = None) -> None:
        self.names: dict[str, int] = {}
        self.seeds, self._codes = seed_column(), seed_column()
        if labels:
            seeds = sorted(labels)
            self.fill([(seeds, [labels[seed] for seed in seeds])])

    def fill(self, pages: Iterable[tuple[Sequence[int], Sequence[str]]]) -> None:
        """From seeds in rising order, and their labels."""
        seeds, codes, names = [self.seeds], [self._codes], self.names
        for some, texts in pages:
            seeds.append(seed_column(some))
            for text in dict.fromkeys(texts):
                names.setdefault(text, len(names))
            codes.append(np.fromiter(map(names.__getitem__, texts), np.int64, len(texts)))
        self.seeds, self._codes = np.concatenate(seeds), np.concatenate(codes)

    def split(self, results: Results) -> dict[str, Results]:
        """By group, for those that have a result or a failure."""
        names = list(dict.fromkeys([*self.names, NO_LABEL]))
        return results.split(names, lambda seeds: self._codes_of(seeds, names.index(NO_LABEL)))

    def tally(self, seeds: Ints) -> dict[str, int]:
        """How many of the seeds are in each group that has any."""
        parts = self.split(Results(failed_seeds=seeds))
        return {label: len(part.failed_seeds) for label, part in parts.items()}

    def seeds_of(self, label: str) -> set[int]:
        return set(self.seeds[self._codes == self.names.get(label, -1)].tolist())

    def clusters_of(self, seeds: Ints) -> Ints:
        """Of distinct seeds. One without a label is a cluster by itself. All are 0 or more."""
        return self._codes_of(seeds, len(self.names) + np.arange(len(seeds)))

    def _codes_of(self, seeds: Ints, otherwise: "int | Ints") -> Ints:
        if not self.names:
            return np.full(len(seeds), otherwise)
        places = self.seeds.searchsorted(seeds).clip(max=len(self.seeds) - 1)
        return np.where(self.seeds[places] == seeds, self._codes[places], otherwise)


def read_labels(
    connection: Connection, run_id: str, setting: str, key: str | None
) -> Labels | None:
    """Each seed's value of a metadata key. A seed without one is left out."""
    if key is None:
        return None
    labels = Labels()
    labels.fill(_as_texts(*page) for page in figures.task_values(connection, run_id, key))
    if not labels.names:
        from synth_ai.engine.filters import require_column

        keys = {name: None for _, row in figures.task_columns(connection, run_id) for name in row}
        require_column(setting, key, list(keys), None)
    return labels


def _as_texts(seeds: list[int], values: list[Any]) -> tuple[list[int], list[str]]:
    if set(map(type, values)) == {str}:
        return seeds, values
    from synth_ai.engine.filters import as_text

    seeds = [seed for seed, value in zip(seeds, values, strict=True) if value is not None]
    return seeds, [as_text(value) for value in values if value is not None]


def label_order(label: str) -> tuple[bool, int, str]:
    """Whole numbers by value, then the rest by name."""
    return not label.isdecimal(), len(label) if label.isdecimal() else 0, label
