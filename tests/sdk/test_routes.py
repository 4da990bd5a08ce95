"""The app that `create_task_app` builds, called through ASGI."""

import asyncio
import json
import signal
import sqlite3
import subprocess
import sys
import threading

import httpx
import pytest
from fastapi import APIRouter, HTTPException
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import PlainTextResponse

from synth_ai.task import (
    ProxyConfig,
    RolloutRequest,
    TaskAppClient,
    TaskAppConfig,
    TaskInfo,
    create_task_app,
    http_exception,
)
from tests.support import free_port, strict_json

KEY = "Zq81-xTb4Lw92-mNc7Yh30pRs"
REQUEST = {"run_id": "r", "env": {"seed": 1}, "policy": {}, "ops": [], "mode": "eval"}
METRICS = {"episode_returns": [1], "mean_return": 1, "num_steps": 1}
REPLY = {"run_id": "r", "trajectories": [], "metrics": METRICS}
INFO = {
    "task": {"id": "t", "name": "T"},
    "environment": "e",
    **{part: {} for part in ("dataset", "rubric", "inference", "limits")},
}


@pytest.fixture(autouse=True)
def key(isolated, monkeypatch):
    monkeypatch.setenv("ENVIRONMENT_API_KEY", KEY)


def make_app(app_id="app", **fields):
    defaults = {
        "describe_taskset": dict,
        "provide_task_instances": lambda seeds: ({**INFO, "seed": seed} for seed in seeds),
        "rollout": lambda request, _: REPLY,
    }
    return create_task_app(TaskAppConfig(app_id, "App", "", TaskInfo(**INFO), **defaults | fields))


def client_of(app, **options):
    transport = httpx.ASGITransport(app, **options)
    return httpx.AsyncClient(transport=transport, base_url="http://app", headers={"X-API-Key": KEY})


def send(app, method, path, **options):
    return asyncio.run(client_of(app).request(method, path, **options))


def roll(rollout, body=REQUEST):
    return send(make_app(rollout=rollout), "POST", "/rollout", json=body)


def test_a_valid_mapping_is_normalised_and_an_invalid_one_sent_as_it_is():
    trajectory = {"env_id": "e", "policy_id": "p", "steps": [], "length": 0}
    valid = roll(lambda *_: {**REPLY, "trajectories": [trajectory], "unknown": 1}).json()
    assert valid["aborted"] is False and "unknown" not in valid
    assert valid["trajectories"][0]["inference_url"] is None
    assert strict_json(roll(lambda *_: {"score": float("inf")}).text) == {"score": None}


def test_errors_of_the_handler_reach_the_caller_of_the_asgi_app():
    with pytest.raises(ZeroDivisionError):
        roll(lambda *_: 1 / 0)
    with pytest.raises(TypeError, match="rollout returned float"):
        roll(lambda *_: 1.0)


def test_repeat_and_odd_text_reach_the_handler_and_come_back():
    app = make_app(rollout=lambda request, _: {"got": [request.repeat, request.env.config]})
    body = json.dumps({**REQUEST, "repeat": 2, "env": {"config": {"text": "\ud800\0é"}}})
    reply = send(
        app, "POST", "/rollout", content=body, headers={"content-type": "application/json"}
    )
    assert reply.json() == {"got": [2, {"text": "\ud800\0é"}]}


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"run_id": NaN}', b"\xff\x00", b"[" * 5000])
def test_a_bad_body_is_the_callers_error(body):
    headers = {"content-type": "application/json"}
    reply = send(make_app(), "POST", "/rollout", content=body, headers=headers)
    assert reply.status_code in (400, 422) and strict_json(reply.text)["detail"]


def test_every_route_but_the_root_needs_the_key():
    app = make_app(proxy=ProxyConfig(True, True, None, "http://127.0.0.1:1", "http://127.0.0.1:1"))
    statuses = {
        path: send(app, method, path, json={}, headers={"X-API-Key": KEY[:-1]}).status_code
        for path, methods in app.openapi()["paths"].items()
        for method in methods
    }
    assert statuses.pop("/") == 200
    assert len(statuses) == 8 and set(statuses.values()) == {400}


