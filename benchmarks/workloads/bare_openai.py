"""The `openai` SDK, with nothing stored. Usage: bare_openai.py URL CALLS CONCURRENCY"""

import asyncio
import sys

from openai import AsyncOpenAI


async def main(url, count, concurrency):
    seeds = iter(range(count))

    async def work(client):
        for seed in seeds:
            messages = [{"role": "user", "content": f"What is {seed} + 0?"}]
            chunks = await client.chat.completions.create(model="m", messages=messages, stream=True)
            said = [each.delta.content async for chunk in chunks for each in chunk.choices]
            assert " plain" in said

    async with AsyncOpenAI(base_url=url, api_key="none") as client:
        await asyncio.gather(*(work(client) for _ in range(concurrency)))


asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
