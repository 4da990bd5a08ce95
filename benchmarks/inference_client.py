"""How much the inference client adds to what it measures, and how it holds up under load.

The scripted server runs in a process of its own.
"""

import asyncio
import multiprocessing
import resource
import time
from statistics import fmean

import aiohttp

from synth_ai.inference.client import complete
from tests.model_server import ModelServer, says

FIRST, GAP, TOKENS = 0.2, 0.02, 50


def serve(pipe):
    paced, slow = says("word " * (TOKENS - 1), first=FIRST, gap=GAP), says("word", first=1)
    with ModelServer(lambda request: paced if request.prompt == "paced" else slow) as server:
        pipe.send(server.url)
        pipe.recv()


def chat(prompt):
    return {"model": "scripted", "messages": [{"role": "user", "content": prompt}]}


async def in_flight(concurrency, count, call):
    numbers, results = iter(range(count)), []

    async def worker():
        for _ in numbers:
            results.append(await call())

    began = time.perf_counter()
    await asyncio.gather(*(worker() for _ in range(concurrency)))
    return results, time.perf_counter() - began


async def measure(url):
    await complete(url, chat("paced"))
    replies, _ = await in_flight(32, 320, lambda: complete(url, chat("paced")))
    ttft = fmean(reply.timing.ttft_s for reply in replies)
    tpot = fmean(
        (reply.timing.e2el_s - reply.timing.ttft_s) / (reply.usage.output_tokens - 1)
        for reply in replies
    )
    print(f"Concurrency 32, TTFT of {FIRST * 1000:g} ms: {(ttft - FIRST) * 1000:+.1f} ms")
    print(f"Concurrency 32, TPOT of {GAP * 1000:g} ms: {tpot / GAP - 1:+.2%}")

    _, ours = await in_flight(1000, 5000, lambda: complete(url, chat("slow"), retries=0))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def bare_call():
            async with session.post(f"{url}/chat/completions", json=chat("slow")) as response:
                await response.read()

        _, bare = await in_flight(1000, 5000, bare_call)
    print(
        f"5,000 replies of 1 s, 1,000 in flight: {ours:.1f} s, "
        f"{ours / bare:.2f} times bare aiohttp ({bare:.1f} s)"
    )


if __name__ == "__main__":
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    try:
        asyncio.run(measure(ours.recv()))
    finally:
        ours.send("stop")
