"""A model server that answers at once, streamed or whole. It prints its URL once it listens."""

import asyncio
import json

from aiohttp import web

WORDS = ("The", " answer", " is", " plain", ".")
HEAD = {"id": "chat-1", "created": 1, "model": "instant"}
USAGE = {"prompt_tokens": 12, "completion_tokens": len(WORDS), "total_tokens": 12 + len(WORDS)}


def event(choices, **more):
    chunk = {**HEAD, "object": "chat.completion.chunk", "choices": choices, **more}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def delta(finish_reason=None, **said):
    return event([{"index": 0, "delta": said, "finish_reason": finish_reason}])


EVENTS = [
    delta(role="assistant", content=""),
    *(delta(content=word) for word in WORDS),
    delta("stop"),
    event([], usage=USAGE),
    b"data: [DONE]\n\n",
]


async def chat(request):
    if not json.loads(await request.read()).get("stream"):
        message = {"role": "assistant", "content": "".join(WORDS)}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        whole = {**HEAD, "object": "chat.completion", "choices": choices, "usage": USAGE}
        return web.json_response(whole)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for each in EVENTS:
        await response.write(each)
    return response


async def main():
    app = web.Application(client_max_size=2**30)
    app.add_routes([web.post("/v1/chat/completions", chat)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
