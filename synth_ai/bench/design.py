"""What a bench run stores about its own layout, beside its settings."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any, Self

from synth_ai.datasets.rows import Dataset
from synth_ai.jsontext import fingerprint
from synth_ai.store.record import Run


@dataclass(frozen=True)
class Outputs:
    """Absolute paths, since `resume` and `rescore` may be called from any folder."""

    stats_file: str | None
    results_dir: str
    save_generations: bool

    @classmethod
    def from_flags(cls, stats_file: str | None, results_dir: str, save_generations: bool) -> Self:
        stats_file = _absolute(stats_file) if stats_file else None
        return cls(stats_file, _absolute(results_dir), save_generations)


@dataclass(frozen=True)
class Design:
    """A wave is one model's one run of one cluster. Runs are outermost, so drift hits all alike."""

    clusters: list[str]
    sizes: list[int]
    dataset_hash: str  # Of the rows that were chosen.
    rows_spanned: int  # How far into the file they reach.
    layout_hash: str  # See `layout_hash`.
    scorer_version: int
    concurrency: int  # At the start.
    warmup: int
    outputs: Outputs

    @classmethod
    def of(cls, run: Run) -> Self:
        stored = run.extra["design"]
        return cls(**{**stored, "outputs": Outputs(**stored["outputs"])})

    def as_extra(self) -> dict[str, Any]:
        """For `Run.extra`."""
        return {"timed": True, "warmup": self.warmup, "design": dataclasses.asdict(self)}

    @property
    def cluster_sizes(self) -> dict[str, int]:
        return dict(zip(self.clusters, self.sizes, strict=True))

    def place_of(self, wave: int, arms: int) -> tuple[str, int]:
        """The cluster and the run that a wave measures."""
        repeat, index = divmod(wave // arms, len(self.clusters))
        return self.clusters[index], repeat


def layout_hash(dataset: Dataset, rows_spanned: int) -> str:
    """Covers which question each seed stands for, and in which cluster."""
    return fingerprint([[row.qid, row.cluster] for row in dataset.rows[:rows_spanned]])


def model_names(run: Run) -> dict[str, str]:
    """Each arm's name in tables and files: its model's, unless two arms share a model."""
    models = {arm.name: str(arm.model) for arm in run.arms}
    return models if len(set(models.values())) == len(models) else {arm: arm for arm in models}


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
