"""Figures of runs that are at rest, kept between visits."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, TypeVar

from synth_ai import jsontext
from synth_ai.store.runs import Run

T = TypeVar("T")


class Memo:
    """Whatever changes a run's results changes its record too, so the record is part of the key."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._kept: OrderedDict[Hashable, Any] = OrderedDict()

    async def get(self, runs: Sequence[Run], what: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        if any(run.status == "running" for run in runs):
            return await make()
        key = (jsontext.fingerprint([vars(run) for run in runs]), what)
        value: T = self._kept.pop(key) if key in self._kept else await make()
        self._kept[key] = value
        if len(self._kept) > self._size:
            self._kept.popitem(last=False)
        return value
