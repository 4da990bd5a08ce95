"""What an app adds to its FastAPI object applies in the engine's process, as it does served."""

import asyncio
import json

import pytest
from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import JSONResponse

from synth_ai.targets.asgi_request import AsgiRequest
from tests.sdk.test_routes import KEY, REQUEST, key, make_app  # noqa: F401

HEADERS = [(b"x-api-key", KEY.encode()), (b"content-type", b"application/json")]


def roll(app, body=REQUEST):
    request = AsgiRequest("POST", "/rollout", body=json.dumps(body).encode())
    reply = asyncio.run(request.send_to(app, HEADERS))
    return json.loads(reply) if isinstance(reply, str) else reply


async def says_its_seed(rollout, request):
    return {"seed": rollout.env.seed, "read": (await request.json())["env"]["seed"]}


async def its_own(request: Request):
    return {"seed": "its own"}


def test_a_handler_can_read_the_request():
    assert roll(make_app(rollout=says_its_seed)) == {"seed": 1, "read": 1}


def test_middleware_sees_the_request():
    app, seen = make_app(rollout=says_its_seed), []

    @app.middleware("http")
    async def watches(request, call_next):
        seen.append(request.url.path)
        return await call_next(request)

    assert (roll(app)["seed"], seen) == (1, ["/rollout"])


def test_an_app_around_it_can_change_the_request():
    inner = make_app(rollout=says_its_seed)

    async def outer(scope, _receive, send):
        async def receive():
            body = json.dumps({**REQUEST, "env": {"seed": 2}}).encode()
            return {"type": "http.request", "body": body}

        await inner(scope, receive, send)

    assert roll(outer) == {"seed": 2, "read": 2}


def test_a_router_of_the_config_comes_first():
    router = APIRouter()
    router.post("/rollout")(its_own)
    assert roll(make_app(routers=[router])) == {"seed": "its own"}


def test_a_route_can_be_replaced():
    app = make_app()
    app.router.routes[:] = [route for route in app.routes if route.path != "/rollout"]
    app.post("/rollout")(its_own)
    assert roll(app) == {"seed": "its own"}


@pytest.mark.parametrize(
    ("error", "kind"), [(KeyError(), "HTTP 418"), (HTTPException(409), "HTTP 409")]
)
def test_an_error_reaches_its_handler_and_the_rollout_runs_once(error, kind):
    played = []

    def fails(rollout, _request):
        played.append(rollout.env.seed)
        raise error

    app = make_app(rollout=fails)
    app.add_exception_handler(KeyError, lambda *_: JSONResponse({}, 418))
    assert (roll(app).kind, played) == (kind, [1])


def test_an_invalid_request_is_refused():
    assert roll(make_app(), {"env": 3}).kind == "HTTP 422"
