"""A comparison, and the two transcripts of one of its seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from starlette.responses import RedirectResponse, Response

from synth_ai.bench.kind import BenchFigures
from synth_ai.defaults import OFFICIAL
from synth_ai.engine.matchups import Matchup, Side, find_sides, score_named
from synth_ai.errors import StoreError
from synth_ai.report.criteria import Criteria
from synth_ai.report.model import Summary
from synth_ai.report.plain import brief
from synth_ai.report.summary import UnknownScore, matchups_named, sides_of, summarise_comparison
from synth_ai.stats.moments import mean
from synth_ai.store.figures import same_seeds
from synth_ai.store.record import Run
from synth_ai.store.search import Repeat, repeats_of
from synth_ai.store.slots import slots_at
from synth_ai.web.links import Links
from synth_ai.web.rollout import RolloutView
from synth_ai.web.viewer.rollout_pages import view_of
from synth_ai.web.viewer.run_pages import bench_of, keys_to_group_by
from synth_ai.web.viewer.selection import whole_number
from synth_ai.web.viewer.urls import url
from synth_ai.web.viewer.visit import Problem, Visit

_FLIPS_PREVIEWED = 15


@dataclass
class _Compared:
    matchups: list[Matchup]
    criteria: Criteria
    summary: Summary


class Half(NamedTuple):
    """One side of a seed."""

    repeats: list[Repeat]
    view: RolloutView

    @property
    def mean(self) -> float | None:
        return _mean(self.repeats)


async def comparison(visit: Visit) -> Response:
    if "run" not in visit.asked:
        return await _order_picked(visit)
    compared = await _compared(visit)
    sides, run = sides_of(compared.matchups), compared.matchups[0].arm.run
    previews = []
    for place, result in enumerate(compared.summary.comparisons):
        seeds = (result.flips.worse_seeds, result.flips.better_seeds)
        first = [seed for some in seeds for seed in some[:_FLIPS_PREVIEWED]]
        previews.append(await _halves(visit, compared, place, first))
    bench = await _bench_of_sides(visit, sides)
    return visit.page(
        "compare.html",
        run=run,
        summary=compared.summary,
        sides=sides,
        previews=previews,
        keys=await keys_to_group_by(visit, run),
        models=bench.models,
        warnings=bench.warnings,
        no_links=Links(),
        better="lower" if compared.criteria.lower_is_better else "higher",
        arm_choices=list(_arm_choices(visit, compared.matchups)),
    )


async def pair(visit: Visit) -> Response:
    compared, text = await _compared(visit), visit.request.path_params["seed"]
    seed, place = whole_number(text), visit.number("arm") or 0
    halves = None
    if seed is not None and place < len(compared.matchups):
        halves = (await _halves(visit, compared, place, [seed], visit.number("repeat"))).get(seed)
    if seed is None or halves is None:
        raise Problem(404, "No such seed", f"Seed {text} is not on both sides of this comparison.")
    result = compared.summary.comparisons[place]
    flipped = [*result.flips.worse_seeds, *result.flips.better_seeds]
    at = flipped.index(seed) if seed in flipped else None
    return visit.page(
        "pair.html",
        result=result,
        place=place,
        seed=seed,
        halves=[h._replace(view=await view_of(visit, h.view.run, h.view.slot)) for h in halves],
        flipped=flipped,
        at=at,
    )


def _arm_choices(
    visit: Visit, matchups: Sequence[Matchup]
) -> Iterator[tuple[str, list[tuple[str, str, bool]]]]:
    """For each side whose run has several arms: their names and addresses, and which is shown."""
    runs = [side.run for side in matchups[0][:2]]
    shown = [{each.baseline.arm for each in matchups}, {each.arm.arm for each in matchups}]
    references = [
        f"{run.id}:{min(arms)}" if len(arms) == 1 < len(run.arms) else run.id
        for run, arms in zip(runs, shown, strict=True)
    ]
    is_one_run = runs[0].id == runs[1].id
    for which, (name, run) in enumerate(zip(("Baseline", "Arm"), runs, strict=True)):
        options = {f"{run.id}:{arm}": brief(arm, run.models) for arm in run.models}
        if which or not is_one_run:
            options = {run.id: "all"} | options
        if which and is_one_run:
            del options[references[0]]
        if len(options) > (2 if run.id in options else 1):
            # Within one run, a new baseline meets all the others.
            other = run.id if is_one_run and not which else references[1 - which]
            both = (([other, each] if which else [each, other], each) for each in options)
            yield (
                name,
                [
                    (options[each], visit.here(run=two), each == references[which])
                    for two, each in both
                ],
            )


async def _bench_of_sides(visit: Visit, sides: Sequence[Side]) -> BenchFigures:
    """Empty unless every side is of a bench run."""
    models, warnings = [], []
    is_one_run = len({side.run.id for side in sides}) == 1
    for side in sides:
        if (bench := await bench_of(visit, side.run)) is None:
            return BenchFigures([], [])
        models += [each for each in bench.models if each.overall.arm == side.arm]
        prefix = "" if is_one_run else f"{side.run.name or side.run.id}: "
        warnings += [prefix + text for text in bench.warnings]
    return BenchFigures(models, list(dict.fromkeys(warnings)))


async def _order_picked(visit: Visit) -> Response:
    """Of two runs that were ticked, the older is the baseline."""
    picked = visit.asked.getlist("pick")
    if len(picked) != 2:
        raise Problem(400, "Pick two runs", "Tick two runs in the list, and then press Compare.")
    try:
        runs = [(await find_sides(visit.database, each))[0].run for each in picked]
    except StoreError as error:
        raise Problem(404, "No such run", str(error)) from None
    ids = [run.id for run in sorted(runs, key=lambda run: run.created_at)]
    return RedirectResponse(url("/compare", run=ids), 303)


async def _compared(visit: Visit) -> _Compared:
    database, given = visit.database, visit.measuring()
    references = visit.asked.getlist("run")
    if len(references) not in (1, 2):
        raise Problem(400, "Pick two runs", "A comparison is of two runs, or of one run's arms.")
    try:
        second = references[1] if references[1:] else None
        matchups = await matchups_named(database, references[0], second)
    except StoreError as error:
        raise Problem(404, "No such run", str(error)) from None
    earlier, run = matchups[0].baseline.run, matchups[0].arm.run
    named = zip(references, (earlier, run)[-len(references) :], strict=True)
    visit.asked.setlist("run", [await _by_id(visit, *each) for each in named])

    try:
        summary = await summarise_comparison(database, matchups, given)
    except UnknownScore as error:
        given = given | {"score": OFFICIAL, "corrected": False}
        summary = await summarise_comparison(database, matchups, given)
        advice = "This compares the official scores. `synth-ai rescore` can add a judge to a run."
        summary.notes.insert(0, f"{error} {advice}")
    return _Compared(matchups, Criteria.of(run, given), summary)


async def _by_id(visit: Visit, reference: str, run: Run) -> str:
    sides = await find_sides(visit.database, reference)
    return sides[0].reference if len(sides) < len(run.arms) else run.id


async def _halves(
    visit: Visit, compared: _Compared, place: int, seeds: Sequence[int], repeat: int | None = None
) -> dict[int, list[Half]]:
    """The baseline's half and the arm's, for each of the arm's seeds that has both."""
    read, (baseline, arm, _) = visit.database.read, compared.matchups[place]
    theirs = await read(same_seeds, baseline.run.id, arm.run.id, seeds)
    sides, score = (baseline, arm), compared.summary.score
    before, after = [
        await read(repeats_of, side.run.id, side.arm, list(own), score_named(side.run, score))
        for side, own in zip(sides, (theirs.values(), theirs), strict=True)
    ]
    pairs = {s: (before[theirs[s]], after[s]) for s in theirs if before[theirs[s]] and after[s]}
    shown = {seed: _telling(*both) if repeat is None else repeat for seed, both in pairs.items()}
    halves: dict[int, list[Half]] = {seed: [] for seed in pairs}
    for which, side in enumerate(sides):
        repeats = [both[which] for both in pairs.values()]
        positions = [
            r[min(n, len(r) - 1)].position for r, n in zip(repeats, shown.values(), strict=True)
        ]
        slots = await read(slots_at, side.run.id, positions)
        for seed, own, slot in zip(pairs, repeats, slots, strict=True):
            halves[seed].append(Half(own, RolloutView(side.run, slot, [])))
    return halves


def _telling(before: Sequence[Repeat], after: Sequence[Repeat]) -> int:
    """The repeat that moved furthest the way that the seed did, or else the first that differs."""
    both = [(one.value, other.value) for one, other in zip(before, after, strict=False)]
    direction = -1 if (_mean(after) or 0) < (_mean(before) or 0) else 1

    def telling(repeat: int) -> tuple[float, bool]:
        one, other = both[repeat]
        return 0 if one is None or other is None else direction * (other - one), one != other

    return max(range(len(both)), key=telling)


def _mean(repeats: Sequence[Repeat]) -> float | None:
    values = [each.value for each in repeats if each.value is not None]
    return mean(values) if values else None
