"""OpenAI's Chat Completions, and the raw prompts that share their form."""

from collections.abc import Iterator
from typing import Any

from synth_ai.inference.assembly import Assembly
from synth_ai.inference.calls import CHAT
from synth_ai.inference.completion import Completion, changed
from synth_ai.inference.dialects.dialect import Dialect, Json
from synth_ai.inference.hints import inject_system_hint
from synth_ai.jsontext import mapping, sequence

_CAPS = frozenset({"max_tokens", "max_completion_tokens"})
_NAMES = frozenset({"role", "id", "type", "finish_reason", "native_finish_reason"})


class Chat(Dialect):
    name = CHAT
    path = "/chat/completions"
    last_line = b"data: [DONE]\n\n"

    def configured(self, request: Json, sampling: Json, hint: str | None) -> Json:
        replaced = () if _CAPS.isdisjoint(sampling) else _CAPS
        body = {name: value for name, value in request.items() if name not in replaced} | sampling
        if body.get("stream"):
            body["stream_options"] = {**mapping(body.get("stream_options")), "include_usage": True}
        return inject_system_hint(body, hint)

    def assembly(self) -> Assembly:
        return _Assembly()

    def document(self, completion: Completion, request: Json) -> Json:
        """One that `policy.chat` got has no document of its own."""
        if completion.document is not None:
            return completion.document
        usage, is_chat = completion.usage, "messages" in request
        counts = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": (usage.input_tokens or 0) + (usage.output_tokens or 0),
        }
        said = {"message": completion.message} if is_chat else {"text": completion.text}
        return {
            "id": "chatcmpl-replayed",
            "object": "chat.completion" if is_chat else "text_completion",
            "created": 0,
            "model": request.get("model"),
            "choices": [{"index": 0, **said, "finish_reason": completion.finish_reason}],
            "usage": None if None in counts.values() else counts,
        }

    def events(self, completion: Completion, request: Json) -> Iterator[Json]:
        head = dict(self.document(completion, request))
        choices, usage = sequence(head.pop("choices", None)), head.pop("usage", None)
        if "messages" in request:
            head["object"] = "chat.completion.chunk"
        for choice in map(mapping, choices):
            last = {name: value for name, value in choice.items() if name != "message"}
            if "message" in choice:
                for delta in _deltas(mapping(choice["message"])):
                    piece = {"index": choice.get("index", 0), "delta": delta, "finish_reason": None}
                    yield {**head, "choices": [piece]}
                last["delta"] = {}
            yield {**head, "choices": [last]}
        if usage:
            yield {**head, "choices": [], "usage": usage}

    def frame(self, data: bytes, event: Json, request: Json) -> bytes:
        # An agent that did not ask for the usage may well read `chunk.choices[0]`.
        is_usage = not event.get("choices") and event.get("usage")
        if is_usage and not mapping(request.get("stream_options")).get("include_usage"):
            return b""
        return b"data: %s\n\n" % data


class RawPrompts(Chat):
    path = "/completions"

    def fault(self, request: Json) -> str | None:
        is_sound = isinstance(request.get("prompt"), str | list) and "messages" not in request
        return None if is_sound else "There must be a `prompt`, and no `messages`."


class _Text(list[str]):
    """The pieces of one string."""


class _Assembly(Assembly):
    """It also keeps all choices and every vendor's own fields, joined as the SDKs join them."""

    def __init__(self) -> None:
        super().__init__()
        self._document: Json = {}
        self._choices: dict[str, Json] = {}
        self._is_whole = False

    def _add_text(self, chunk: Json, text: str, at: float) -> None:
        super()._add_text(chunk, text, at)
        first = self._choices.get("0", {})
        pieces = mapping(first.get("delta")).get("content")
        if type(pieces) is _Text and first.keys() >= chunk["choices"][0].keys():
            self._document |= chunk
            pieces.append(text)
        else:
            self._keep(chunk)

    def _add_chunk(self, chunk: Json, at: float) -> None:
        super()._add_chunk(chunk, at)
        self._keep(chunk)

    def _keep(self, chunk: Json) -> None:
        if not self._is_whole:
            self._document |= chunk
            for choice in map(mapping, sequence(chunk.get("choices"))):
                _join(self._choices.setdefault(str(choice.get("index") or 0), {}), choice)

    def add_whole(self, document: Any, at: float) -> None:
        self._is_whole = True
        super().add_whole(document, at)
        self._document = document

    def _add_call(self, piece: Json, *, whole: bool) -> None:
        if custom := mapping(piece.get("custom")):  # A tool that takes free text.
            function = {"name": custom.get("name"), "arguments": custom.get("input")}
            piece = {**piece, "function": function}
        super()._add_call(piece, whole=whole)

    def completion(self, *, streamed: bool) -> Completion:
        completion, document = super().completion(streamed=streamed), self._document
        if streamed:
            choices = [_whole(choice) for choice in self._choices.values()]
            for choice in choices:
                if "delta" in choice:
                    message = mapping(choice.pop("delta"))
                    choice["message"] = {"role": "assistant", "content": None, **message}
                    document["object"] = "chat.completion"
            document |= {"choices": choices, "usage": self._usage or None}
        return changed(completion, document=document)


def _join(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        before = whole.get(name)
        if value is None:
            whole[name] = before
        elif isinstance(value, str) and name not in _NAMES:
            if not isinstance(before, _Text):
                whole[name] = _Text([value])
            elif name != "name" or before != [value]:  # Some servers repeat a tool's name.
                before.append(value)
        elif isinstance(value, dict):
            whole[name] = inner = mapping(before)
            _join(inner, value)
        elif isinstance(value, list):
            whole[name] = items = before if type(before) is list else []
            if name == "tool_calls":
                _join_calls(items, value)
            else:
                items += value
        elif value != "" or not before:
            whole[name] = value


def _join_calls(calls: list[Json], pieces: list[Any]) -> None:
    for piece in map(mapping, pieces):
        call = next((each for each in calls[::-1] if each.get("index") == piece.get("index")), None)
        # Some servers give every call the same index, or none.
        is_named = bool(mapping(piece.get("function")).get("name"))
        if call is None or (
            is_named
            and (piece["id"] != call.get("id") if piece.get("id") else "index" not in piece)
        ):
            calls.append(call := {})
        _join(call, piece)


def _whole(value: Any) -> Any:
    if isinstance(value, _Text):
        return "".join(value)
    if isinstance(value, dict):
        return {name: _whole(item) for name, item in value.items()}
    return list(map(_whole, value)) if isinstance(value, list) else value


def _deltas(message: Json) -> Iterator[Json]:
    """The reasoning, the text and then each call, as a model writes them."""
    yield {name: value for name, value in message.items() if name not in ("content", "tool_calls")}
    if message.get("content") is not None:
        yield {"content": message["content"]}
    for index, call in enumerate(sequence(message.get("tool_calls"))):
        yield {"tool_calls": [{**mapping(call), "index": index}]}
