"""A scripted OpenAI-compatible server on loopback, on a thread of its own.

    with ModelServer("Paris") as server:                       # the same answer to every call
        ... server.url ...                                     # http://127.0.0.1:PORT/v1
        server.requests[0].body["messages"]

    ModelServer(refusal(429, retry_after=0), "Paris")          # in turn; the last one repeats
    ModelServer(lambda request: request.prompt.upper())        # computed; may be async
    ModelServer(says("a b", reasoning="hm", first=0.1, gap=0.01, finish="length"))
    ModelServer(stream(delta(role="assistant"), 0.3, delta(content="x"), DROP))

A stream's parts are chunks (dicts), raw bytes, pauses in seconds, async functions to wait for,
DONE and DROP.
"""

import asyncio
import inspect
import json
import re
import threading
from dataclasses import dataclass, field

DONE = b"data: [DONE]\n\n"
DROP = object()  # closes the connection in the middle of the reply


@dataclass
class Request:
    method: str
    path: str
    headers: dict  # names in lower case
    body: dict
    connection: int

    @property
    def prompt(self):
        """The last message's text, or the raw prompt."""
        return self.body["messages"][-1]["content"] if self.is_chat else self.body["prompt"]

    @property
    def is_chat(self):
        return "messages" in self.body


@dataclass
class Reply:
    parts: list
    status: int | None = 200  # None sends not even a status line
    headers: dict = field(default_factory=dict)
    then_close: bool = False  # without saying so, as llama-server does


HANG_UP = Reply([DROP], status=None)


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def usage(input_tokens, output_tokens, **more):
    counts = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
    return {"choices": [], "usage": {**counts, **more}}


def stream(*parts):
    return Reply(list(parts), headers={"Content-Type": "text/event-stream"})


def document(body, status=200, headers=None):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return Reply([data], status, {"Content-Type": "application/json", **(headers or {})})


def refusal(status, message="refused", retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return document({"error": {"message": message}}, status, headers)


def says(text="", *, reasoning="", tool_calls=(), finish=None, first=0, gap=0, tokens=(), **more):
    """A well-formed stream with a chunk per word, for either endpoint.

    `tool_calls` are (name, arguments) pairs. `tokens` is (input, output), by default 10 and the
    number of chunks; None sends no usage. Other keywords, such as `cost`, go into the usage.
    """

    def reply(request):
        def piece(words, finish=None):
            if request.is_chat:
                return delta(finish, **({"content": words} if words else {}))
            return {"choices": [{"index": 0, "text": words, "finish_reason": finish}]}

        chunks = [delta(reasoning_content=word) for word in _words(reasoning)]
        chunks += map(piece, _words(text))
        for index, (name, arguments) in enumerate(tool_calls):
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": index, "id": f"call_{name}_{index}", "function": function}
            chunks.append(delta(tool_calls=[call]))
        parts = [delta(role="assistant")] if request.is_chat else []
        for position, chunk in enumerate(chunks):
            parts += [gap if position else first, chunk]
        parts.append(piece("", finish or ("tool_calls" if tool_calls else "stop")))
        if tokens is not None:
            parts.append(usage(*(tokens or (10, len(chunks))), **more))
        return stream(*parts, DONE)

    return reply


def once_all_are_open(count, answer):
    """Answers nobody until `count` calls are waiting."""
    barrier = asyncio.Barrier(count)

    async def reply(request):
        await barrier.wait()
        return answer

    return reply


def _words(text):
    return re.findall(r"\s*\S+|\s+", text)


class ModelServer:
    def __init__(self, *script, tls=None):
        self.script = list(script or ["ok"])
        self.requests = []
        self.connections = 0
        self.open_connections = 0
        self._tls = tls

    def __enter__(self):
        listening = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run(listening)))
        self._thread.start()
        listening.wait()
        self.origin = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/v1"
        return self

    def __exit__(self, *error):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _run(self, listening):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(
            self._serve, "127.0.0.1", 0, ssl=self._tls, backlog=4096
        )
        self.port = server.sockets[0].getsockname()[1]
        listening.set()
        await self._stop.wait()
        server.close()

    async def _serve(self, reader, writer):
        self.connections += 1
        self.open_connections += 1
        number = self.connections
        try:
            while await self._answer(await _read_request(reader, number), writer):
                pass
        except (asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            writer.transport.abort()
        finally:
            self.open_connections -= 1
            writer.close()

    async def _answer(self, request, writer):
        reply = self.script[min(len(self.requests), len(self.script) - 1)]
        self.requests.append(request)
        due = self._loop.time()
        while not isinstance(reply, Reply):
            reply = says(reply) if isinstance(reply, str) else reply(request)
            if inspect.isawaitable(reply):
                reply = await reply
                due = self._loop.time()
        if reply.status is not None:
            headers = {"Transfer-Encoding": "chunked", **reply.headers}
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            writer.write(f"HTTP/1.1 {reply.status} Scripted\r\n{lines}\r\n".encode())
        for part in reply.parts:
            if part is DROP:
                return False
            if callable(part):
                await part()
                due = self._loop.time()
            elif isinstance(part, int | float):
                due += part  # on a schedule, so that late wake-ups do not add up
                if part:
                    await asyncio.sleep(due - self._loop.time())
            elif part:
                data = part if isinstance(part, bytes) else f"data: {json.dumps(part)}\n\n".encode()
                writer.write(b"%x\r\n%s\r\n" % (len(data), data))
                await writer.drain()
        writer.write(b"0\r\n\r\n")
        await writer.drain()
        return not reply.then_close and request.headers.get("connection") != "close"


async def _read_request(reader, connection):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    method, path, _ = first.split(" ")
    pairs = (line.split(":", 1) for line in lines)
    headers = {name.lower(): value.strip() for name, value in pairs}
    body = await reader.readexactly(int(headers.get("content-length", 0)))
    return Request(method, path, headers, json.loads(body or "{}"), connection)
