"""Answering a call from the store: which stored call fits, and where the nearest one differs."""

from collections.abc import Iterable, Iterator
from typing import Any

from synth_ai import jsontext
from synth_ai.inference.calls import Call, asked_in
from synth_ai.store.calls import Log

_CONTEXT_CHARACTERS = 30
_ABSENT = object()


class Replays:
    """The stored calls of one seed and repeat, by request and occurrence."""

    def __init__(self, own: Iterable[Log] = (), borrowed: Iterable[Log] = ()) -> None:
        """A later log beats an earlier one, and the slot's `own` beat another run's."""
        own = list(own)
        self._calls: dict[tuple[str, int], Call] = {}
        for log in (*borrowed, *own):
            for call in log.calls:
                self.add(call)
        tries = [{(c.key, c.occurrence) for c in log.calls if c.completion} for log in own]
        self.has_answers = any(tries)
        # What earlier tries were answered, and this one has not asked for yet.
        self.unasked = set().union(*tries)

    def add(self, call: Call) -> None:
        earlier = self._calls.get((call.key, call.occurrence))
        if call.completion or not (earlier and earlier.completion):
            self._calls[call.key, call.occurrence] = call

    def find(self, call: Call) -> Call | None:
        """It may be one that failed."""
        self.unasked.discard((call.key, call.occurrence))
        return self._calls.get((call.key, call.occurrence))

    def difference(self, call: Call) -> str:
        """Why no stored call fits, in words."""
        stored = [each for each in self._calls.values() if each.role == call.role]
        if not stored:
            return f"no call of the {call.role} is stored for this seed and repeat"
        if failed := self._calls.get((call.key, call.occurrence)):
            return f"the stored call failed ({failed.error})"
        if any(each.key == call.key for each in stored):
            return f"the same request is stored, but not {call.occurrence + 1} times"
        asked = asked_in(call)
        nearest = min(map(asked_in, stored), key=lambda each: _distance(each, asked))
        place, then, now = next(_differences(nearest, asked, ""), ("the request", "", ""))
        then, now = _excerpts(then, now)
        return f"it first differs from the nearest stored one at `{place}`: {now} for {then}"


def _distance(stored: dict[str, Any], asked: dict[str, Any]) -> int:
    return sum(1 for _ in _differences(stored, asked, ""))


def _differences(then: Any, now: Any, place: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(then, dict) and isinstance(now, dict):
        for name in now | then:
            inner = f"{place}.{name}" if place else name
            yield from _differences(then.get(name, _ABSENT), now.get(name, _ABSENT), inner)
    elif isinstance(then, list) and isinstance(now, list):
        for at in range(max(len(then), len(now))):
            both = (items[at] if at < len(items) else _ABSENT for items in (then, now))
            yield from _differences(next(both), next(both), f"{place}[{at}]")
    elif then != now or type(then) is not type(now):
        yield place, then, now


def _excerpts(then: Any, now: Any) -> list[str]:
    start = 0
    if isinstance(then, str) and isinstance(now, str):
        pairs = enumerate(zip(then, now, strict=False))
        at = next((at for at, (one, other) in pairs if one != other), min(len(then), len(now)))
        start = max(at - _CONTEXT_CHARACTERS, 0)

    def excerpt(value: Any) -> str:
        if value is _ABSENT:
            return "nothing"
        if not isinstance(value, str):
            return jsontext.dumps(value)[: 3 * _CONTEXT_CHARACTERS]
        end = start + 3 * _CONTEXT_CHARACTERS
        return repr("..." * bool(start) + value[start:end] + "..." * (end < len(value)))

    return [excerpt(then), excerpt(now)]
