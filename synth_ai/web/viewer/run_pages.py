"""The list of runs, and a run's overview."""

from collections import defaultdict

from starlette.responses import Response

from synth_ai.bench.kind import BenchFigures
from synth_ai.engine.commands import command_on
from synth_ai.engine.filters import as_text
from synth_ai.kinds import kind_of
from synth_ai.report.notes import command_to_go_on
from synth_ai.report.run_list import list_entry
from synth_ai.report.summary import summarise_with_shapes
from synth_ai.store.record import Run
from synth_ai.store.runs import list_runs
from synth_ai.store.scoring.results import scoring_results
from synth_ai.store.search import Selection
from synth_ai.store.slots import sample_of_tasks
from synth_ai.store.traces.sessions import has_sessions
from synth_ai.web.viewer.rollout_pages import listed
from synth_ai.web.viewer.visit import Paging, Visit

_FIRST_ROLLOUTS = 10
_TASKS_SAMPLED = 1000
_MOST_GROUPS_OFFERED = 100
_MOST_KEYS_OFFERED = 8


async def overview(visit: Visit) -> Response:
    run, given = await visit.run(), visit.measuring()
    summary, shapes = await summarise_with_shapes(visit.database, run, given)
    return visit.page(
        "run.html",
        run=run,
        summary=summary,
        shapes=shapes,
        command=command_to_go_on(visit.database, run, summary),
        links=visit.links(run, summary.score),
        caution=kind_of(run).caution,
        bench=await bench_of(visit, run),
        keys=await keys_to_group_by(visit, run),
        rollouts=await listed(visit, run, Selection(), 1, _FIRST_ROLLOUTS),
    )


async def bench_of(visit: Visit, run: Run) -> BenchFigures | None:
    found: BenchFigures | None = await kind_of(run).figures(visit.database, run)
    return found


async def keys_to_group_by(visit: Visit, run: Run) -> list[str]:
    """Those whose values are neither all alike nor all different, the fewest values first."""
    tasks = await visit.database.read(sample_of_tasks, run.id, _TASKS_SAMPLED)
    values: defaultdict[str, set[str]] = defaultdict(set)
    for task in tasks:
        for key, value in task.columns.items():
            if value is not None:
                values[key].add(as_text(value))
    most = min(len(tasks) // 2, _MOST_GROUPS_OFFERED)
    keys = [key for key in values if 1 < len(values[key]) <= most]
    return sorted(keys, key=lambda key: len(values[key]))[:_MOST_KEYS_OFFERED]


async def runs(visit: Visit) -> Response:
    database = visit.database
    if not (stored := await list_runs(database)):
        exists = database.path is None or database.path.exists()
        return visit.page(
            "empty.html",
            exists=exists,
            command=command_on(database, "eval"),
            has_traces=exists and await database.read(has_sessions),
            has_scoring=bool(database.version and await database.read(scoring_results)),
        )
    words = (visit.text("q") or "").casefold().split()
    found = [run for run in stored if all(_has_word(run, word) for word in words)]
    paging = Paging(visit.number("page") or 1, len(found))
    rows = [(run, await list_entry(database, run)) for run in found[paging.start : paging.end]]
    return visit.page("runs.html", rows=rows, paging=paging)


def _has_word(run: Run, word: str) -> bool:
    """An id counts only by its start, since any few letters are somewhere in some id."""
    arms = (value for arm in run.arms for value in (arm.name, arm.model))
    parts = (run.name, run.kind, run.app_id, run.dataset_name, run.status, *arms)
    return run.id.startswith(word) or word in " ".join(filter(None, parts)).casefold()
