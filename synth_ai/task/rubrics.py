"""Rubrics that an app publishes at `/info`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator

from synth_ai import jsontext
from synth_ai.textfiles import MIB, read_text


class Criterion(BaseModel):
    id: str
    description: str
    weight: float = Field(default=1.0, gt=0)
    required: bool = False


class Rubric(BaseModel):
    version: str
    goal_text: str | None = None
    criteria: list[Criterion] = Field(default_factory=list)
    aggregation: Literal["weighted_sum", "sum", "custom", "inherit"] = "weighted_sum"

    @field_validator("criteria")
    @classmethod
    def _ids_are_unique(cls, criteria: list[Criterion]) -> list[Criterion]:
        if len({criterion.id for criterion in criteria}) < len(criteria):
            raise ValueError("two criteria have the same id")
        return criteria


def load_rubric(source: Rubric | Mapping[str, Any] | str | Path | None) -> Rubric | None:
    """A rubric from a dict, or from JSON or YAML in a file, at a URL or given as text."""
    if source is None or isinstance(source, Rubric):
        return source
    if isinstance(source, Mapping):
        return Rubric.model_validate(source)
    fields = _parse(_text_of(source))
    if not isinstance(fields, dict):
        raise ValueError(f"{str(source)[:200]!r} is neither a rubric nor a file that holds one")
    return Rubric.model_validate(fields)


def _text_of(source: str | Path) -> str:
    if isinstance(source, Path) or os.path.isfile(source):
        return read_text(Path(source), max_bytes=MIB)
    if source.startswith(("http://", "https://")):
        import httpx

        return httpx.get(source, timeout=30, follow_redirects=True).raise_for_status().text
    return source


def _parse(text: str) -> Any:
    try:
        return jsontext.loads(text)
    except ValueError:
        import yaml

        return yaml.safe_load(text)
