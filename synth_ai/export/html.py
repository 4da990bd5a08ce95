"""The run's page and its transcripts in one file that needs no server and no network."""

import base64
import hashlib
from collections.abc import Container, Sequence
from typing import TextIO

from markupsafe import Markup
from sqlalchemy import Connection

from synth_ai.export.html_rollouts import Entry, choose
from synth_ai.export.request import Export
from synth_ai.report.cache import read_figures
from synth_ai.report.source import Source
from synth_ai.report.summary import standing_matchups, summarise_with_shapes
from synth_ai.store.bulk import chunks
from synth_ai.store.calls import logs_at
from synth_ai.store.slots import REPLY_PAGE, attempts_at, slots_at
from synth_ai.web.links import Links
from synth_ai.web.pages import asset, templates
from synth_ai.web.rollout import RolloutView

DEFAULT_LIMIT = 1000


class _Anchors(Links):
    """A seed is a link only if the file holds it."""

    def __init__(self, held: Container[int]) -> None:
        self._held = held

    def seed(self, seed: int, arm: str | None = None) -> str | None:
        return f"#seed{seed}" if seed in self._held else None

    def pair(self, place: int, seed: int) -> str | None:
        return self.seed(seed)


async def write(export: Export, file: TextIO) -> None:
    database, run = export.database, export.run
    summary, shapes = await summarise_with_shapes(database, run, export.given)
    limit = DEFAULT_LIMIT if export.limit is None else export.limit
    matchups, _ = await standing_matchups(database, run)
    compared = matchups if summary.comparisons else []
    chosen = await read_figures(
        database, lambda keeper: choose(Source(keeper, export.criteria), run, compared, limit)
    )
    style, script = asset("style.css"), asset("report.js")
    policy = (
        "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
        f"style-src {_digest(style)}; script-src {_digest(script)}"
    )
    parts = vars(templates().get_template("report.html").module)
    own = sum(entry.run is run for entry in chosen)
    links = _Anchors({entry.seed for entry in chosen})
    file.write(parts["head"](run, policy, Markup(style)))
    file.write(parts["figures"](run, summary, shapes, export.bench, links, own))
    previous = None
    for page in chunks(chosen, REPLY_PAGE):
        views = await database.read(_views, page)
        for entry, view in zip(page, views, strict=True):
            file.write(parts["rollout"](view, entry.seed, entry.seed != previous, run))
            previous = entry.seed
    file.write(parts["end"](Markup(script if chosen else "")))


def _views(connection: Connection, entries: Sequence[Entry]) -> list[RolloutView]:
    views = {}
    for run in {entry.run.id: entry.run for entry in entries}.values():
        positions = [entry.position for entry in entries if entry.run is run]
        attempts = attempts_at(connection, run.id, positions)
        logs = logs_at(connection, run.id, positions)
        for slot in slots_at(connection, run.id, positions):
            at = slot.position
            views[run.id, at] = RolloutView(run, slot, attempts[at], logs[at])
    return [views[entry.run.id, entry.position] for entry in entries]


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
