"""The address of each view."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlencode

from synth_ai.report.shapes import Bin
from synth_ai.store.record import Run
from synth_ai.store.search import Measure
from synth_ai.web.links import Links


def url(path: str, /, **parameters: Any) -> str:
    """A list repeats its parameter, and None leaves it out."""
    given = {key: value for key, value in parameters.items() if value is not None}
    query = urlencode(given, doseq=True, errors="replace")
    return f"{quote(path)}?{query}" if query else quote(path)


def measure_name(measure: Measure) -> str:
    """A judge or metric is in brackets, as in the terminal, since it may be called `latency`."""
    return measure if isinstance(measure, str) else f"[{measure.name}]"


class RunLinks(Links):
    def __init__(self, run: Run) -> None:
        self._run = run

    def rollouts(
        self, arm: str | None, within: Sequence[tuple[Measure, Bin]] = (), **filters: str
    ) -> str:
        where = [test for measure, each in within for test in _tests(measure_name(measure), each)]
        arm = arm if len(self._run.arms) > 1 else None
        return url(f"/runs/{self._run.id}/rollouts", **{"arm": arm, "where": where, **filters})

    def seed(self, seed: int, arm: str | None = None) -> str:
        arm = arm if len(self._run.arms) > 1 else None
        return url(f"/runs/{self._run.id}/seeds/{seed}", arm=arm)


def _tests(name: str, each: Bin) -> list[str]:
    low, high = (repr(end).removesuffix(".0") for end in each[:2])
    if each.low == each.high:
        return [f"{name}={low}"]
    return [f"{name}>={low}", f"{name}{'<=' if each.is_closed else '<'}{high}"]
