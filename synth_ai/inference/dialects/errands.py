"""What an agent asks of a model's server beside the turns of a conversation."""

from collections.abc import Iterator, Mapping
from typing import Any

from synth_ai.inference.assembly import Assembly, error_text, reported_error
from synth_ai.inference.calls import COUNT_MESSAGES, COUNT_RESPONSES, EMBEDDINGS
from synth_ai.inference.completion import Completion, Timing, Usage, read_usage
from synth_ai.inference.dialects.dialect import Dialect, Json
from synth_ai.inference.errors import ModelError
from synth_ai.jsontext import mapping

_FREE = Usage(0, 0, None, 0.0)
# Vendors refuse a count that has fields of sampling.
_SHAPE_THE_INPUT = frozenset(
    {
        "system",
        "instructions",
        "tools",
        "tool_choice",
        "thinking",
        "reasoning",
        "chat_template_kwargs",
    }
)


class _Errand(Dialect):
    """Its reply is one document."""

    def fault(self, request: Json) -> str | None:
        return "This request cannot be streamed." if request.get("stream") else None

    def document(self, completion: Completion, request: Json) -> Json:
        return completion.document or {}

    def events(self, completion: Completion, request: Json) -> Iterator[Json]:
        yield self.document(completion, request)


class Embeddings(_Errand):
    name = EMBEDDINGS
    path = f"/{EMBEDDINGS}"

    def configured(self, request: Json, sampling: Json, hint: str | None) -> Json:
        return dict(request)

    def assembly(self) -> Assembly:
        return _Assembly("data", is_billed=True)


class _TokenCount(_Errand):
    """Of a request in the dialect `_counted`."""

    def __init__(self, counted: Dialect) -> None:
        self._counted = counted

    def configured(self, request: Json, sampling: Json, hint: str | None) -> Json:
        return self._counted.configured(request, {}, hint)

    def taken_of(self, extra_body: Mapping[str, Any]) -> Json:
        return {name: value for name, value in extra_body.items() if name in _SHAPE_THE_INPUT}

    def headers(self, agents: Mapping[str, str]) -> dict[str, str]:
        return self._counted.headers(agents)

    def assembly(self) -> Assembly:
        return _Assembly("input_tokens", is_billed=False)

    def error(self, status: int, message: str, details: Json) -> Json:
        return self._counted.error(status, message, details)


class MessagesCount(_TokenCount):
    name = COUNT_MESSAGES
    path = f"/{COUNT_MESSAGES}"


class ResponsesCount(_TokenCount):
    name = COUNT_RESPONSES
    path = f"/{COUNT_RESPONSES}"


class _Assembly(Assembly):
    def __init__(self, key: str, *, is_billed: bool) -> None:
        """Every reply has `key`."""
        super().__init__()
        self._key, self._is_billed = key, is_billed
        self._document: Json = {}

    def add(self, chunk: Any, at: float) -> None:
        raise ModelError("streamed a reply that should be one JSON object")

    def add_whole(self, document: Any, at: float) -> None:
        if mapping(document).get("error"):
            raise reported_error(document)
        if self._key not in mapping(document):
            raise ModelError(f"sent a reply with no `{self._key}`: {error_text(document)}")
        self._document, self.last_choice_at = document, at

    def completion(self, *, streamed: bool) -> Completion:
        if self.last_choice_at is None:
            raise ModelError("sent an empty reply", transient=True)
        usage, message = _FREE, {"role": "assistant", "content": ""}
        if self._is_billed:
            reported = mapping(self._document.get("usage"))
            said = read_usage({"prompt_tokens": reported.get("total_tokens"), **reported})
            usage = Usage(said.input_tokens, 0, None, said.cost_usd)
        timing = Timing(self.last_choice_at)
        return Completion("", None, [], "stop", usage, message, timing, self._document)
