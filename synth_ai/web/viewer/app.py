"""The viewer's routes."""

from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from synth_ai.errors import StoreError, SynthError
from synth_ai.redaction import Redactor
from synth_ai.web.pages import asset
from synth_ai.web.viewer import (
    comparison_pages,
    rollout_pages,
    run_pages,
    scoring_pages,
    suite_pages,
)
from synth_ai.web.viewer.access import Access
from synth_ai.web.viewer.label_pages import Labeller
from synth_ai.web.viewer.visit import Problem, Selections, Visit, render, unchanged_store

Page = Callable[[Visit], Awaitable[Response]]

_PAGES: dict[str, Page] = {
    "/": run_pages.runs,
    "/runs/{run}": run_pages.overview,
    "/runs/{run}/rollouts": rollout_pages.rollouts,
    "/runs/{run}/rollouts/{position}": rollout_pages.rollout,
    "/runs/{run}/rollouts/{position}/reply": rollout_pages.raw_reply,
    "/runs/{run}/rollouts/{position}/calls/{call}": rollout_pages.call,
    "/runs/{run}/rollouts/{position}/calls/{call}/request": rollout_pages.raw_request,
    "/runs/{run}/seeds/{seed}": rollout_pages.seed,
    "/compare": comparison_pages.comparison,
    "/compare/seeds/{seed}": comparison_pages.pair,
    "/suites": suite_pages.suites,
    "/suites/{suite}": suite_pages.suite,
    "/trend": suite_pages.trend,
    "/scoring": scoring_pages.runs,
    "/scoring/{run}": scoring_pages.attempts,
}


def create_app(location: str, access: Access, labels_by: str | None = None) -> Starlette:
    """Only with `labels_by` is there a route that writes."""
    memory, selections = dict[str, str](), Selections()

    def route(path: str, page: Page, method: str = "GET") -> Route:
        async def answer(request: Request) -> Response:
            # Opened anew each time, since the store may appear, or be replaced, meanwhile.
            async with unchanged_store(location) as database:
                database.memory = memory
                return await page(Visit(request, database, selections, bool(labels_by)))

        return Route(path, answer, methods=[method])

    labelling = []
    if labels_by:
        labeller, path = Labeller(labels_by), "/runs/{run}/label"
        labelling = [route(path, labeller.page), route(path, labeller.save, "POST")]
    here = "synth_ai.web.viewer"
    styles = asset("viewer.css", here) + asset("suites.css", here)
    return Starlette(
        routes=[
            *(route(path, page) for path, page in _PAGES.items()),
            *labelling,
            _file("/style.css", "text/css", asset("style.css") + styles),
            _file("/viewer.js", "text/javascript", asset("viewer.js", here)),
            _file("/icon.svg", "image/svg+xml", asset("icon.svg", here)),
        ],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=access.guard)],
        exception_handlers={SynthError: _explain, 404: _explain},
    )


def _file(path: str, media_type: str, content: str) -> Route:
    async def answer(_: Request) -> Response:
        return Response(content, media_type=media_type)

    return Route(path, answer)


async def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, Problem):
        problem = error
    elif isinstance(error, StoreError):
        problem = Problem(503, "The database cannot be read", str(error))
    elif isinstance(error, SynthError):
        problem = Problem(400, "This cannot be shown", str(error))
    else:
        problem = Problem(404, "No such page", "The viewer has nothing at this address.")
    message = Redactor.from_environment().text(str(problem))
    return render("problem.html", problem.status, title=problem.title, message=message)
