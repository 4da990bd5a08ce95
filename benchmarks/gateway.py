"""What the gateway adds to a call, and to many streams at once. It needs the `openai` package.

Both are measured inside whole runs, with the store on. The scripted server has its own process.
"""

import asyncio
import contextlib
import itertools
import multiprocessing
import os
import secrets
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from statistics import median

import aiohttp
from aiohttp import web
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from synth_ai import evaluate, task_app
from synth_ai.cli import collector
from synth_ai.runtime import http_server
from synth_ai.task import create_task_app
from tests.gateway.vendor import speaks
from tests.model_server import ModelServer, says

IN_FLIGHT, CHUNKS, ROUNDS = 1000, 10, 3
ROLLOUTS, CALLS, PAUSE = 20, 10, 0.02


def serve(pipe):
    spread = says("word " * (CHUNKS - 1), first=1 / CHUNKS, gap=1 / CHUNKS)
    replies = {"1": says("word", first=1), str(CHUNKS): spread, "call": speaks("Paris")}

    async def answer(request):
        if "pause" in request.prompt:
            await asyncio.sleep(PAUSE)
        return replies[request.prompt.split()[0]]

    with ModelServer(answer) as server:
        pipe.send(server.url)
        pipe.recv()


def chat(prompt, **more):
    return {"model": "m", "messages": [{"role": "user", "content": prompt}], **more}


def bare_proxy(url):
    """Its address. Like the gateway, it has a thread in the agent's process."""
    address = Future()

    async def run():
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

        async def forward(request):
            body = await request.read()
            async with session.post(f"{url}/chat/completions", data=body) as reply:
                if reply.content_type == "application/json":
                    return web.Response(body=await reply.read(), content_type=reply.content_type)
                response = web.StreamResponse(headers={"Content-Type": reply.content_type})
                await response.prepare(request)
                async for data in reply.content.iter_any():
                    await response.write(data)
                return response

        handlers, loop = web.Server(forward, access_log=None), asyncio.get_running_loop()
        server = await loop.create_server(handlers, "127.0.0.1", 0, backlog=4096)
        address.set_result(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")
        await server.serve_forever()

    threading.Thread(target=lambda: asyncio.run(run()), daemon=True).start()
    return address.result()


def run(app, server, **settings):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        [arm] = evaluate(app, model="m", inference_url=server, seeds="all", **settings).arms
    assert arm.scored == arm.planned, arm.failures
    return arm


def one_call(url, proxy, streams, pauses):
    times = defaultdict(list)

    @task_app("calls", tasks=list(range(ROLLOUTS)))
    async def app(task, policy):
        async with DefaultAsyncHttpxClient() as http:
            for way, address in (("direct", url), ("proxy", proxy), ("ours", policy.base_url)):
                client = AsyncOpenAI(base_url=address, api_key=policy.api_key, http_client=http)
                for number in range(CALLS):
                    body = chat(f"call {number}{' pause' * pauses}", stream=streams)
                    began = time.perf_counter()
                    reply = await client.chat.completions.create(**body)
                    if streams:
                        assert [chunk async for chunk in reply]
                    times[way].append(time.perf_counter() - began)
        return 1

    assert run(app, url, concurrency=1).calls.made == ROLLOUTS * CALLS
    direct, proxied, ours = (1000 * median(each) for each in times.values())
    print(
        f"A model of {1000 * PAUSE * pauses:g} ms, {'streamed' if streams else 'whole'}: "
        f"{direct:.2f} ms direct. A bare proxy adds "
        f"{proxied - direct:.2f} ms and the gateway {ours - direct:.2f} ms, "
        f"{(ours - direct) / (proxied - direct):.2f} times as much"
    )


def streaming_app():
    """Each score is the seconds from the first request to the last reply."""
    moments, together = [], asyncio.Barrier(IN_FLIGHT)

    @task_app("streams", tasks=list(range(IN_FLIGHT)))
    async def app(task, policy, episode):
        how = episode.config
        address, key = policy.config["inference_url"], "-"
        if how["leases"]:
            address, key = policy.base_url, policy.api_key
        # The SDK's pool cannot hold so many.
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {key}"}) as session:
            await together.wait()
            moments.append(time.perf_counter())
            for wave in range(how["waves"]):
                body = chat(f"{how['chunks']} {wave}", stream=True)
                async with session.post(f"{address}/chat/completions", json=body) as reply:
                    assert (await reply.read()).endswith(b"[DONE]\n\n")
            moments.append(time.perf_counter())
            await together.wait()
        return moments[-1] - moments[-2 * IN_FLIGHT]

    return app


def serve_agent(listener):
    app = create_task_app(streaming_app().task_app_config)
    http_server.serve(app, listener, log_level="error")


def many_streams(url, proxy, agent_url, waves, chunks):
    """Without `agent_url`, the agent shares the run's process, and so the gateway's GIL."""

    def seconds(server, is_ours):
        how = {"waves": waves, "chunks": chunks, "leases": is_ours and not agent_url}
        app, at = (None, {"url": agent_url}) if agent_url else (streaming_app(), {})
        is_recorded = is_ours and bool(agent_url)
        arm = run(
            app, server, concurrency=IN_FLIGHT, env_config=how, record_calls=is_recorded, **at
        )
        assert (arm.calls.made or 0) == IN_FLIGHT * waves * is_ours
        return arm.official.mean

    ways = ((url, False), (proxy, False), (url, True))
    rounds = [[seconds(*way) for way in ways] for _ in range(ROUNDS)]
    direct, proxied, ours = map(median, zip(*rounds, strict=True))
    print(
        f"{IN_FLIGHT * waves:,} streams of 1 s in {chunks} chunks, {IN_FLIGHT:,} in flight, from "
        f"{'a served app' if agent_url else 'this process'}: {direct:.1f} s direct, "
        f"{proxied / direct:.2f} times that through a bare proxy, and "
        f"{ours / direct:.2f} times through the gateway"
    )


def measure(url, agent_url):
    proxy = bare_proxy(url)
    for pauses, streams in itertools.product((True, False), (False, True)):
        one_call(url, proxy, streams, pauses)
    for (where, waves), chunks in itertools.product(((None, 3), (agent_url, 10)), (1, CHUNKS)):
        many_streams(url, proxy, where, waves, chunks)


if __name__ == "__main__":
    collector.allow_for(IN_FLIGHT)  # As the command has it.
    os.environ["ENVIRONMENT_API_KEY"] = secrets.token_hex(16)
    listener = http_server.listen("127.0.0.1", 0)
    ours, theirs = multiprocessing.Pipe()
    for work, argument in ((serve, theirs), (serve_agent, listener)):
        multiprocessing.Process(target=work, args=(argument,), daemon=True).start()
    try:
        measure(ours.recv(), http_server.url_of(listener))
    finally:
        ours.send("stop")
