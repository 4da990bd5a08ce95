"""200 submissions at once over 20 runs, with and without a kill -9, while a driver polls.

Prints the latency of `/time_remaining`, idle and under the load, and checks every attempt.
"""

import asyncio
import contextlib
import json
import os
import random
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import aiohttp

RUNS = [f"run-{number}" for number in range(20)]
SUBMISSIONS_PER_RUN = 10
POLL_SECONDS = 0.01
TARGET_P95_MS = 100
PACKAGE = Path(__file__).parent.parent / "examples" / "scoring" / "tasks" / "pendulum"


class Service:
    def __init__(self, folder: Path, http: aiohttp.ClientSession) -> None:
        self.folder = folder
        self.http = http
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[asyncio.subprocess.Process]:
        command = ["-m", "synth_ai", "scoring", "serve", "--trust-loopback", f"--port={self.port}"]
        began = time.perf_counter()
        process = await asyncio.create_subprocess_exec(
            sys.executable, *command, cwd=self.folder, stderr=asyncio.subprocess.DEVNULL
        )
        try:
            while await self.call("/health") is None:
                assert process.returncode is None, "the service did not start"
                await asyncio.sleep(0.02)
            self.start_seconds = time.perf_counter() - began
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """The reply, or None if the service is down."""
        url = f"http://127.0.0.1:{self.port}{path}"
        with contextlib.suppress(aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
            async with self.http.request("POST" if body else "GET", url, json=body) as reply:
                assert reply.status == 200, await reply.text()
                return await reply.json()
        return None

    async def poll(self, milliseconds: list[float]) -> None:
        began = time.perf_counter()
        if await self.call(f"/time_remaining?eval_token={random.choice(RUNS)}"):
            milliseconds.append((time.perf_counter() - began) * 1000)

    @contextlib.asynccontextmanager
    async def polling(self, milliseconds: list[float]) -> AsyncIterator[None]:
        """Polls leave on a schedule, so that a stall counts once for each poll that it delays."""

        async def keep_polling() -> None:
            while True:
                polls.create_task(self.poll(milliseconds))
                await asyncio.sleep(POLL_SECONDS)

        async with asyncio.TaskGroup() as polls:
            poller = polls.create_task(keep_polling())
            yield
            poller.cancel()

    async def submit(self, run: str) -> Any:
        guesses = [random.uniform(1, 3)] * 15
        predictions = {"medium_swings": guesses, "wide_swings": guesses}
        return await self.call("/evaluate", {"eval_token": run, "predictions": predictions})

    async def check(self, run: str, replies: list[Any]) -> int:
        lines = (self.folder / run / "submissions.jsonl").read_text().splitlines()
        rows = list(map(json.loads, lines))
        scores = [row["aggregate_improvement"] for row in rows]
        best = await self.call(f"/best_score?eval_token={run}")
        assert [row["attempt"] for row in rows] == list(range(1, best["total_attempts"] + 1))
        assert best["best_attempt"] == scores.index(max(scores)) + 1
        assert len({reply["attempt"] for reply in replies}) == SUBMISSIONS_PER_RUN
        for reply in replies:
            assert reply["aggregate_improvement"] == scores[reply["attempt"] - 1]
            assert reply["best_aggregate_improvement"] == max(scores[: reply["attempt"]])
        return len(rows)


async def measure(service: Service, *, kill: bool) -> None:
    idle: list[float] = []
    loaded: list[float] = []
    replies: dict[str, list[Any]] = {run: [] for run in RUNS}

    async def submit_the_rest(process: asyncio.subprocess.Process, kill_after: int | None) -> None:
        async def submit(run: str) -> None:
            if reply := await service.submit(run):
                replies[run].append(reply)
                if sum(map(len, replies.values())) == kill_after:
                    process.kill()

        rest = [run for n in range(SUBMISSIONS_PER_RUN) for run in RUNS if n >= len(replies[run])]
        async with service.polling(loaded):
            await asyncio.gather(*map(submit, rest))

    async with service.running() as process:
        for run in RUNS:
            fields = {"data_dir": str(PACKAGE), "out_dir": run, "eval_token": run, "timeout": 3600}
            await service.call("/register", {"task_name": run, **fields})
            await service.call("/start_timer", {"task_name": run})
        async with service.polling(idle):
            await asyncio.sleep(2)
        began = time.perf_counter()
        await submit_the_rest(process, 100 if kill else None)
        seconds = time.perf_counter() - began
    async with service.running() as process:
        began = time.perf_counter()
        await submit_the_rest(process, None)
        seconds += time.perf_counter() - began
        stored = sum([await service.check(run, replies[run]) for run in RUNS])

    print("With a kill -9 after 100 replies" if kill else "Undisturbed")
    print(f"  {stored} attempts stored in {seconds:.1f} s; numbers gapless, bests right")
    print(f"  restart to the first reply: {service.start_seconds:.1f} s")
    for name, sample in (("idle", idle), ("loaded", loaded)):
        median = statistics.median(sample)
        print(
            f"  /time_remaining {name:6}  n {len(sample):4}  p50 {median:5.1f} ms"
            f"  p95 {p95(sample):5.1f} ms  max {max(sample):5.1f} ms"
        )
    verdict = "met" if p95(loaded) < TARGET_P95_MS else "MISSED"
    ratio = p95(loaded) / p95(idle)
    print(f"  p95 loaded / idle: {ratio:.1f}; target of {TARGET_P95_MS} ms {verdict}")


def p95(sample: list[float]) -> float:
    return statistics.quantiles(sample, n=20)[-1]


async def main() -> None:
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f} before the start")
    for kill in (False, True):
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        async with aiohttp.ClientSession(connector=connector) as http:
            with tempfile.TemporaryDirectory() as folder:
                await measure(Service(Path(folder), http), kill=kill)


if __name__ == "__main__":
    asyncio.run(main())
