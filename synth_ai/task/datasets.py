"""Naming an app's data sets and loading each once."""

import builtins
import threading
from collections.abc import Callable
from typing import Any, Self

from pydantic import BaseModel, Field, model_validator


class TaskDatasetSpec(BaseModel):
    id: str
    name: str
    version: str | None = None
    splits: list[str] = Field(default_factory=list)
    default_split: str | None = None
    cardinality: int | None = None
    description: str | None = None

    @model_validator(mode="after")
    def _default_split_is_listed(self) -> Self:
        if self.default_split and self.default_split not in self.splits:
            raise ValueError(f"default_split {self.default_split!r} is not one of {self.splits}")
        return self


_Loader = Callable[[TaskDatasetSpec], Any]


class TaskDatasetRegistry:
    def __init__(self) -> None:
        self._entries: dict[str, tuple[TaskDatasetSpec, _Loader, bool]] = {}
        self._loaded: dict[tuple[str, str | None, str | None], Any] = {}
        self._loading = threading.RLock()  # Sync callbacks run on many threads at once.

    def register(self, spec: TaskDatasetSpec, loader: _Loader, *, cache: bool = True) -> None:
        self._entries[spec.id] = (spec, loader, cache)

    def describe(self, dataset_id: str) -> TaskDatasetSpec:
        if dataset_id not in self._entries:
            raise KeyError(f"No data set is registered as {dataset_id!r}")
        return self._entries[dataset_id][0]

    def get(self, spec: TaskDatasetSpec | str) -> Any:
        """The loader's result. The set fields of a passed spec override the registered ones."""
        if isinstance(spec, str):
            spec = self.describe(spec)
        else:
            spec = self.describe(spec.id).model_copy(update=spec.model_dump(exclude_unset=True))
        _, loader, cache = self._entries[spec.id]
        if not cache:
            return loader(spec)
        key = (spec.id, spec.version, spec.default_split)
        with self._loading:
            if key not in self._loaded:
                self._loaded[key] = loader(spec)
            return self._loaded[key]

    def list(self) -> builtins.list[TaskDatasetSpec]:
        return [spec for spec, _, _ in self._entries.values()]

    @staticmethod
    def ensure_split(spec: TaskDatasetSpec, split: str | None) -> str:
        if not spec.splits:
            return split or spec.default_split or "default"
        split = split or spec.default_split
        if split is None or split not in spec.splits:
            raise ValueError(f"{spec.id} has no split {split!r}. It has: {', '.join(spec.splits)}")
        return split

    @staticmethod
    def normalise_seed(seed: int, *, cardinality: int | None = None) -> int:
        return abs(seed) % cardinality if cardinality else abs(seed)
