"""The `tasks` of a `@task_app`: choosing one by seed, and describing it."""

import dataclasses
import hashlib
import inspect
import re
import threading
from collections.abc import Mapping
from enum import Enum
from typing import Any

from synth_ai import jsontext
from synth_ai.errors import AppError
from synth_ai.task.errors import http_exception
from synth_ai.task.json import to_jsonable

DEFAULT_SPLIT = "train"

_SCALARS = frozenset({str, int, float, bool, type(None)})
_MAX_DEPTH = 64
_DRAWS = 5
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Tasks:
    """A sequence, a function of the seed, or a mapping of split to either."""

    def __init__(self, app_id: str, tasks: Any) -> None:
        self.splits: list[str] | None = None
        self.default_split = DEFAULT_SPLIT
        self._app_id = app_id
        self._tasks = tasks
        # A function that calls `random.seed` shares that generator with every other thread.
        self._drawing = threading.RLock()
        if not isinstance(tasks, Mapping):
            self._check(tasks, "tasks")
            return
        if not tasks:
            raise AppError(f"{app_id}: tasks is a mapping with no splits.")
        self._tasks = {str(split): source for split, source in tasks.items()}
        self.splits = list(self._tasks)
        if DEFAULT_SPLIT not in self._tasks:
            self.default_split = self.splits[0]
        for split, source in self._tasks.items():
            self._check(source, f"a mapping's keys are splits, so tasks[{split!r}]")

    def __getstate__(self) -> dict[str, Any]:
        """An app with no file is pickled for Ray, and a lock cannot be."""
        return {**vars(self), "_drawing": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _drawing=threading.RLock())

    def size(self, split: str | None) -> int | None:
        source = self._source(split)
        return len(source) if _is_sequence(source) else None

    def get(self, seed: int, split: str | None) -> Any:
        with self._drawing:
            return self._draw(seed, split)

    def planned(self, seed: int, split: str | None, planned_hash: str | None) -> Any:
        """The task, if it is the one that the run planned."""
        is_listed = isinstance(self._source(split), list | tuple)
        # The app's own use of `random`, on another thread, can spoil a draw.
        for _ in range(1 if is_listed else _DRAWS):
            task = self.get(seed, split)
            if planned_hash is None or task_hash(task) == planned_hash:
                return task
        if is_listed and not _is_plain(task):
            return task  # Listed objects, such as environments, may carry state of their own.
        cause = (
            "Its list of tasks has changed, or differs from process to process"
            if is_listed
            else "It must give the same task for a seed each time, so draw from "
            "`random.Random(seed)` and leave out times and ids"
        )
        message = f"{self._app_id} gave another task for seed {seed} than the run planned. {cause}."
        raise http_exception(409, "task_changed", message)

    def _draw(self, seed: int, split: str | None) -> Any:
        source = self._source(split)
        if not _is_sequence(source):
            return source(seed)
        if not -len(source) <= seed < len(source):
            where = f"the split {split or self.default_split!r}" if self.splits else "it"
            raise http_exception(
                400,
                "unknown_seed",
                f"{self._app_id} has no seed {seed}: {where} has {len(source)} tasks, "
                "numbered from 0.",
            )
        return source[seed % len(source)]

    def _source(self, split: str | None) -> Any:
        if self.splits is None:
            return self._tasks
        split = split or self.default_split
        if split not in self._tasks:
            raise http_exception(
                400,
                "unknown_split",
                f"{self._app_id} has no split {split!r}. "
                f"Pass --split with one of: {', '.join(self.splits)}.",
                extra={"splits": self.splits},
            )
        return self._tasks[split]

    def _check(self, source: Any, name: str) -> None:
        if hasattr(source, "iloc"):
            advice = 'Pass frame.to_dict("records").'
        elif inspect.iscoroutinefunction(source):
            advice = "The function cannot be async."
        elif _is_sequence(source) or callable(source):
            return
        elif hasattr(source, "__iter__") and not isinstance(source, str | bytes | Mapping):
            advice = "Put them in a list, in an order that is the same on every run."
        else:
            advice = "Put the tasks in a list."
        raise AppError(
            f"{self._app_id}: {name} must be a sequence or a function of the seed, "
            f"not {type(source).__name__}. {advice}"
        )


def _is_sequence(source: Any) -> bool:
    return (
        hasattr(source, "__len__")
        and hasattr(source, "__getitem__")
        and not isinstance(source, str | bytes | Mapping)
    )


def _is_plain(task: Any, depth: int = 0) -> bool:
    if type(task) in (dict, list, tuple) and depth < _MAX_DEPTH:
        items = task.values() if type(task) is dict else task
        return all(_is_plain(item, depth + 1) for item in items)
    return type(task) in _SCALARS


def own_copy(task: Any, depth: int = 0) -> Any:
    """The task with its dicts and lists copied, so that a rollout cannot change a later one's."""
    if depth < _MAX_DEPTH:
        if type(task) is dict:
            return {
                key: item if type(item) in _SCALARS else own_copy(item, depth + 1)
                for key, item in task.items()
            }
        if type(task) is list:
            return [item if type(item) in _SCALARS else own_copy(item, depth + 1) for item in task]
    return task


def as_json(task: Any) -> Any:
    return to_jsonable(task._asdict() if hasattr(task, "_asdict") else task)


def metadata(task: Any) -> dict[str, Any]:
    """The task's scalar fields. A task that is itself a scalar has the one field `task`."""
    fields = as_json(task)
    if not isinstance(fields, dict):
        fields = {"task": fields}
    return {name: value for name, value in fields.items() if type(value) in _SCALARS}


def task_hash(task: Any) -> str:
    """Equal in every process for the same task, and different when any part of it changes."""
    return jsontext.fingerprint(_canonical(task, ()))


def _canonical(value: Any, parents: tuple[int, ...]) -> Any:
    """Unlike `to_jsonable`, this keeps the content of arrays and bytes, and orders sets."""
    if type(value) in _SCALARS:
        return value
    if id(value) in parents or len(parents) > _MAX_DEPTH:
        return "..."
    parents += (id(value),)
    if type(value) is dict or isinstance(value, Mapping):
        return {
            str(key): item if type(item) in _SCALARS else _canonical(item, parents)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_canonical(item, parents) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((_canonical(item, parents) for item in value), key=jsontext.fingerprint)
    return _canonical(_content(value), parents)


def _content(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str | int | float):
        return to_jsonable(value)
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for method in ("model_dump", "tolist", "tobytes"):
        if hasattr(value, method):
            return getattr(value, method)()
    public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    return public or _ADDRESS.sub("", repr(value))