def test_keys_are_read_on_every_request(monkeypatch):
    app = make_app()
    monkeypatch.setenv("ENVIRONMENT_API_KEY", "")
    assert send(app, "GET", "/health").status_code == 503
    assert send(make_app(require_api_key=False), "POST", "/rollout", json=REQUEST).is_success
    monkeypatch.setenv("DEV_ENVIRONMENT_API_KEY", "clé")
    assert send(app, "GET", "/health").status_code == 400
    assert send(
        app, "GET", "/health", headers={"Authorization": "bearer a, clé".encode()}
    ).is_success


def test_no_part_of_a_key_is_in_an_error_reply():
    def rollout(request, _):
        echoed = f"{KEY} {KEY[:8]} {KEY[9:19]} {request.policy.config['api_key']}"
        raise HTTPException(401, {"seen": echoed}, headers={"x-seen": KEY})

    reply = roll(rollout, {**REQUEST, "policy": {"config": {"api_key": "from-the-request"}}})
    assert reply.json() == {"detail": {"seen": " ".join(["[redacted]"] * 4)}}
    assert reply.headers["x-seen"] == "[redacted]"
    assert int(reply.headers["content-length"]) == len(reply.content)


def test_the_apps_own_error_handlers_and_compression_leak_nothing():
    def refuse():
        raise http_exception(403, "no", KEY)

    app = make_app(rollout=lambda *_: 1 / 0, describe_taskset=refuse)
    app.add_exception_handler(Exception, lambda *_: PlainTextResponse(f"key {KEY}", 500))
    app.add_middleware(GZipMiddleware, minimum_size=1)
    client = client_of(app, raise_app_exceptions=False)
    assert asyncio.run(client.post("/rollout", json=REQUEST)).text == "key [redacted]"
    assert send(app, "GET", "/task_info").json()["detail"]["error"]["message"] == "[redacted]"


def test_cors_is_closed_unless_origins_are_listed():
    def allowed(app, origin):
        reply = send(app, "GET", "/", headers={"Origin": origin})
        return reply.headers.get("access-control-allow-origin")

    listed = make_app(cors_origins=["http://a.test"])
    assert allowed(make_app(), "http://a.test") is None
    assert allowed(listed, "http://a.test") == "http://a.test"
    assert allowed(listed, "http://b.test") is None


def test_split_is_passed_only_to_callbacks_that_name_it():
    async def instances(seeds, split="default"):
        for seed in seeds:
            yield {**INFO, "task_metadata": {"seed": seed, "split": split}}

    app = make_app(describe_taskset=lambda **any_: any_, provide_task_instances=instances)
    assert send(app, "GET", "/task_info?split=test").json() == {"taskset": {}}
    assert send(app, "GET", "/task_info?seed=1").json()["task_metadata"]["split"] == "default"
    both = send(app, "GET", "/task_info?seeds=2&seed=-1&split=test").json()
    assert [tuple(info["task_metadata"].values()) for info in both] == [(-1, "test"), (2, "test")]


def test_256_sync_callbacks_run_at_once():
    together = threading.Barrier(256, timeout=60)
    client = client_of(make_app(rollout=lambda *_: {"place": together.wait()}))

    async def crowd():
        return await asyncio.gather(*(client.post("/rollout", json=REQUEST) for _ in range(256)))

    assert {reply.json()["place"] for reply in asyncio.run(crowd())} == set(range(256))


