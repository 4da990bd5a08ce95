"""The run's page and its transcripts in one file that needs no server and no network."""

import base64
import hashlib
from typing import TextIO

from markupsafe import Markup

from synth_ai.export.request import Export
from synth_ai.report.summary import summarise_with_shapes
from synth_ai.store.bulk import chunks
from synth_ai.store.calls import logs_at
from synth_ai.store.search import Selection, find_rollouts
from synth_ai.store.slots import REPLY_PAGE, attempts_at, slots_at
from synth_ai.web.links import Links
from synth_ai.web.pages import asset, templates
from synth_ai.web.rollout import RolloutView

DEFAULT_LIMIT = 1000


class _Anchors(Links):
    """A seed is a link only if the file holds all of its rollouts."""

    def __init__(self, first_left_out: int | None) -> None:
        self._first_left_out = first_left_out

    def seed(self, seed: int, arm: str | None = None) -> str | None:
        is_held = self._first_left_out is None or seed < self._first_left_out
        return f"#seed{seed}" if is_held else None

    def pair(self, place: int, seed: int) -> str | None:
        return self.seed(seed)


async def write(export: Export, file: TextIO) -> None:
    database, run = export.database, export.run
    summary, shapes = await summarise_with_shapes(database, run, export.given)
    limit = DEFAULT_LIMIT if export.limit is None else export.limit
    _, found = await database.read(find_rollouts, run.id, Selection(), 0, limit + 1)
    positions, left_out = found[:limit], await database.read(slots_at, run.id, found[limit:])
    style, script = asset("style.css"), asset("report.js")
    policy = (
        "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
        f"style-src {_digest(style)}; script-src {_digest(script)}"
    )
    parts = vars(templates().get_template("report.html").module)
    links = _Anchors(left_out[0].seed if left_out else None)
    file.write(parts["head"](run, policy, Markup(style)))
    file.write(parts["figures"](run, summary, shapes, export.bench, links, len(positions)))
    seed = None
    for page in chunks(positions, REPLY_PAGE):
        attempts = await database.read(attempts_at, run.id, page)
        logs = await database.read(logs_at, run.id, page)
        for slot in await database.read(slots_at, run.id, page):
            view = RolloutView(run, slot, attempts[slot.position], logs[slot.position])
            file.write(parts["rollout"](view, slot.seed != seed))
            seed = slot.seed
    file.write(parts["end"](Markup(script if positions else "")))


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
