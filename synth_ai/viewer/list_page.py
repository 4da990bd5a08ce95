"""The list of runs."""

from functools import partial

from starlette.responses import Response

from synth_ai.report.advice import command_on
from synth_ai.report.listing import list_entry
from synth_ai.store.runs import Run, list_runs
from synth_ai.store.scoring_results import scoring_results
from synth_ai.store.sessions import has_sessions
from synth_ai.viewer.paging import Paging
from synth_ai.viewer.visit import Visit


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
    found = [run for run in stored if all(word in _searched(run) for word in words)]
    paging = Paging(visit.number("page") or 1, len(found))
    rows = [
        (run, await visit.entries.get([run], None, partial(list_entry, database, run)))
        for run in found[paging.start : paging.end]
    ]
    return visit.page("runs.html", rows=rows, paging=paging)


def _searched(run: Run) -> str:
    arms = (value for arm in run.arms for value in (arm["name"], arm["model"]))
    parts = (run.id, run.name, run.kind, run.app_id, run.status, *arms)
    return " ".join(filter(None, parts)).casefold()
