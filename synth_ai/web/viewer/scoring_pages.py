"""The scoring service's runs."""

from starlette.responses import Response

from synth_ai.store.scoring.results import RunResult, scoring_results
from synth_ai.web.viewer.visit import Paging, Problem, Visit


async def runs(visit: Visit) -> Response:
    every, shows_all = await _results(visit), bool(visit.text("all"))
    results = [each for each in every if shows_all or each.state != "replaced"]
    return visit.page(
        "scoring_runs.html",
        results=results,
        paging=Paging(visit.number("page") or 1, len(results)),
        replaced=sum(each.state == "replaced" for each in every),
    )


async def attempts(visit: Visit) -> Response:
    run_id = visit.request.path_params["run"]
    for result in await _results(visit):
        if result.run_id == run_id:
            return visit.page("scoring_run.html", result=result)
    raise Problem(404, "No such run", f"The scoring service has no run `{run_id}` here.")


async def _results(visit: Visit) -> list[RunResult]:
    database = visit.database
    return await database.read(scoring_results, replaced=True) if database.version else []
