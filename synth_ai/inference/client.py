"""Calling an OpenAI-compatible server, from any event loop or thread."""

import asyncio
import json
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from synth_ai.inference import background
from synth_ai.inference.calls import POLICY, Desk, Question
from synth_ai.inference.completion import Completion, Timing, ToolCall, Usage
from synth_ai.inference.errors import ModelError
from synth_ai.inference.servers import endpoint, origin, resolve_url
from synth_ai.redaction import Redactor, hide_url_secrets, secrets_in

__all__ = ["Completion", "Timing", "ToolCall", "Usage", "complete", "resolve_url", "start"]

DEFAULT_RETRIES = 2
MAX_MESSAGE_LENGTH = 800


async def complete(url: str | None, body: Mapping[str, Any], **how: Any) -> Completion:
    """`start`, awaited."""
    return await asyncio.wrap_future(start(url, body, **how))


def start(
    url: str | None,
    body: Mapping[str, Any],
    *,
    api_key: str | None = None,
    retries: int = DEFAULT_RETRIES,
    role: str = POLICY,
    desk: Desk | None = None,
) -> Future[Completion]:
    """One model call: a chat if the body has `messages`, else a raw completion.

    The reply is streamed unless the body says otherwise, and a None in the body leaves that
    parameter out. Connection faults, cut streams, 408, 429 and 5xx are tried again, `retries`
    times; the timings are those of the try that succeeded. The future raises ModelError, and
    cancelling it closes the connection.
    """
    question = Question(role, origin(url or ""), _payload(body), retries)
    send = partial(_send, url, "messages" in body, question.payload, api_key or None)
    return background.submit((desk or Desk()).perform(question, send))


def _payload(body: Mapping[str, Any]) -> bytes:
    request = {"stream": True, **body}
    if request["stream"]:
        request.setdefault("stream_options", {"include_usage": True})
    given = {name: value for name, value in request.items() if value is not None}
    try:
        return json.dumps(given, separators=(",", ":"), allow_nan=False, default=_plain).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ModelError(f"The request to the model cannot be written as JSON: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


async def _send(url: str | None, is_chat: bool, payload: bytes, api_key: str | None) -> Completion:
    # Only now, since a call that is replayed needs no server.
    url = endpoint(resolve_url(url), chat=is_chat)
    # aiohttp takes 0.2 s to import, which apps that call no model should not pay.
    from synth_ai.inference.exchange import exchange

    try:
        return await exchange(url, payload, api_key)
    except ModelError as error:
        failure = _for_the_user(error, url, api_key)
    # Raised out here, so that it is not chained to the error whose text may hold the key.
    raise failure


def _for_the_user(error: ModelError, url: str, api_key: str | None) -> ModelError:
    redactor = Redactor([api_key or "", *secrets_in(url)])
    said = " ".join(redactor.message(str(error)[: 8 * MAX_MESSAGE_LENGTH]).split())
    if len(said) > MAX_MESSAGE_LENGTH:
        said = said[:MAX_MESSAGE_LENGTH] + "..."
    failure = type(error)(
        f"The model server at {hide_url_secrets(url)} {said}",
        status=error.status,
        transient=error.transient,
        retry_after=error.retry_after,
    )
    failure.usage, failure.is_disconnected = error.usage, error.is_disconnected
    return failure
