"""Calling a decorated function through its routes."""

import asyncio
import os

import httpx

from synth_ai.task import create_task_app
from tests.support import strict_json

KEY = "environment-key-for-tests"


def client_for(function):
    os.environ["ENVIRONMENT_API_KEY"] = KEY
    transport = httpx.ASGITransport(create_task_app(function.task_app_config))
    return httpx.AsyncClient(transport=transport, base_url="http://app", headers={"X-API-Key": KEY})


def request_body(seed=0, *, env=None, repeat=0, trace=True, **policy):
    return {
        "run_id": f"run-{seed}",
        "mode": "eval",
        "ops": [],
        "repeat": repeat,
        "env": {"seed": seed, "config": env or {}},
        "policy": {"config": policy},
        "record": {"return_trace": trace, "trace_format": "structured"},
    }


def roll(function, seed=0, *, expect=200, **settings):
    """The reply, or its error."""
    call = client_for(function).post("/rollout", json=request_body(seed, **settings))
    return _read(asyncio.run(call), expect)


def roll_many(function, seeds, **settings):
    """The replies to rollouts that are all in flight at once."""

    async def run():
        client = client_for(function)
        bodies = (request_body(seed, **settings) for seed in seeds)
        return await asyncio.gather(*(client.post("/rollout", json=body) for body in bodies))

    return [_read(response, 200) for response in asyncio.run(run())]


def get(function, path, *, expect=200):
    return _read(asyncio.run(client_for(function).get(path)), expect)


def _read(response, expect):
    assert response.status_code == expect, response.text
    body = strict_json(response.text)
    return body if expect == 200 else body["detail"]["error"]
