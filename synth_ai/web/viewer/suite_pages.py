"""The stored suites, a suite's table, and a trend."""

from starlette.responses import Response

from synth_ai.errors import StoreError
from synth_ai.store.suites import find_suite, list_suites
from synth_ai.suites.summary import summarise_suite
from synth_ai.suites.text import findings, marks_of
from synth_ai.suites.trend import trend_of
from synth_ai.web.viewer.visit import Paging, Problem, Visit

_POINTS, _MOST_POINTS = 30, 365


async def suites(visit: Visit) -> Response:
    stored = await list_suites(visit.database)
    paging = Paging(visit.number("page") or 1, len(stored))
    return visit.page("suites.html", suites=stored[paging.start : paging.end], paging=paging)


async def suite(visit: Visit) -> Response:
    try:
        found = await find_suite(visit.database, visit.request.path_params["suite"])
    except StoreError as error:
        raise Problem(404, "No such suite", str(error)) from None
    summary = await summarise_suite(visit.database, found)
    return visit.page("suite.html", suite=found, summary=summary, findings=findings(summary))


async def trend(visit: Visit) -> Response:
    limit = min(visit.number("limit") or _POINTS, _MOST_POINTS)
    try:
        found = await trend_of(visit.database, visit.text("name") or "", limit)
    except StoreError as error:
        raise Problem(404, "No such name", str(error)) from None
    return visit.page("trend.html", trend=found, marks_of=marks_of)
