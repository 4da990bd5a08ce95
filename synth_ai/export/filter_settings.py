"""The `[filter]` table of a TOML file, and the test that it makes of a session."""

from datetime import date
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from synth_ai.errors import ConfigError
from synth_ai.jsontext import finite, mapping
from synth_ai.store.location import parse_location
from synth_ai.store.traces.rows import timestamp
from synth_ai.store.traces.sessions import StoredSession
from synth_ai.tomlfiles import find_path, read_toml, warn_unknown
from synth_ai.validation import violations


def _one_or_many(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _utc_text(value: Any) -> str:
    if isinstance(value, date):
        value = value.isoformat()
    elif isinstance(value, str) and len(value) > len("YYYYMMDD"):
        value = float(value) if value.replace(".", "", 1).isdecimal() else value.strip()
    if isinstance(value, bool) or (text := timestamp(value)) is None:
        raise ValueError("should be an ISO date such as 2026-01-31T12:00:00, or Unix seconds")
    return text


_Names = Annotated[set[str], BeforeValidator(_one_or_many)]
_Moment = Annotated[str | None, BeforeValidator(_utc_text)]


class FilterSettings(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, frozen=True)

    db: str
    output: Path
    splits: _Names = set()
    task_ids: _Names = set()
    models: _Names = set()
    min_official_score: float | None = None
    max_official_score: float | None = None
    min_judge_scores: dict[str, float] = {}
    max_judge_scores: dict[str, float] = {}
    min_created_at: _Moment = None
    max_created_at: _Moment = None
    limit: int | None = Field(default=None, ge=1, lt=2**60)
    offset: int = Field(default=0, ge=0, lt=2**60)
    shuffle: bool = False
    shuffle_seed: int | None = None

    @field_validator("output")
    @classmethod
    def _is_json_file(cls, output: Path) -> Path:
        if output.suffix.lower() not in (".jsonl", ".json") or "\0" in str(output):
            raise ValueError("should be a file that ends in .jsonl or .json")
        return output.expanduser()

    @model_validator(mode="after")
    def _seed_needs_shuffle(self) -> Self:
        if self.shuffle_seed is not None and not self.shuffle:
            raise ValueError("shuffle_seed needs shuffle = true")
        return self

    def accepts(self, session: StoredSession) -> bool:
        metadata = session.metadata
        judged = mapping(metadata.get("judge_scores"))
        lists = {"task_split": self.splits, "task_id": self.task_ids, "model": self.models}
        low, high = self.min_judge_scores, self.max_judge_scores
        return (
            all(not names or str(metadata.get(key)) in names for key, names in lists.items())
            and _within(session.score, self.min_official_score, self.max_official_score)
            and all(_within(finite(judged.get(j)), low.get(j), high.get(j)) for j in low | high)
            and _within(timestamp(session.created_at), self.min_created_at, self.max_created_at)
        )


def read_filter_settings(path: Path, trace_db: str | None) -> FilterSettings:
    table = read_toml(path).get("filter")
    if not isinstance(table, dict):
        raise ConfigError(f"{path} has no [filter] table.")
    warn_unknown(table, list(FilterSettings.model_fields), f"[filter] in {path}")
    if trace_db is not None:
        table["db"] = trace_db
    elif isinstance(db := table.get("db"), str) and "://" not in db and parse_location(db):
        table["db"] = str(find_path(db, path))
    try:
        return FilterSettings.model_validate(table)
    except ValidationError as error:
        problems = (f"{'.'.join(['filter', *v.path])}: {v.rule}" for v in violations(error))
        raise ConfigError(f"{path}: {'; '.join(problems)}.") from None


def _within(value: Any, low: Any, high: Any) -> bool:
    """An unknown value fails a minimum and passes a maximum."""
    if value is None:
        return low is None
    return (low is None or value >= low) and (high is None or value <= high)
