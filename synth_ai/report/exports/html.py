"""The run's page and its transcripts in one file that needs no server and no network."""

import base64
import hashlib
from typing import TextIO

from markupsafe import Markup

from synth_ai.report.exports.request import Export
from synth_ai.report.html.links import Links
from synth_ai.report.html.rendering import asset, templates
from synth_ai.report.html.rollout import RolloutView
from synth_ai.report.summary import summarise_with_shapes
from synth_ai.store.bulk import chunks
from synth_ai.store.slots import REPLY_PAGE, attempts_at, positions_by_seed, slots_at

DEFAULT_LIMIT = 1000


class _Anchors(Links):
    def __init__(self, last_seed: int | None) -> None:
        self._last_seed = last_seed

    def seed(self, seed: int, arm: str | None = None) -> str | None:
        return f"#seed{seed}" if self._last_seed is not None and seed <= self._last_seed else None

    def pair(self, place: int, seed: int) -> str | None:
        return self.seed(seed)


async def write(export: Export, file: TextIO) -> None:
    database, run = export.database, export.run
    summary, shapes = await summarise_with_shapes(database, run, export.given)
    limit = DEFAULT_LIMIT if export.limit is None else export.limit
    positions = await database.read(positions_by_seed, run.id, limit)
    last = await database.read(slots_at, run.id, positions[-1:])
    style, script = asset("style.css"), asset("report.js")
    policy = (
        "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
        f"style-src {_digest(style)}; script-src {_digest(script)}"
    )
    parts = vars(templates().get_template("report.html").module)
    links = _Anchors(last[0].seed if last else None)
    file.write(parts["head"](run, policy, Markup(style)))
    file.write(parts["figures"](run, summary, shapes, export.bench, links, len(positions)))
    seed = None
    for page in chunks(positions, REPLY_PAGE):
        attempts = await database.read(attempts_at, run.id, page)
        for slot in await database.read(slots_at, run.id, page):
            view = RolloutView(run, slot, attempts[slot.position])
            file.write(parts["rollout"](view, slot.seed != seed))
            seed = slot.seed
    file.write(parts["end"](Markup(script)))


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
