"""Putting a completion together from the JSON chunks of a stream, or from one whole reply."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from synth_ai import jsontext
from synth_ai.inference.backoff import is_retryable_status
from synth_ai.inference.completion import Completion, Timing, ToolCall, counts_of, read_usage
from synth_ai.inference.errors import NO_QUOTA, ModelError, QuotaSpent
from synth_ai.inference.spellings import ReportedUsage
from synth_ai.inference.tpot import Stream, TokenPace
from synth_ai.jsontext import mapping, sequence

# How servers end a reply that they, not the model, could not finish.
_FAILED_FINISHES = frozenset(
    {
        *("error", "abort", "aborted", "cancelled", "canceled", "failed", "timeout"),
        *("insufficient_system_resource", "network_error", "server_error", "internal_error"),
        *("overloaded", "engine_overloaded"),
    }
)
_ONLY_TEXT = frozenset({"role", "content", "refusal"})
_PARTIAL_REASONING = ("reasoning.summary", "reasoning.encrypted")
_DETAIL_TEXTS = {"reasoning.text": "text", "reasoning.summary": "summary"}
# What an error inside a 200 reply would have been outside one, by its type or code.
_STATUSES = {"overloaded_error": 529, "rate_limit_error": 429, "rate_limit_exceeded": 429}


@dataclass
class _PartialCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    # Gemini signs its calls, and wants the signature back with the conversation.
    extra_content: Any = None


class Assembly:
    """The first choice of a reply, so far."""

    is_over = False  # In a dialect whose last event says so. A chat stream has its [DONE].

    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self.failure: ModelError | None = None  # Raised at the end, since usage may yet follow.
        self.last_choice_at: float | None = None
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._has_reasoning_content = self._is_refusal = False
        self._reasoning_details: list[dict[str, Any]] = []
        self._calls: list[_PartialCall] = []
        self._call_at_index: dict[int | None, _PartialCall] = {}
        self._usage: dict[str, Any] = {}
        self._arrivals: list[float] = []
        self._stream = Stream()

    def add(self, chunk: Any, at: float) -> None:
        """Take a chunk that arrived `at` seconds after the request was sent."""
        if text := _only_text(chunk):
            self._add_text(chunk, text, at)
        elif isinstance(chunk, dict):
            self._add_chunk(chunk, at)

    def add_whole(self, document: Any, at: float) -> None:
        """Take a reply that was not streamed."""
        self.add(document, at)
        if "choices" not in mapping(document):
            raise not_a_completion(error_text(document))

    def billed(self, error: ModelError) -> ModelError:
        """The reply's first error, with whatever usage the server has reported."""
        error = self.failure or error
        if self._usage:
            error.usage = read_usage(self._usage)
        # Anthropic counts the input at the start of a stream, and the output only at its end.
        is_counted = bool(self._usage) and self.finish_reason is not None
        error.is_uncounted |= bool(self._arrivals) and not is_counted
        return error

    def completion(self, *, streamed: bool) -> Completion:
        if self.failure:
            raise self.failure
        if self.last_choice_at is None:
            raise ModelError("sent a reply with no choices", transient=True)
        text = _joined(self._text)
        calls = [_tool_call(call, position) for position, call in enumerate(self._calls)]
        message: dict[str, Any] = {"role": "assistant", "content": text}
        if calls:
            message["content"] = text or None
            message["tool_calls"] = list(map(_in_openai_form, calls, self._calls))
        # Thinking models want these back with the results of their tools.
        reasoning = _joined(self._reasoning)
        if self._has_reasoning_content and (reasoning or calls):
            message["reasoning_content"] = reasoning
        if self._reasoning_details:
            message["reasoning_details"] = self._reasoning_details
        arrivals = self._arrivals if streamed else []
        reported = ReportedUsage(self._usage)
        usage, pace = counts_of(reported), TokenPace()
        if streamed and usage.output_tokens is not None:
            pace = self._stream.pace(
                text, self.last_choice_at, usage.output_tokens, reported.reasoning_tokens
            )
        return Completion(
            text=text,
            reasoning=reasoning or None,
            tool_calls=calls,
            finish_reason=self.finish_reason,
            usage=usage,
            message=message,
            timing=Timing(
                e2el_s=self.last_choice_at,
                ttft_s=arrivals[0] if arrivals else None,
                itl_s=tuple(later - earlier for earlier, later in pairwise(arrivals)),
                tpot_s=pace.tpot_s,
                hidden_tokens=pace.hidden_tokens,
            ),
            is_refusal=self._is_refusal,
        )

    def _add_text(self, chunk: dict[str, Any], text: str, at: float) -> None:
        """What `_add_chunk` would do, in half the time, for nearly every chunk of a stream."""
        self._text.append(text)
        self._stream.answer.add(text, at)
        self.last_choice_at = at
        self._arrivals.append(at)

    def _add_chunk(self, chunk: dict[str, Any], at: float) -> None:
        groq = mapping(chunk["x_groq"]) if "x_groq" in chunk else {}
        if usage := chunk.get("usage") or groq.get("usage"):
            self._add_usage(usage)
        if chunk.get("error") or chunk.get("object") == "error":
            raise reported_error(chunk)
        if groq.get("error"):
            raise reported_error(groq)
        for choice in sequence(chunk.get("choices")):
            if isinstance(choice, dict) and not choice.get("index"):
                if "usage" in choice:  # Where Moonshot puts it.
                    self._add_usage(choice["usage"])
                self._add_choice(choice, at)
                self.last_choice_at = at
                if self._text or self._reasoning or self._calls:
                    self._arrivals.append(at)
                break

    def _add_usage(self, usage: Any) -> None:
        if usage:
            self._usage.update(item for item in mapping(usage).items() if item[1] is not None)

    def _add_choice(self, choice: dict[str, Any], at: float) -> None:
        if choice.get("error"):
            raise reported_error(choice)
        delta = mapping(choice.get("delta") if "delta" in choice else choice.get("message"))
        if content := delta.get("content") or delta.get("refusal") or choice.get("text"):
            self._add_content(content, self._text, at)
            self._is_refusal |= bool(delta.get("refusal"))
        if not delta.keys() <= _ONLY_TEXT:
            self._add_thoughts_and_calls(delta, at, whole="delta" not in choice)
        if reason := choice.get("finish_reason"):
            # OpenRouter says `stop` for a provider's reason that it does not know.
            for said in (reason, choice.get("native_finish_reason")):
                if str(said).partition(":")[0].lower() in _FAILED_FINISHES:
                    message = f"gave up on the reply (finish_reason: {said})"
                    self.failure = self.failure or ModelError(message, transient=True)
            self.finish_reason = str(reason)

    def _add_thoughts_and_calls(self, delta: dict[str, Any], at: float, *, whole: bool) -> None:
        # Some servers send the same text under both names.
        if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
            self._add_content(reasoning, self._reasoning, at)
        self._has_reasoning_content |= delta.get("reasoning_content") is not None
        for detail in sequence(delta.get("reasoning_details")):
            self._add_detail(mapping(detail), whole=whole)
        for piece in sequence(delta.get("tool_calls")):
            self._add_call(mapping(piece), whole=whole)
            self._stream.answer.add(jsontext.dumps(mapping(piece).get("function")), at)

    def _add_content(self, content: Any, into: list[str], at: float) -> None:
        if isinstance(content, str):
            if content:
                into.append(content)
                stream = self._stream
                (stream.answer if into is self._text else stream.reasoning).add(content, at)
            return
        for part in map(mapping, sequence(content)):
            self._add_content(part.get("text"), into, at)
            self._add_content(part.get("thinking"), self._reasoning, at)

    def _add_detail(self, piece: dict[str, Any], *, whole: bool) -> None:
        """OpenRouter streams a block's text in pieces, and then its signature."""
        kind, details = piece.get("type"), self._reasoning_details
        self._stream.is_summarised |= kind in _PARTIAL_REASONING
        last, name = details[-1] if details else {}, _DETAIL_TEXTS.get(str(kind))
        is_same_block = (last.get("type"), last.get("index")) == (kind, piece.get("index"))
        if name and is_same_block and not whole and not last.get("signature"):
            text = f"{last.get(name) or ''}{piece.get(name) or ''}"
            last |= {key: value for key, value in piece.items() if value} | {name: text}
        else:
            details.append(dict(piece))

    def _add_call(self, piece: dict[str, Any], *, whole: bool) -> None:
        function = mapping(piece.get("function"))
        index = piece["index"] if isinstance(piece.get("index"), int) else None
        call_id, name = str(piece.get("id") or ""), str(function.get("name") or "")
        call = None if whole else self._call_at_index.get(index)
        # Some servers give every call the same index, or none: a named piece then starts the next.
        if call is None or (
            name and call.name and (call_id != call.id if call_id else index is None)
        ):
            call = self._call_at_index[index] = _PartialCall()
            self._calls.append(call)
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
        call.extra_content = piece.get("extra_content", call.extra_content)
        if (arguments := function.get("arguments")) is not None:
            call.arguments.append(
                arguments if isinstance(arguments, str) else jsontext.dumps(arguments)
            )


