"""The address of each view."""

from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote, urlencode

from synth_ai.report.shapes import Bin
from synth_ai.store.record import Run
from synth_ai.store.search import Measure
from synth_ai.web.links import Links, measure_name


def url(path: str, /, **parameters: Any) -> str:
    """A list repeats its parameter, and None leaves it out."""
    given = {key: value for key, value in parameters.items() if value is not None}
    query = urlencode(given, doseq=True, errors="replace")
    return f"{quote(path)}?{query}" if query else quote(path)


class RunLinks(Links):
    """They keep the `score` that was chosen. `here` gives the page with other parameters."""

    def __init__(
        self, run: Run, score: str | None = None, here: Callable[..., str] | None = None
    ) -> None:
        self._run, self._score, self._here = run, score, here

    def groups(self, order: str) -> str | None:
        return f"{self._here(order=order)}#groups" if self._here else None

    def rollouts(
        self, arm: str | None, within: Sequence[tuple[Measure, Bin]] = (), **filters: str
    ) -> str:
        where = [test for measure, each in within for test in _tests(measure_name(measure), each)]
        arm = arm if len(self._run.arms) > 1 else None
        asked = {"arm": arm, "score": self._score, "where": where, **filters}
        return url(f"/runs/{self._run.id}/rollouts", **asked)

    def seed(self, seed: int, arm: str | None = None) -> str:
        arm = arm if len(self._run.arms) > 1 else None
        return url(f"/runs/{self._run.id}/seeds/{seed}", arm=arm)


def _tests(name: str, each: Bin) -> list[str]:
    low, high = (repr(end).removesuffix(".0") for end in each[:2])
    if each.low == each.high:
        return [f"{name}={low}"]
    return [f"{name}>={low}", f"{name}{'<=' if each.is_closed else '<'}{high}"]