@pytest.mark.parametrize("need", ["signal", "loop", "sqlite"])
def test_a_sync_callback_that_needs_the_loops_thread_moves_there(need):
    database, threads = sqlite3.connect(":memory:"), []
    uses = {
        "signal": lambda: signal.signal(signal.SIGUSR2, signal.getsignal(signal.SIGUSR2)),
        "loop": asyncio.get_running_loop,
        "sqlite": lambda: database.execute("SELECT 1"),
    }

    def rollout(*_):
        threads.append(threading.current_thread() is threading.main_thread())
        uses[need]()
        return REPLY

    app = make_app(rollout=rollout)
    assert all(send(app, "POST", "/rollout", json=REQUEST).is_success for _ in range(2))
    assert threads == [False, True, True]


def test_routers_shadow_and_routes_can_be_replaced():
    router = APIRouter()
    router.get("/health")(lambda: "own health")
    app = make_app(routers=[router], expose_debug_env=False)
    app.router.routes = [r for r in app.router.routes if getattr(r, "path", "") != "/rollout"]
    app.post("/rollout")(lambda: "own rollout")
    assert send(app, "GET", "/health").json() == "own health"
    assert send(app, "POST", "/rollout").json() == "own rollout"
    assert send(app, "GET", "/debug/env").status_code == 404


def test_hooks_run_in_order_with_the_apps_state():
    calls = []

    async def second(app):
        calls.append(app.state.answer)

    app = make_app(
        app_state={"answer": 42},
        startup_hooks=[lambda: calls.append("first"), second],
        shutdown_hooks=[lambda: calls.append("last")],
    )

    async def live():
        async with app.router.lifespan_context(app):
            calls.append("serving")

    asyncio.run(live())
    assert calls == ["first", 42, "serving", "last"]


def test_proxy_without_a_key_or_a_vendor(monkeypatch):
    app = make_app(proxy=ProxyConfig(True, openai_url=f"http://127.0.0.1:{free_port()}/"))

    def outcome():
        reply = send(app, "POST", "/proxy/v1/chat/completions", json={})
        return reply.status_code, reply.json()["detail"]["error"]["code"]

    assert outcome() == (503, "missing_openai_api_key")
    monkeypatch.setenv("DEV_OPENAI_API_KEY", "dummy")
    assert outcome() == (502, "vendor_error")
    assert send(app, "POST", "/proxy/groq/v1/chat/completions", json={}).status_code == 404


def test_the_client_retries_server_errors_only():
    statuses = [400, 503, 500]

    async def rollout(*_):
        if statuses:
            raise http_exception(statuses.pop(), "busy", "Busy.")
        return REPLY

    async def use():
        async with TaskAppClient("http://app/", KEY) as client:
            transport = httpx.ASGITransport(make_app(rollout=rollout))
            client._client = httpx.AsyncClient(transport=transport)
            with pytest.raises(httpx.HTTPStatusError, match="400"):
                await client.rollout(RolloutRequest(**REQUEST))
            assert (await client.rollout(RolloutRequest(**REQUEST))).metrics.mean_return == 1
            assert (await client.health())["healthy"] and (await client.info())["rubrics"] is None
            assert await client.task_info() == {"taskset": {}}
            assert (await client.task_info([3])).seed == 3
            assert [info.seed for info in await client.task_info([3, 4])] == [3, 4]

    asyncio.run(use())


@pytest.mark.slow
def test_an_app_imports_nothing_that_it_does_not_need():
    program = """
import asyncio, sys, synth_ai.task.server, synth_ai.task.apps, synth_ai.task.rubrics
from synth_ai.tracing_v3 import SessionTracer
asyncio.run(SessionTracer(auto_save=False).start_session())
print(*{"sqlalchemy", "uvicorn", "yaml", "httpx", "dotenv", "click"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b""


def test_an_endless_request_is_refused():
    async def endless():
        while True:
            yield b" " * 2**20

    async def send():
        transport = httpx.ASGITransport(make_app())
        async with httpx.AsyncClient(transport=transport, headers={"X-API-Key": KEY}) as client:
            return await client.post("http://app/rollout", content=endless())

    reply = asyncio.run(send())
    assert (reply.status_code, "64 MiB" in reply.text) == (413, True)
