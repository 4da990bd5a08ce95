"""Labelling the drawn rollouts, blind to arm and judge. It is all that the viewer ever writes."""

import hmac
import secrets
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from starlette.responses import RedirectResponse, Response

from synth_ai.defaults import OFFICIAL
from synth_ai.engine.commands import command_on
from synth_ai.engine.matchups import score_range
from synth_ai.report.blind import LABEL_FORMS, label_in, reading_of
from synth_ai.report.labelled import are_graded
from synth_ai.stats.draws import in_queue_order
from synth_ai.store.labels import Given, add_labels, current_labels, draws_of
from synth_ai.store.record import Run
from synth_ai.store.slots import slots_at
from synth_ai.web.viewer.urls import url
from synth_ai.web.viewer.visit import Problem, Visit

MOST_BYTES = 1024


@dataclass(frozen=True)
class Labeller:
    by: str
    # Only our own pages can know it, so no other site can send their form.
    secret: str = field(default_factory=lambda: secrets.token_urlsafe(24), repr=False)

    async def page(self, visit: Visit) -> Response:
        run = await visit.run()
        queue, labels = await _queue(visit, run), await visit.database.read(current_labels, run.id)
        left = [at for at, position in enumerate(queue, 1) if position not in labels]
        at = visit.number("at") or next(iter(left), None)
        if at is not None and at > len(queue):
            raise Problem(404, "No such rollout", f"Only {len(queue):,} were drawn.")
        slots = await visit.database.read(slots_at, run.id, [queue[at - 1]] if at else [])
        scale = score_range(run, next(iter(run.current_judges), OFFICIAL))
        return visit.page(
            "label.html",
            run=run,
            at=at,
            total=len(queue),
            left=len(left),
            position=slots[0].position if slots else None,
            reading=reading_of(slots[0]) if slots else None,
            label=labels.get(slots[0].position) if slots else None,
            labeller=self,
            scale=scale,
            is_graded=are_graded(labels, (0, 1)),
            command=command_on(
                visit.database, "labels", "sample", run.id, "--output", "sample.csv"
            ),
        )

    async def save(self, visit: Visit) -> Response:
        form = await self._own_form(visit)
        run = await visit.run()
        queue = await _queue(visit, run)
        # By its position, since a new draw may have changed the order meanwhile.
        position = next((each for each in queue if str(each) == form.get("position")), None)
        if position is None:
            raise Problem(400, "Not saved", "That rollout was not drawn to be labelled.")
        if (value := label_in(form.get("verdict") or form.get("label", ""))) is None:
            raise Problem(400, "Not saved", f"A label is {LABEL_FORMS}. Go back, and try again.")
        await visit.database.write(add_labels, run.id, {position: Given(value, self.by)})
        labels, place = await visit.database.read(current_labels, run.id), queue.index(position)
        later = (at for at, each in enumerate(queue, 1) if at > place and each not in labels)
        return RedirectResponse(url(f"/runs/{run.id}/label", at=next(later, None)), 303)

    async def _own_form(self, visit: Visit) -> dict[str, str]:
        headers = visit.request.headers
        size = headers.get("content-length", "")
        is_ours = headers.get("sec-fetch-site", "same-origin") == "same-origin"
        if is_ours and size.isdecimal() and int(size) <= MOST_BYTES:
            form = dict(parse_qsl((await visit.request.body()).decode(errors="replace")))
            if hmac.compare_digest(form.get("secret", "").encode(), self.secret.encode()):
                return form
        raise Problem(
            403,
            "Not saved",
            "Labels come only from this viewer's own page. Go back, and reload it.",
        )


async def _queue(visit: Visit, run: Run) -> list[int]:
    """Draw by draw, so that each is whole as soon as it can be."""
    draws = await visit.database.read(draws_of, run.id)
    return sorted(in_queue_order(run.id, draws), key=draws.__getitem__)
