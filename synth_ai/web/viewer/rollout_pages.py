"""The list of a run's rollouts, and one of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from starlette.responses import RedirectResponse, Response

from synth_ai import jsontext
from synth_ai.engine.matchups import score_named
from synth_ai.errors import ConfigError
from synth_ai.report.search import Excerpt, Search
from synth_ai.report.transcript import NumberedCall
from synth_ai.store.calls import logs_at
from synth_ai.store.lookups import ScoreName
from synth_ai.store.record import Run
from synth_ai.store.search import Condition, Selection, find_rollouts, measure_of, place_of
from synth_ai.store.slots import StoredSlot, attempts_of, slots_at
from synth_ai.web.rollout import RolloutView
from synth_ai.web.viewer.selection import selection_of, whole_number
from synth_ai.web.viewer.urls import RunLinks
from synth_ai.web.viewer.visit import PAGE_SIZE, Paging, Problem, Visit

_MOST_POSITION = 2**31 - 2
_MOST_COLUMNS = 3


class Listed(NamedTuple):
    paging: Paging
    views: list[RolloutView]
    columns: Sequence[ScoreName] = ()  # The judges and metrics that it shows.
    selection: Selection = Selection()


async def rollouts(visit: Visit) -> Response:
    run, problem = await visit.run(), None
    try:
        found = await listed(visit, run, await selection_of(visit, run), visit.number("page") or 1)
    except ConfigError as error:
        # Beside the form, where it can be put right.
        found, problem = Listed(Paging(1, 0), []), str(error)
    return visit.page(
        "rollouts.html",
        run=run,
        rollouts=found,
        problem=problem,
        excerpts=await _excerpts(visit, run, [view.slot.position for view in found.views]),
    )


async def listed(
    visit: Visit, run: Run, selection: Selection, page: int, size: int = PAGE_SIZE
) -> Listed:
    read = visit.database.read
    selection = replace(selection, every_arm=tuple(run.models))
    total, positions = await read(find_rollouts, run.id, selection, (page - 1) * size, size)
    if (paging := Paging(page, total, size)).number < page:
        _, positions = await read(find_rollouts, run.id, selection, paging.start, size)
    slots = await read(slots_at, run.id, positions)
    views = [RolloutView(run, slot, []) for slot in slots]
    return Listed(paging, views, _columns(run, selection, visit.text("score")), selection)


async def _excerpts(visit: Visit, run: Run, positions: list[int]) -> dict[int, Excerpt]:
    search = visit.text("q")
    return await visit.database.read(Search(search).excerpts, run, positions) if search else {}


def _columns(run: Run, selection: Selection, score: str | None) -> list[ScoreName]:
    """What the list was sorted or filtered by, the chosen score, and then the run's judges."""
    asked = [selection.sort, *(condition.measure for condition in selection.conditions)]
    asked += [ScoreName(name) for name in run.judges if name == selection.erring_judge]
    own = measure_of(score_named(run, score or run.terms.score))
    measures = dict.fromkeys([*asked, own, *map(ScoreName, run.judges)])
    return [each for each in measures if isinstance(each, ScoreName)][:_MOST_COLUMNS]


async def rollout(visit: Visit) -> Response:
    """With `at`, it came from a list, and the links to its neighbours keep to that list."""
    run = await visit.run()
    slot, place = await _slot(visit, run), None
    if visit.number("at"):
        selection = await selection_of(visit, run)
        place = await visit.database.read(place_of, run.id, selection, slot.position)
    return visit.page(
        "rollout_page.html",
        run=run,
        view=await view_of(visit, run, slot),
        place=place,
        excerpt=(await _excerpts(visit, run, [slot.position])).get(slot.position),
        list_page=(place.number - 1) // PAGE_SIZE + 1
        if place and place.number > PAGE_SIZE
        else None,
    )


async def raw_reply(visit: Visit) -> Response:
    slot = await _slot(visit, await visit.run())
    if slot.reply is None:
        raise Problem(404, "No reply", "The last attempt of this rollout stored no reply.")
    return Response(slot.reply.encode(errors="backslashreplace"), media_type="application/json")


async def call(visit: Visit) -> Response:
    view, each = await _call(visit)
    total = len(view.transcript.calls)
    return visit.page("call.html", run=view.run, slot=view.slot, each=each, total=total)


async def raw_request(visit: Visit) -> Response:
    _, each = await _call(visit)
    return Response(jsontext.encode(each.call.request), media_type="application/json")


async def seed(visit: Visit) -> Response:
    """Leads to the seed's rollout, or to the list of them."""
    run, text, arm = await visit.run(), visit.request.path_params["seed"], visit.text("arm")
    total, positions = 0, list[int]()
    if (number := whole_number(text)) is not None:
        selection = Selection(arm=arm, conditions=(Condition("seed", "=", number),))
        total, positions = await visit.database.read(find_rollouts, run.id, selection, 0, 1)
    if not total:
        raise Problem(404, "No such seed", f"Run {run.id} has no seed {text}.")
    if total > 1:
        return RedirectResponse(RunLinks(run).rollouts(arm, where=f"seed={number}"), 303)
    return RedirectResponse(f"/runs/{run.id}/rollouts/{positions[0]}", 303)


async def view_of(visit: Visit, run: Run, slot: StoredSlot) -> RolloutView:
    attempts = await visit.database.read(attempts_of, run.id, slot.position)
    logs = await visit.database.read(logs_at, run.id, [slot.position])
    return RolloutView(run, slot, attempts, logs[slot.position])


async def _call(visit: Visit) -> tuple[RolloutView, NumberedCall]:
    run, text = await visit.run(), visit.request.path_params["call"]
    view = await view_of(visit, run, await _slot(visit, run))
    if (each := view.transcript.call(whole_number(text) or 0)) is None:
        raise Problem(404, "No such call", f"This rollout has no stored call {text}.")
    return view, each


async def _slot(visit: Visit, run: Run) -> StoredSlot:
    text = visit.request.path_params["position"]
    if (position := whole_number(text)) is not None and 0 <= position <= _MOST_POSITION:
        for slot in await visit.database.read(slots_at, run.id, [position]):
            return slot
    raise Problem(404, "No such rollout", f"Run {run.id} has no rollout {text}.")
