"""Looking up a record's fields: in any letter case, and nested ones by a dotted name."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from synth_ai.datasets.formats.records import RecordError, folded
from synth_ai.datasets.rows import excerpt

_MISSING = object()
_NAMES_LISTED = 12
_LEVELS_NAMED = 4


@dataclass(frozen=True, slots=True)
class Fields:
    place: str
    values: dict[str, Any]

    def has(self, name: str) -> bool:
        return self._find(self.values, name) is not _MISSING

    def get(self, name: str) -> Any:
        value = self._find(self.values, name)
        return None if value is _MISSING else value

    def text(self, name: str) -> str:
        """A single value as text, without the space around it. Empty if it is missing."""
        value = self.get(name)
        if isinstance(value, dict | list):
            inner = next(iter(value), None) if isinstance(value, dict) else None
            raise RecordError(
                self.place,
                f"{name!r} must be text or a number, not {excerpt(json.dumps(value))}."
                + (f" A field inside it goes by {excerpt(f'{name}.{inner}')}." if inner else ""),
            )
        return as_text(value)

    def missing(self, name: str, flag: str, advice: str = "") -> RecordError:
        if self.has(name):
            return RecordError(self.place, f"{name!r} is empty.")
        names = [key for key, _ in leaves(self.values)][:_NAMES_LISTED]
        return RecordError(
            self.place,
            f"the row has no {name!r}. Its fields are {', '.join(map(excerpt, names)) or 'none'}; "
            f"{flag} chooses another.{advice}",
        )

    def _find(self, values: Any, name: str) -> Any:
        """A field whose own name has the dots beats a nested one."""
        if isinstance(values, dict):
            if name in values:
                return values[name]
            wanted = folded(name)
            keys = [key for key in values if folded(key) == wanted]
            if len(keys) > 1:
                raise RecordError(self.place, f"{name!r} could be {keys[0]!r} or {keys[1]!r}.")
            if keys:
                return values[keys[0]]
        elif isinstance(values, list) and name.isdecimal() and len(name) < 9:
            return values[int(name)] if int(name) < len(values) else _MISSING
        outer, dot, inner = name.partition(".")
        return self._find(self._find(values, outer), inner) if dot else _MISSING


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    return str(value) if type(value) is int else json.dumps(value)


def leaves(values: dict[str, Any], prefix: str = "", level: int = 1) -> Iterator[tuple[str, Any]]:
    """Each field with its value, those of nested objects under dotted names."""
    for key, value in values.items():
        if isinstance(value, dict) and value and level < _LEVELS_NAMED:
            yield from leaves(value, f"{prefix}{key}.", level + 1)
        else:
            yield prefix + key, value
