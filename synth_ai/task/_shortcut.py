"""The engine's way past FastAPI's layers, which take a tenth of a trivial rollout's time."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from fastapi import Request, Response
from pydantic import ValidationError
from starlette.routing import Match
from starlette.types import ASGIApp, Receive, Scope, Send

from synth_ai.task._secrets import BODY
from synth_ai.task.contracts import RolloutRequest

# Where the engine in this process puts the app that it calls, and the body that it sends.
SENT = "synth_ai.sent"
# Where a scope holds what its rollout raised, for the route to raise again among the handlers.
RAISED = "synth_ai.raised"

Endpoint = Callable[[RolloutRequest, Request], Awaitable[Response]]


class Shortcut:
    """For an app with no middleware of its own. Failures take the long way."""

    def __init__(self, layers: ASGIApp, endpoint: Endpoint, most_bytes: int) -> None:
        self._layers, self._endpoint, self._most_bytes = layers, endpoint, most_bytes
        self._is_routed_here: bool | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        parsed, app = None, self._layers
        called, body = scope.get(SENT, (None, b""))
        # An app around this one may have changed the request.
        if called is scope["app"] and 0 < len(body) <= self._most_bytes and self._owns(scope):
            with suppress(ValidationError):
                parsed = RolloutRequest.model_validate_json(body)
        if parsed is not None:
            request = Request(scope, receive)
            # As `request.body()` leaves it, at a fifth of the cost.
            scope[BODY] = request._body = (await receive())["body"]
            try:
                app = await self._endpoint(parsed, request)
            except Exception as error:
                scope[RAISED] = error
        await app(scope, receive, send)

    def _owns(self, scope: Scope) -> bool:
        """False when the app has put a route of its own in the place of ours."""
        if self._is_routed_here is None:
            matching = (r for r in scope["app"].routes if r.matches(dict(scope))[0] is Match.FULL)
            self._is_routed_here = getattr(next(matching, None), "endpoint", None) is self._endpoint
        return self._is_routed_here
