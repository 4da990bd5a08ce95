"""An OpenEnv server: what it says of itself, and one session on its WebSocket."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import aiohttp
import httpx
from yarl import URL

from synth_ai import jsontext
from synth_ai.errors import AppError
from synth_ai.jsontext import finite, mapping, sequence
from synth_ai.redaction import hide_url_secrets
from synth_ai.runtime.http_client import proxy_for, tls_context
from synth_ai.targets.outcomes import MAX_REPLY_BYTES

Json = dict[str, Any]

_SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https"}
_ASKING_SECONDS = 60
_CLOSING_SECONDS = 2
_OF_A_TOOL = ("name", "description", "inputSchema", "input_schema")


class EnvironmentFault(Exception):
    """The server failed, or broke the protocol."""


class InvalidAction(Exception):
    """The message is for the model."""

    def __init__(self, message: str, fields: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.fields = set(fields)  # Those that the server found fault with.


class NoRoom(Exception):
    def __init__(self, sessions: Any) -> None:
        self.sessions = sessions  # How many it holds at most, if it says.


class Step(NamedTuple):
    observation: Any
    reward: float | None
    done: bool


@dataclass(frozen=True)
class Server:
    url: URL
    schema: Json  # Of an action.
    about: Json

    @classmethod
    def at(cls, address: str) -> "Server":
        """Raises AppError."""
        try:
            url = URL(address)
            url = url.with_scheme(_SCHEMES[url.scheme])
            url = url.with_path(url.path.rstrip("/").removesuffix("/ws"))
        except (ValueError, KeyError):
            raise AppError("Write the server's URL, as in openenv:http://127.0.0.1:8000.") from None
        if not isinstance(schema := _get(url / "schema").get("action"), dict):
            shown = hide_url_secrets(str(url))
            raise AppError(f"{shown} is no OpenEnv server: its /schema describes no action.")
        return cls(url, schema, _get(url / "metadata"))

    @property
    def takes_tool_calls(self) -> bool:
        """Whether an action names one of its MCP tools, of which the schema says nothing."""
        kind = mapping(mapping(self.schema.get("properties")).get("type"))
        return kind.get("const") == "call_tool"

    @contextlib.asynccontextmanager
    async def session(self) -> AsyncIterator["Session"]:
        """However it is left, the connection ends, which frees the session."""
        url, connector = self.url / "ws", aiohttp.TCPConnector(ssl=tls_context())
        async with aiohttp.ClientSession(connector=connector) as client:
            try:
                socket = await client.ws_connect(
                    url, proxy=proxy_for(str(url)), max_msg_size=MAX_REPLY_BYTES
                )
            except (aiohttp.ClientError, OSError) as error:
                raise EnvironmentFault(f"cannot open a session: {error}") from None
            session = Session(socket, self.schema)
            yield session
            await session.close()


class Session:
    def __init__(self, socket: "aiohttp.ClientWebSocketResponse[Any]", schema: Json) -> None:
        self._socket, self._fields = socket, mapping(schema.get("properties"))
        # Pings are answered only while something reads, and a model may think for minutes.
        self._next = asyncio.ensure_future(socket.receive())

    async def reset(self, options: Json) -> Step:
        try:
            return _step_in(await self._ask("reset", options, "observation"))
        except InvalidAction as error:
            raise EnvironmentFault(f"the reset was refused: {error}") from None

    async def step(self, action: Json) -> Step:
        try:
            return _step_in(await self._ask("step", action, "observation"))
        except InvalidAction as error:
            # The server answers alike when the environment builds a wrong observation.
            if self._fields and error.fields - {*self._fields, *action}:
                raise EnvironmentFault(f"its own data is not valid: {error}") from None
            raise

    async def tools(self) -> list[Json]:
        said = await self._ask("mcp", {"jsonrpc": "2.0", "method": "tools/list", "id": 1}, "mcp")
        if error := mapping(said.get("error")):
            raise EnvironmentFault(f"its tools cannot be listed: {error.get('message')}")
        tools = map(mapping, sequence(mapping(said.get("result")).get("tools")))
        return [{name: tool[name] for name in _OF_A_TOOL if tool.get(name)} for tool in tools]

    async def close(self) -> None:
        """The server hangs up once it has room again."""
        await self._send({"type": "close"})
        await asyncio.wait([self._next], timeout=_CLOSING_SECONDS)

    async def _send(self, message: Json) -> None:
        with contextlib.suppress(ConnectionError):  # Its last words are still to be read.
            await self._socket.send_str(jsontext.dumps(message))

    async def _ask(self, kind: str, data: Json, answer: str) -> Json:
        await self._send({"type": kind, "data": data})
        frame = await self._next
        if frame.type is not aiohttp.WSMsgType.TEXT:
            raise EnvironmentFault(f"the connection ended during a {kind} ({frame.data})")
        self._next = asyncio.ensure_future(self._socket.receive())
        try:
            message = mapping(jsontext.loads(frame.data))
        except ValueError:
            message = {}
        said = mapping(message.get("data"))
        if message.get("type") == "error":
            raise _error(said)
        if message.get("type") != answer:
            raise EnvironmentFault(f"a {kind} was answered with {frame.data[:200]!r}")
        return said


def _step_in(said: Json) -> Step:
    reward = said.get("reward")
    if reward is not None and finite(reward) is None:
        raise EnvironmentFault(f"the reward {str(reward)[:80]} is not a finite number")
    return Step(said.get("observation"), finite(reward), bool(said.get("done")))


def _error(said: Json) -> Exception:
    if said.get("code") == "CAPACITY_REACHED":
        return NoRoom(said.get("max_sessions"))
    if said.get("code") != "VALIDATION_ERROR":
        return EnvironmentFault(f"{said.get('code')}: {said.get('message')}")
    errors = list(map(mapping, sequence(said.get("errors"))))
    places = [list(map(str, sequence(each.get("loc")))) for each in errors]
    problems = [f"{'.'.join(at)}: {it.get('msg')}" for at, it in zip(places, errors, strict=True)]
    fields = {place[0] for place in places if place}
    return InvalidAction("; ".join(problems) or str(said.get("message")), fields)


def _get(url: URL) -> Json:
    """Empty where the server has no such document."""
    try:
        response = httpx.get(str(url), verify=tls_context(), timeout=_ASKING_SECONDS)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise AppError(f"Cannot reach {hide_url_secrets(str(url))}: {error}") from None
    if response.is_error and response.status_code != 404:
        raise AppError(f"{hide_url_secrets(str(url))} gave HTTP {response.status_code}.")
    try:
        return mapping(jsontext.loads(response.text))
    except ValueError:
        return {}
