"""A task app whose every rollout takes a second. It prints its URL once it listens.

With `--one-object`, `/task_info` gives the same object whatever seeds are asked for.
"""

import asyncio
import sys

from aiohttp import web


async def rollout(request):
    await request.read()
    await asyncio.sleep(1)
    return web.json_response({"metrics": {"mean_return": 1.0}})


async def task_info(request):
    seeds = request.query.getall("seed", [])
    if "--one-object" in sys.argv:
        return web.json_response({"task": {"id": "slow"}, "task_metadata": {}})
    return web.json_response([{"task_metadata": {"n": n}} for n in seeds] or {"taskset": {}})


async def main():
    app = web.Application()
    app.add_routes([web.post("/rollout", rollout), web.get("/task_info", task_info)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
