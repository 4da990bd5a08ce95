"""A client that only sends and parses. Usage: bare_aiohttp.py URL ROLLOUTS CONCURRENCY"""

import asyncio
import sys

import aiohttp


async def main(url, count, concurrency):
    seeds = iter(range(count))

    async def work(session):
        for seed in seeds:
            async with session.post(f"{url}/rollout", json={"env": {"seed": seed}}) as reply:
                assert (await reply.json())["metrics"]["mean_return"] == 1

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(work(session) for _ in range(concurrency)))


asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
