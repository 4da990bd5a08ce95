"""Strict JSON in both directions: a number that is not finite becomes null."""

import hashlib
import json
import math
from typing import Any

import pydantic_core

MAX_DEPTH = 200
NUMBER = (int, float)  # Written out as a union, it would be made anew for every check.
_MAX_DIGITS = 4300  # Python reads no longer integer, so none is written.
_ALL_DIGITS_ALIKE = bytes.maketrans(b"123456789", b"000000000")

_decoder = json.JSONDecoder(parse_constant=lambda _: None)
_canonical = json.JSONEncoder(sort_keys=True, default=str, check_circular=False)


def loads(text: str | bytes) -> Any:
    """Parse JSON. Raises ValueError, also for nesting too deep to be walked safely later.

    What is not UTF-8 in bytes is replaced.
    """
    try:
        return pydantic_core.from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        pass  # The quick parser takes no NaN or lone surrogate, and its errors have no position.
    try:
        value = _decoder.decode(text.decode(errors="replace") if isinstance(text, bytes) else text)
        if not is_too_deep(value):
            return value
    except RecursionError:
        pass
    raise ValueError(f"nested more than {MAX_DEPTH} levels deep")


def encode(value: Any) -> bytes:
    """Compact JSON in UTF-8."""
    try:
        return pydantic_core.to_json(value, inf_nan_mode="null")
    except ValueError:  # A lone surrogate has no UTF-8 form, but it has an escape.
        return _escaped(value, None).encode()


def dumps(value: Any, *, indent: int | None = None) -> str:
    """ASCII-only JSON, so that NUL and lone surrogates survive any file or database."""
    if indent is None:
        compact = encode(value)
        if compact.isascii() and (len(compact) <= _MAX_DIGITS or not _has_huge_number(compact)):
            return compact.decode()
    return _escaped(value, indent)


def fingerprint(value: Any) -> str:
    """A short hash that is equal for equal values, whatever the order of their keys."""
    return hashlib.sha256(_canonical.encode(value).encode()).hexdigest()[:16]


def finite(value: Any) -> float | None:
    """The value as a float if it is a finite number or a bool."""
    if not isinstance(value, NUMBER):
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


def is_too_deep(value: Any, most: int = MAX_DEPTH) -> bool:
    """Whether parsed JSON has more than `most` objects and arrays inside one another."""
    level = [value] if type(value) in (dict, list) else []
    for _ in range(most):
        if not level:
            break
        level = [
            item
            for container in level
            for item in (container.values() if type(container) is dict else container)
            if type(item) in (dict, list)
        ]
    return bool(level)


def _has_huge_number(encoded: bytes) -> bool:
    return b"0" * (_MAX_DIGITS + 1) in encoded.translate(_ALL_DIGITS_ALIKE)


def _escaped(value: Any, indent: int | None) -> str:
    options: dict[str, Any] = {"indent": indent} if indent else {"separators": (",", ":")}
    try:
        return json.dumps(value, allow_nan=False, default=str, **options)
    except ValueError:
        return json.dumps(_without_non_finite(value), default=str, **options)


def _without_non_finite(value: Any) -> Any:
    if isinstance(value, float):
        return finite(value)
    if isinstance(value, dict):
        return {key: _without_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_non_finite(item) for item in value]
    return value
