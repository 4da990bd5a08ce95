"""A run's record: what it is of, where it came from, and how it stands."""

import dataclasses
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Self, TypeVar

from synth_ai.defaults import DATASET_APP, FINISHED, OFFICIAL, TIMINGS

T = TypeVar("T")

# How results are read and gated, which `rescore` may change.
REPORTING = (
    *("score", "score_range", "lower_is_better", "corrected", "group_by", "cluster_by"),
    *("fail_under", "fail_on_regression", "margin", "max_error_rate"),
)
_KEPT_IN_EXTRA = (
    "extended_at",
    "lacks_scores",
    "rivals",
    "end_gates",
    "lacks_baseline",
    "is_accepted",
    "was_killed",
)


@dataclass(frozen=True)
class RunArm:
    name: str
    model: str | None = None


@dataclass
class Origin:
    """What `resume` needs to load the same again."""

    folder: str = ""
    config_file: str | None = None
    app: str | None = None  # As `file.py:id`.
    env_files: list[str] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict)  # The variable behind a masked setting.


@dataclass
class AppInfo:
    """Fingerprints of the app and its data, and what it says of its scores."""

    code: str | None = None
    modules: dict[str, str] = field(default_factory=dict)  # By path. Runs of 1.1.0 have none.
    files: dict[str, str] = field(default_factory=dict)  # Those of a program, by name.
    service: str | None = None
    data: str | None = None
    content: str | None = None
    hashes_tasks: bool = False
    split: str | None = None
    score_range: tuple[float, float] | None = None
    rubric: dict[str, Any] = field(default_factory=dict)
    scorer: str | None = None  # What gives the official score, where the app names it.


@dataclass(frozen=True)
class Change:
    """What --allow-changed let through."""

    at: float
    changed: list[str]


@dataclass(frozen=True)
class EndGates:
    """The gates as they stood at the end of a sitting."""

    sitting: int
    gates: list[dict[str, Any]]


@dataclass(frozen=True)
class Terms:
    """The stored settings by which results are read."""

    repeats: int = 1
    baseline: str | None = None
    score: str = OFFICIAL
    score_range: tuple[float, float] | None = None
    lower_is_better: bool = False
    corrected: bool = False
    group_by: str | None = None
    cluster_by: str | None = None
    stop_when_decided: bool = False
    fail_under: float | None = None
    fail_on_regression: bool = False
    margin: float = 0
    max_error_rate: float = 0
    concurrency: int | str = 1
    timeout: float = 0
    max_per_minute: float | None = None
    replay: str | None = None
    budget_tokens: int | None = None
    budget_usd: float | None = None
    budget_seconds: float | None = None
    dataset: dict[str, Any] = field(default_factory=dict)

    @property
    def limits_spending(self) -> bool:
        return bool(self.budget_tokens or self.budget_usd)


@dataclass
class Run:
    kind: str
    app_id: str | None
    name: str | None
    arms: list[RunArm]  # The first is the baseline.
    settings: dict[str, Any]  # The whole table, without keys, to be laid under a resume's flags.
    origin: Origin = field(default_factory=Origin)
    app_info: AppInfo = field(default_factory=AppInfo)
    judges: dict[str, str | None] = field(default_factory=dict)  # Name to version; None if retired.
    changes: list[Change] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)  # Its kind gives this a type of its own.
    extended_at: list[float] = field(default_factory=list)  # When it got slots after a result.
    lacks_scores: bool = False  # The app gives none of its own, so its judges' lead.
    # For each pairwise judge and each arm, the RUN:ARM that the arm was held against.
    rivals: dict[str, dict[str, str]] = field(default_factory=dict)
    lacks_baseline: str | None = None  # Why `last` gave it none.
    is_accepted: bool = False  # It may be `last`, though it regressed.
    was_killed: bool = False  # In some sitting, whose last calls may be missing.
    retry_failed: bool = True  # Whether a failed slot may ever be tried again.
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    status: str = "running"
    stop_reason: str | None = None
    created_at: float = field(default_factory=time.time)
    elapsed_s: float = 0.0
    sittings: int = 0  # How many times a process has worked on it.
    end_gates: EndGates | None = None

    @classmethod
    def from_row(cls, row: Mapping[Any, Any]) -> Self:
        extra = dict(row["extra"])
        if "end_gates" in extra:
            extra["end_gates"] = typed_from(EndGates, extra["end_gates"])
        typed = {
            "arms": [typed_from(RunArm, arm) for arm in row["arms"]],
            "origin": typed_from(Origin, row["origin"]),
            "app_info": typed_from(AppInfo, row["app_info"]),
            "changes": [typed_from(Change, change) for change in row["changes"]],
            **{key: extra.pop(key) for key in _KEPT_IN_EXTRA if key in extra},
            "extra": extra,
        }
        return cls(**{**row, **typed})

    def as_row(self) -> dict[str, Any]:
        row = dataclasses.asdict(self)
        row["extra"] |= {key: value for key in _KEPT_IN_EXTRA if (value := row.pop(key))}
        return row

    def mark_if_killed(self) -> None:
        """For when no other process works on it. A run that was killed had no chance to say so."""
        if self.status == "running":
            self.status, self.was_killed = "interrupted", self.was_killed or self.sittings > 0

    @property
    def terms(self) -> Terms:
        terms = typed_from(Terms, self.settings)
        if terms.score == OFFICIAL and (self.lacks_scores or terms.corrected):
            return dataclasses.replace(terms, score=next(iter(self.current_judges), OFFICIAL))
        if self.is_timing(terms.score):
            return dataclasses.replace(terms, lower_is_better=True)
        return terms

    def is_timing(self, score: str) -> bool:
        return self.app_id == DATASET_APP and score in TIMINGS and score not in self.judges

    @property
    def dataset_name(self) -> str | None:
        """The file or folder that the built-in app read, or the first of several."""
        paths = (self.settings.get("dataset") or {}).get("path")
        if self.app_id != DATASET_APP or not paths:
            return None
        first, *others = paths if isinstance(paths, list) else [paths]
        return PurePath(first).name + f" +{len(others)}" * bool(others)

    @property
    def current_judges(self) -> list[str]:
        """In the order of the settings, less those that were replaced or taken out."""
        return [judge["name"] for judge in self.settings.get("judges", ())]

    @property
    def models(self) -> dict[str, str | None]:
        """By the name of the arm."""
        return {arm.name: arm.model for arm in self.arms}

    @property
    def is_finished(self) -> bool:
        return self.status in FINISHED

    @property
    def lock_name(self) -> str:
        return f"run {self.id}"

    @property
    def is_timed(self) -> bool:
        """Whether it measured the model server's speed."""
        return bool(self.extra.get("timed"))

    @property
    def timed_questions(self) -> str | None:
        """A hash of those that a timed run asked."""
        return str(self.extra["design"]["dataset_hash"]) if self.is_timed else None

    @property
    def may_replay(self) -> bool:
        """A timed or frozen run measures what happens now."""
        return self.retry_failed and not self.is_timed

    @property
    def is_synthetic(self) -> bool:
        return bool(self.extra.get("synthetic"))


def typed_from(kind: type[T], stored: Mapping[str, Any]) -> T:
    """A dataclass from the keys that it knows. One that is missing or null has its default."""
    names = kind.__annotations__
    return kind(**{key: stored[key] for key in names if stored.get(key) is not None})
