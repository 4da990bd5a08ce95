"""The least that an in-process harness can do: FastAPI, ASGITransport, a row per reply, grouped
commits. Usage: bare_asgi.py ROLLOUTS CONCURRENCY"""

import asyncio
import sys

import aiosqlite
import httpx
from fastapi import FastAPI

app = FastAPI()


@app.post("/rollout")
async def rollout(request: dict) -> dict:
    seed = request["env"]["seed"]
    messages = [
        {"role": "user", "content": f"What is {seed} + 0?"},
        {"role": "assistant", "content": str(seed)},
    ]
    return {"metrics": {"mean_return": 1.0}, "trace": {"messages": messages}}


async def main(count, concurrency):
    seeds, queue = iter(range(count)), asyncio.Queue(concurrency)

    async def work(client):
        for seed in seeds:
            reply = await client.post("/rollout", json={"env": {"seed": seed}})
            await queue.put((seed, reply.json()["metrics"]["mean_return"], reply.text))

    async def write(database):
        written = 0
        while written < count:
            rows = [await queue.get(), *(queue.get_nowait() for _ in range(queue.qsize()))]
            await database.executemany("INSERT INTO replies VALUES (?, ?, ?)", rows)
            await database.commit()
            written += len(rows)

    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app")
    async with client, aiosqlite.connect("bare.db") as database:
        await database.execute("PRAGMA journal_mode=WAL")
        await database.execute("PRAGMA synchronous=NORMAL")
        await database.execute("CREATE TABLE replies (seed, score, body)")
        await asyncio.gather(write(database), *(work(client) for _ in range(concurrency)))


asyncio.run(main(*map(int, sys.argv[1:])))
