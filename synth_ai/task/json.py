"""Turning whatever an app returns into values that JSON can hold."""

import dataclasses
import math
from collections import deque
from collections.abc import Mapping
from datetime import date, time
from enum import Enum, EnumType
from types import ModuleType
from typing import Any

MAX_DEPTH = 32

_READY = frozenset({str, int, bool, type(None)})
_CONTRACTS = "synth_ai.task.contracts"


class _Plain(dict[str, Any]):
    """A reply that is known to be complete and to hold only JSON's types. It is sent as it is."""


def to_jsonable(value: Any) -> Any:
    """A copy made of dicts, lists, text, finite numbers, bools and None."""
    return value if type(value) in _READY else _convert(value, ())


def _convert(value: Any, parents: tuple[int, ...]) -> Any:
    kind = type(value)
    if kind is float:
        return value if math.isfinite(value) else None
    if kind is dict or kind is list:
        if not value:
            return kind()
        content = value
    elif kind.__module__ == _CONTRACTS and type(kind) is not EnumType:
        fields, extra = value.__dict__, value.__pydantic_extra__
        content = {**fields, **extra} if extra else fields
    else:
        content = _simplify(value)
        if type(content) in _READY:
            return content
        if type(content) is float:
            return _convert(content, parents)

    identity = id(value)
    if identity in parents:
        return f"<circular type={kind.__name__}>"
    if len(parents) > MAX_DEPTH:
        return f"<max_depth type={kind.__name__}>"
    parents += (identity,)
    # This is the hot loop of every reply, so plain leaves are copied without a call.
    if type(content) is list:
        return [item if type(item) in _READY else _convert(item, parents) for item in content]
    return {
        key if type(key) is str else _key(key): (
            item if type(item) in _READY else _convert(item, parents)
        )
        for key, item in content.items()
    }


def _key(key: Any) -> str:
    return str(key.value if isinstance(key, Enum) else key)


def _simplify(value: Any) -> Any:
    """One level of `value` as a built-in scalar, a list or a dict."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Enum):
        return to_jsonable(value.value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return f"<bytes len={len(value)}>"
    return _simplify_object(value)


def _simplify_object(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, type | ModuleType):
        return repr(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(kind, "model_dump"):
        return to_jsonable(value.model_dump())
    if hasattr(kind, "dtype") and hasattr(kind, "shape"):
        if value.shape == ():
            item = value.item()
            return repr(item) if type(item) is kind else to_jsonable(item)
        return f"<ndarray shape={tuple(value.shape)} dtype={value.dtype}>"
    if not callable(value) and isinstance(getattr(value, "__dict__", None), dict):
        return vars(value) or repr(value)
    return repr(value)
