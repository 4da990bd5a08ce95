"""An OpenEnv server: what it says of itself, and one session on its WebSocket."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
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

_SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https"}
_ASKING_SECONDS = 60
_CLOSING_SECONDS = 2


class EnvironmentFault(Exception):
    """The server failed, or broke the protocol."""


class InvalidAction(Exception):
    """The message is for the model."""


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
    schema: dict[str, Any]  # Of an action.
    about: dict[str, Any]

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
            session = Session(socket)
            yield session
            await session.close()


class Session:
    def __init__(self, socket: "aiohttp.ClientWebSocketResponse[Any]") -> None:
        self._socket = socket
        # Pings are answered only while something reads, and a model may think for minutes.
        self._next = asyncio.ensure_future(socket.receive())

    async def reset(self, options: dict[str, Any]) -> Step:
        try:
            return await self._ask("reset", options)
        except InvalidAction as error:
            raise EnvironmentFault(f"the reset was refused: {error}") from None

    async def step(self, action: dict[str, Any]) -> Step:
        return await self._ask("step", action)

    async def close(self) -> None:
        """The server hangs up once it has room again."""
        await self._send({"type": "close"})
        await asyncio.wait([self._next], timeout=_CLOSING_SECONDS)

    async def _send(self, message: dict[str, Any]) -> None:
        with contextlib.suppress(ConnectionError):  # Its last words are still to be read.
            await self._socket.send_str(jsontext.dumps(message))

    async def _ask(self, kind: str, data: dict[str, Any]) -> Step:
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
        if message.get("type") != "observation":
            raise EnvironmentFault(f"a {kind} was answered with {frame.data[:200]!r}")
        reward = said.get("reward")
        if reward is not None and finite(reward) is None:
            raise EnvironmentFault(f"the reward {str(reward)[:80]} is not a finite number")
        return Step(said.get("observation"), finite(reward), bool(said.get("done")))


def _error(said: dict[str, Any]) -> Exception:
    if said.get("code") == "CAPACITY_REACHED":
        return NoRoom(said.get("max_sessions"))
    if said.get("code") != "VALIDATION_ERROR":
        return EnvironmentFault(f"{said.get('code')}: {said.get('message')}")
    problems = [
        f"{'.'.join(map(str, sequence(each.get('loc'))))}: {each.get('msg')}"
        for each in map(mapping, sequence(said.get("errors")))
    ]
    return InvalidAction("; ".join(problems) or str(said.get("message")))


def _get(url: URL) -> dict[str, Any]:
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
