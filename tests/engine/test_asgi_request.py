"""An app in this process gets the request, and we the reply, that a server would have passed on."""

import asyncio
import gzip

import httpx
import pytest
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse

from synth_ai.targets.asgi_request import AsgiRequest

HEADERS = [(b"x-api-key", b"k")]
app = FastAPI()


@app.middleware("http")
async def listens_for_a_disconnect(request, call_next):
    return await call_next(request)


@app.post("/echo")
async def echo(request: Request):
    body = (await request.body()).decode()
    return [str(request.url), sorted(request.headers.items()), body, request.client.host]


@app.get("/stream")
async def stream():
    return StreamingResponse(iter([b"a", b"", b"b"]))


@app.get("/packed")
async def packed():
    return Response(gzip.compress(b"ab"), headers={"Content-Encoding": "gzip"})


@app.get("/busy")
async def busy():
    return Response(status_code=429, headers={"Retry-After": "7"})


def send(*request, to=app):
    return asyncio.run(AsgiRequest(*request).send_to(to, HEADERS))


def test_the_request_is_the_one_that_httpx_would_make():
    async def through_httpx():
        request = httpx.Request(
            "POST", "http://task-app/echo?a=%C3%A9", headers=HEADERS, content="x"
        )
        return await (await httpx.ASGITransport(app).handle_async_request(request)).aread()

    assert send("POST", "/echo", "a=%C3%A9", b"x") == asyncio.run(through_httpx()).decode()


@pytest.mark.parametrize("path", ["/stream", "/packed"])
def test_a_reply_may_come_in_parts_or_compressed(path):
    assert send("GET", path) == "ab"


def test_a_refusal_says_how_long_to_wait():
    failure = send("GET", "/busy")
    assert (failure.kind, failure.retry_after) == ("HTTP 429", 7)


def test_half_a_reply_is_none():
    async def half(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"{}", "more_body": True})

    with pytest.raises(RuntimeError, match="without a whole reply"):
        send("GET", "/", to=half)
