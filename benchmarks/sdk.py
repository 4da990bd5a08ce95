"""The CPU that the SDK spends on a request, beside a bare FastAPI route that does the same job."""

import asyncio
import json
import os
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastapi import FastAPI

from synth_ai.apps.discovery import locate_app
from synth_ai.apps.loader import load_app
from synth_ai.store.database import open_database
from synth_ai.store.traces.derived import DerivedTrace, write_traces
from synth_ai.task import create_task_app

TINY = Path(__file__).parent.parent / "tests" / "fixtures" / "task-app" / "tiny_app.py"
KEY = "a-key-for-this-benchmark"
REQUEST = {
    "run_id": "r",
    "env": {"seed": 1, "config": {"split": "train"}},
    "policy": {"config": {"model": "m"}},
    "ops": ["agent", "env"] * 10,
    "record": {"return_trace": True, "trace_format": "structured"},
    "mode": "eval",
}
REPLY = {
    "run_id": "r",
    "trajectories": [],
    "metrics": {"episode_returns": [1.0], "mean_return": 1.0, "num_steps": 1},
}
BODY = json.dumps(REQUEST).encode()


async def call(app: FastAPI, method: str, path: str, query: str = "") -> bytes:
    """One request straight through ASGI, so that no client's time is counted."""
    headers = [(b"x-api-key", KEY.encode()), (b"content-type", b"application/json")]
    scope = {"type": "http", "method": method, "path": path, "headers": headers}
    sent: list[Any] = []

    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": BODY}

    async def send(message: Any) -> None:
        sent.append(message)

    await app({**scope, "query_string": query.encode()}, receive, send)
    assert sent[0]["status"] == 200, sent
    return bytes(sent[1]["body"])


async def microseconds(work: Callable[[], Awaitable[Any]], times: int) -> float:
    """The CPU time of one call, in the best of five rounds."""
    rounds = []
    for _ in range(5):
        start = time.process_time()
        for _ in range(times):
            await work()
        rounds.append(time.process_time() - start)
    return min(rounds) / times * 1e6


async def main() -> None:
    os.environ["ENVIRONMENT_API_KEY"] = KEY
    config = load_app(locate_app(str(TINY))).config
    bare = FastAPI()

    @bare.post("/rollout")
    async def bare_rollout(body: dict[str, Any]) -> Any:
        return REPLY

    async def rollout(*_: Any) -> Any:
        return REPLY

    trivial, tiny = create_task_app(replace(config, rollout=rollout)), create_task_app(config)
    seeds = "&".join(f"seed={seed}" for seed in range(200))
    trace = json.loads(await call(tiny, "POST", "/rollout"))["trace"]

    async with open_database("none") as database:

        async def store() -> None:
            batch = [DerivedTrace(trace, str(uuid.uuid4()), {}, [], 1.0, 1) for _ in range(200)]
            await database.write(write_traces, batch)

        figures = {
            "bare FastAPI route": await microseconds(lambda: call(bare, "POST", "/rollout"), 1000),
            "trivial rollout": await microseconds(lambda: call(trivial, "POST", "/rollout"), 1000),
            "tiny_app rollout": await microseconds(lambda: call(tiny, "POST", "/rollout"), 500),
            "/task_info, a seed": await microseconds(
                lambda: call(tiny, "GET", "/task_info", seeds), 10
            )
            / 200,
            "storing a tiny trace": await microseconds(store, 3) / 200,
        }
    for name, cost in figures.items():
        print(f"{name:22} {cost:6.0f} us  {cost / figures['bare FastAPI route']:.2f}x")


if __name__ == "__main__":
    asyncio.run(main())