def _only_text(chunk: Any) -> str | None:
    """The first choice's next words, if the chunk says nothing else."""
    try:
        [choice] = chunk["choices"]
        [(name, text)] = choice["delta"].items()
        is_bare = choice["index"] == 0 and [*choice.values()].count(None) == len(choice) - 2
    except (LookupError, TypeError, ValueError, AttributeError):
        return None
    has_news = chunk.get("usage") or "error" in chunk or "x_groq" in chunk
    is_text = name == "content" and type(text) is str and chunk.get("object") != "error"
    return text if is_bare and is_text and not has_news else None


def error_text(body: Any) -> str:
    """The sentence in an error body, wherever this kind of server puts it."""
    if isinstance(body, list) and len(body) == 1 and "error" in mapping(body[0]):
        body = body[0]
    # OpenRouter's own sentence is only "Provider returned error".
    raw = mapping(mapping(mapping(body).get("error")).get("metadata")).get("raw")
    while isinstance(body, dict) and (
        inner := body.get("message") or body.get("error") or body.get("detail")
    ):
        body = inner
    return ": ".join(
        said if isinstance(said, str) else jsontext.dumps(said)
        for said in [body, raw][: 1 + bool(raw)]
    )


def with_details(error: ModelError, body: Any) -> ModelError:
    """With what the server's error body says of its kind."""
    said = mapping(mapping(body).get("error")) or mapping(body)
    details = {name: said[name] for name in ("type", "code", "param") if said.get(name)}
    if NO_QUOTA in details.values():
        error = QuotaSpent(f"{error} ({NO_QUOTA})", status=429)
    error.details = details
    return error


