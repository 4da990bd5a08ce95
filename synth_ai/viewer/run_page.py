"""A run's overview."""

from collections import defaultdict
from functools import partial

from starlette.responses import Response

from synth_ai.engine.filters import as_text
from synth_ai.report.advice import command_to_go_on
from synth_ai.report.summary import summarise_with_shapes
from synth_ai.store.browsing import Selection
from synth_ai.store.runs import Run
from synth_ai.store.slots import tasks_after
from synth_ai.viewer.bench import BenchFigures, bench_figures
from synth_ai.viewer.rollout_pages import listed
from synth_ai.viewer.urls import RunLinks
from synth_ai.viewer.visit import Visit

_FIRST_ROLLOUTS = 10
_TASKS_SAMPLED = 500
_MOST_GROUPS_OFFERED = 100
_MOST_KEYS_OFFERED = 8


async def overview(visit: Visit) -> Response:
    run, given = await visit.run(), visit.measuring()
    measure = partial(summarise_with_shapes, visit.database, run, given)
    if run.settings.get("baseline"):  # It depends on that run too, so it is not held on to.
        summary, shapes = await measure()
    else:
        summary, shapes = await visit.figures.get([run], ("summary", *given.items()), measure)
    return visit.page(
        "run.html",
        run=run,
        summary=summary,
        shapes=shapes,
        command=command_to_go_on(visit.database, run, summary),
        links=RunLinks(run),
        bench=await bench_of(visit, run),
        keys=await keys_to_group_by(visit, run),
        rollouts=await listed(visit, run, Selection(), 1, _FIRST_ROLLOUTS),
    )


async def bench_of(visit: Visit, run: Run) -> BenchFigures | None:
    if run.kind != "bench":
        return None
    return await visit.figures.get([run], "bench", partial(bench_figures, visit.database, run))


async def keys_to_group_by(visit: Visit, run: Run) -> list[str]:
    """Those whose values are neither all alike nor all different, the fewest values first."""
    tasks = await visit.database.read(tasks_after, run.id, None, _TASKS_SAMPLED)
    values: defaultdict[str, set[str]] = defaultdict(set)
    for task in tasks:
        for key, value in task.columns.items():
            if value is not None:
                values[key].add(as_text(value))
    most = min(len(tasks) // 2, _MOST_GROUPS_OFFERED)
    keys = [key for key in values if 1 < len(values[key]) <= most]
    return sorted(keys, key=lambda key: len(values[key]))[:_MOST_KEYS_OFFERED]
