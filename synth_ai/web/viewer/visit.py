"""One request for a page: its parameters, the store, and how it is answered."""

import math
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar

from jinja2 import Environment
from starlette.datastructures import MultiDict
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from synth_ai.errors import StoreError, SynthError
from synth_ai.report.cache import stamp_of
from synth_ai.store import migrations
from synth_ai.store.database import Database
from synth_ai.store.record import Run
from synth_ai.store.runs import find_run
from synth_ai.web.pages import templates
from synth_ai.web.viewer.urls import RunLinks, url

T = TypeVar("T")

PAGE_SIZE = 50

_HERE = "synth_ai.web.viewer"
_SELECTIONS_HELD = 16


class Selections:
    """The last few sets of seeds or rollouts that were slow to find, for their further pages."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, Any] = OrderedDict()

    async def get(self, runs: Sequence[Run], what: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        if any(run.status == "running" for run in runs):
            return await make()
        key = stamp_of(runs, what)
        value: T = self._kept.pop(key) if key in self._kept else await make()
        self._kept[key] = value
        if len(self._kept) > _SELECTIONS_HELD:
            self._kept.popitem(last=False)
        return value


@dataclass
class Paging:
    number: int  # From 1. One beyond the end becomes the last.
    total: int
    size: int = PAGE_SIZE

    def __post_init__(self) -> None:
        self.number = min(self.number, self.last)

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.start + self.size, self.total)

    @property
    def last(self) -> int:
        return max(math.ceil(self.total / self.size), 1)


class Dropped(NamedTuple):
    name: str
    value: str
    why: str


class Problem(SynthError):
    """Shown as a page, in place of the one that was asked for."""

    def __init__(self, status: int, title: str, message: str) -> None:
        super().__init__(message)
        self.status, self.title = status, title


@dataclass
class Visit:
    request: Request
    database: Database
    selections: Selections
    may_label: bool = False

    def __post_init__(self) -> None:
        # The address as the page's own links give it: `latest` becomes the run that it is now.
        self.path = self.request.url.path
        self.asked = MultiDict(self.request.query_params.multi_items())
        self.dropped: list[Dropped] = []

    def drop(self, name: str, value: str, why: str) -> None:
        """The page goes on without this parameter, and says so."""
        self.asked.setlist(name, [each for each in self.asked.getlist(name) if each != value])
        self.dropped.append(Dropped(name, value, why))

    def text(self, name: str) -> str | None:
        return str(self.asked.get(name, "")).strip() or None

    def number(self, name: str) -> int | None:
        text = self.text(name)
        if text is not None and not (text.isascii() and text.isdecimal() and len(text) <= 9):
            raise Problem(400, "This address cannot be read", f"`{name}` must be a whole number.")
        return None if text is None else int(text)

    def measuring(self) -> dict[str, Any]:
        """The flags of `show` that an address can hold. An empty `group_by` means no groups."""
        asked = self.asked
        given: dict[str, Any] = {"score": asked["score"]} if asked.get("score") else {}
        if "group_by" in asked:
            given["group_by"] = asked["group_by"] or None
        if asked.get("corrected"):
            given["corrected"] = True
        if asked.get("better") in ("higher", "lower"):
            given["lower_is_better"] = asked["better"] == "lower"
        return given

    def here(self, path: str | None = None, **changes: Any) -> str:
        """This address with some parameters replaced, or removed by None."""
        kept = {key: self.asked.getlist(key) for key in self.asked}
        return url(path or self.path, **kept | changes)

    def links(self, run: Run, score: str) -> RunLinks:
        return RunLinks(run, None if score == run.terms.score else score, self.here)

    async def run(self) -> Run:
        reference = self.request.path_params["run"]
        try:
            run = await find_run(self.database, reference)
        except StoreError as error:
            raise Problem(404, "No such run", str(error)) from None
        rest = self.request.scope["path"].removeprefix(f"/runs/{reference}")
        self.path = f"/runs/{run.id}{rest}"
        return run

    def page(self, template: str, **values: Any) -> Response:
        return render(template, 200, visit=self, **values)


@cache
def _templates() -> Environment:
    environment = templates(_HERE)
    environment.globals["url"] = url
    return environment


def compile_templates() -> None:
    """While the browser starts, so that the first page does not wait for it."""
    environment = _templates()
    for name in environment.list_templates():
        environment.get_template(name)


def render(template: str, status: int, /, **values: Any) -> Response:
    html = _templates().get_template(template).render(**values)
    return HTMLResponse(html.encode(errors="replace"), status)


@asynccontextmanager
async def unchanged_store(location: str) -> AsyncIterator[Database]:
    """Opened without being created or migrated. One that is not there yet has version 0."""
    database = Database(location)
    try:
        if database.path is None or database.path.exists():
            database.version = await database.read(migrations.stored_version)
        if database.version > migrations.current_version():
            raise StoreError(
                f"{database.name} was written by a newer synth-ai. Upgrade to open it."
            )
        if 0 < database.version < migrations.current_version():
            raise StoreError(
                f"{database.name} was written by an earlier synth-ai, and the viewer changes "
                "nothing. Run `synth-ai runs` on it once, which brings it up to date."
            )
        yield database
    finally:
        await database.close()
