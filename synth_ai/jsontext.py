"""Strict JSON in both directions: a number that is not finite becomes null."""

import hashlib
import json
import math
from typing import Any

MAX_DEPTH = 200

_decoder = json.JSONDecoder(parse_constant=lambda _: None)
_compact = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=str)


def loads(text: str) -> Any:
    """Parse JSON. Raises ValueError, also for nesting too deep to be walked safely later."""
    try:
        value = _decoder.decode(text)
        if text.count("[") + text.count("{") <= MAX_DEPTH or not _is_too_deep(value):
            return value
    except RecursionError:
        pass
    raise ValueError(f"nested more than {MAX_DEPTH} levels deep")


def dumps(value: Any, *, indent: int | None = None) -> str:
    """ASCII-only JSON, so that NUL and lone surrogates survive any file or database."""
    if indent is not None:
        return json.dumps(_without_non_finite(value), indent=indent, default=str)
    try:
        return _compact.encode(value)
    except ValueError:
        return _compact.encode(_without_non_finite(value))


def fingerprint(value: Any) -> str:
    """A short hash that is equal for equal values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def finite(value: Any) -> float | None:
    """The value as a float if it is a finite number or a bool."""
    if not isinstance(value, int | float):
        return None
    try:
        return float(value) if math.isfinite(value) else None
    except OverflowError:
        return None


def mapping(value: Any) -> dict[str, Any]:
    """The value if it is an object, else an empty one: for reading JSON of unknown shape."""
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    """The value if it is an array, else an empty one."""
    return value if isinstance(value, list) else []


def _without_non_finite(value: Any) -> Any:
    if isinstance(value, float):
        return finite(value)
    if isinstance(value, dict):
        return {key: _without_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_non_finite(item) for item in value]
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            item
            for container in level
            for item in (container.values() if type(container) is dict else container)
            if type(item) in (dict, list)
        ]
        if not level:
            return False
    return True
