"""Calling an OpenAI-compatible server, from any event loop or thread."""

import asyncio
import dataclasses
import json
from collections.abc import Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from synth_ai import jsontext
from synth_ai.inference import background
from synth_ai.inference.calls import CHAT, ERRANDS, POLICY, RESPONSES, Desk, Question, Send
from synth_ai.inference.caps import refuses_cap, with_renamed_cap
from synth_ai.inference.completion import Completion, Timing, ToolCall, Usage
from synth_ai.inference.errors import ModelError
from synth_ai.inference.servers import endpoint, origin, resolve_url
from synth_ai.redaction import Redactor, hide_url_secrets, secrets_in

if TYPE_CHECKING:
    from synth_ai.inference.reader import Relay

__all__ = ["Completion", "Timing", "ToolCall", "Usage", "complete", "resolve_url", "start"]

DEFAULT_RETRIES = 2
MAX_MESSAGE_LENGTH = 800

_NO_SUCH_ROUTE = (404, 405, 501)
_refusing_the_cap: set[tuple[str, str]] = set()  # Endpoints and models.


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
    send = sender(url, body, question, api_key)
    return background.submit((desk or Desk()).perform(question, send))


def sender(
    url: str | None,
    body: Mapping[str, Any],
    question: Question,
    api_key: str | None,
    relay: "Relay | None" = None,
) -> Send:
    """What makes a try for a desk. The question's payload is `body`, written out."""
    has_cap = body.get("max_tokens") is not None and question.dialect == CHAT
    model = str(body.get("model")) if has_cap else None
    cap = jsontext.finite(body.get("max_output_tokens")) if question.dialect == RESPONSES else None
    return _Sender(url, "messages" in body, model, cap, question, api_key or None, relay)


def _payload(body: Mapping[str, Any]) -> bytes:
    request = {"stream": True, **body}
    if request["stream"]:
        request.setdefault("stream_options", {"include_usage": True})
    given = {name: value for name, value in request.items() if value is not None}
    try:
        return _ENCODER.encode(given).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ModelError(f"The request to the model cannot be written as JSON: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_plain)


@dataclasses.dataclass(slots=True)
class _Sender:
    """Makes one try each time that it is called."""

    url: str | None
    is_chat: bool
    capped_model: str | None  # The model, if the request has a `max_tokens` that could be renamed.
    output_cap: float | None  # Of a Responses request.
    question: Question
    api_key: str | None
    relay: "Relay | None"

    async def __call__(self) -> Completion:
        # Only now, since a call that is replayed needs no server.
        url = endpoint(resolve_url(self.url), chat=self.is_chat, dialect=self.question.dialect)
        try:
            return self._marked_if_cut(await self._adapted(url))
        except ModelError as error:
            failure = _for_the_user(self._explained(error), url, self.api_key)
        # Raised out here, so that it is not chained to the error whose text may hold the key.
        raise failure

    async def _adapted(self, url: str) -> Completion:
        # aiohttp takes 0.2 s to import, which apps that call no model should not pay.
        from synth_ai.inference.exchange import exchange

        payload, model = self.question.payload, self.capped_model
        if model is None:
            return await exchange(url, payload, self.api_key, self.relay)
        if (url, model) not in _refusing_the_cap:
            try:
                return await exchange(url, payload, self.api_key, self.relay)
            except ModelError as error:
                if not refuses_cap(error.status, str(error)) or self._has_begun:
                    raise
        payload = jsontext.encode(with_renamed_cap(jsontext.loads(payload.decode())))
        completion = await exchange(url, payload, self.api_key, self.relay)
        _refusing_the_cap.add((url, model))
        return dataclasses.replace(completion, is_cap_renamed=True)

    def _marked_if_cut(self, completion: Completion) -> Completion:
        """llama-server calls a response `completed` although the cap ended it."""
        is_full = self.output_cap and (completion.usage.output_tokens or 0) >= self.output_cap
        return dataclasses.replace(completion, finish_reason="length") if is_full else completion

    @property
    def _has_begun(self) -> bool:
        return self.relay is not None and self.relay.has_begun

    def _explained(self, error: ModelError) -> ModelError:
        error.transient &= not self._has_begun
        dialect = self.question.dialect
        is_of_something = any(word in str(error).lower() for word in ("model", "response with"))
        if dialect == CHAT or error.status not in _NO_SUCH_ROUTE or is_of_something:
            return error
        if dialect in ERRANDS:
            return ModelError(f"does not offer {ERRANDS[dialect]}. It {error}", status=404)
        return ModelError(
            f"does not speak the {dialect.title()} API, and the gateway does not translate. Use a "
            f"server that does, or have the agent use Chat Completions. It {error}",
            status=404,
        )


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
    failure.is_uncounted = error.is_uncounted
    failure.details = redactor.tree(error.details)
    return failure
