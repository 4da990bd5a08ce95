"""The group or cluster of each seed, from a key of its task's metadata."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from operator import sub
from typing import Any

from sqlalchemy import Connection

from synth_ai.engine.filters import as_text, require_column
from synth_ai.errors import ConfigError
from synth_ai.store import figures

MAX_GROUPS = 1000
NO_LABEL = "(none)"


class Labels(Mapping[int, str]):
    """Two columns in the order of the seeds, which take a fifth of the memory of a dict."""

    def __init__(self, labels: Mapping[int, str] | None = None) -> None:
        self.seeds = array("q", sorted(labels or ()))
        self.texts = [labels[seed] for seed in self.seeds] if labels else []

    def groups_of(self, seeds: Sequence[int]) -> Iterable[str]:
        return self._look_up(seeds, repeat(NO_LABEL))

    def clusters_of(self, seeds: Sequence[int]) -> list[str | int]:
        """A seed without a label is a cluster by itself."""
        return list(self._look_up(seeds, seeds))

    def _look_up(self, seeds: Sequence[int], defaults: Iterable[Any]) -> Iterable[Any]:
        own = self.seeds
        # Seeds mostly follow one another, and then no search is needed.
        is_unbroken = bool(own) and own[-1] - own[0] == len(own) - 1
        if is_unbroken and seeds and own[0] <= min(seeds) and max(seeds) <= own[-1]:
            return map(self.texts.__getitem__, map(sub, seeds, repeat(own[0])))
        return map(self.get, seeds, defaults)

    def get(self, seed: int, default: Any = None) -> Any:
        place = bisect_left(self.seeds, seed)
        return (
            self.texts[place] if place < len(self.texts) and self.seeds[place] == seed else default
        )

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
    labels = Labels()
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