def cut_short(how: str = "ended its stream before the reply was finished") -> ModelError:
    """After a 200 the model may have read the prompt, and thought, without a word."""
    error = ModelError(how, transient=True)
    error.is_uncounted = True
    return error


def not_a_completion(excerpt: str) -> ModelError:
    return ModelError(f"does not answer like an OpenAI-compatible server: {excerpt}")


def reported_error(body: Any) -> ModelError:
    """For an error that came inside a 200 reply."""
    details = mapping(mapping(body).get("error")) or mapping(body)
    code = str(details.get("code"))
    status = int(code) if len(code) == 3 and code.isdecimal() else None
    status = status or _STATUSES.get(code) or _STATUSES.get(str(details.get("type")))
    if status is None:
        transient = details.get("type") != "invalid_request_error"
    else:
        transient = is_retryable_status(status)
    message = f"reported an error in its reply: {error_text(body)}"
    return with_details(ModelError(message, status=status, transient=transient), body)


def _joined(pieces: list[str]) -> str:
    text = "".join(pieces)
    if text.isascii():
        return text
    # A server that counts in UTF-16 can split one character between two chunks.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _tool_call(call: _PartialCall, position: int) -> ToolCall:
    text = _joined(call.arguments).strip() or "{}"
    return ToolCall.read(call.id or f"call_{position}", call.name, text)


def _in_openai_form(call: ToolCall, partial: _PartialCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments_text}
    extra = {"extra_content": partial.extra_content} if partial.extra_content else {}
    return {"id": call.id, "type": "function", "function": function, **extra}
