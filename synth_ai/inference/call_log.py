"""The calls of one attempt as JSON, with a conversation kept once however often it is sent.

A packed request names an earlier call of the log as `after`. It has the first `kept` messages of
that call, whose answer counts as its last one, and then those `added`. Where the next message only
grew, `shared` characters of its text come from there too. Without `parameters`, they are the same.
The items of a Responses request count as its messages, and a `dialect` other than chat is named.
"""

import dataclasses
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from synth_ai.inference.calls import CHAT, Call, Desk
from synth_ai.inference.completion import Completion, Timing, ToolCall, Usage, read_usage
from synth_ai.jsontext import finite, mapping, sequence

Json = dict[str, Any]

_CONVERSATIONS_REMEMBERED = 16
_LEAST_SHARED_CHARACTERS = 64


class _Whole(NamedTuple):
    number: int
    messages: list[Any]  # With the answer.
    parameters: Json


class Packer:
    def __init__(self) -> None:
        self._count = 0
        self._recent: list[_Whole] = []

    def pack(self, request: Json, answer: Json | None, dialect: str = CHAT) -> Json:
        """Of the log's next call. `answer` is the model's message, if it gave one."""
        messages, parameters = _split(request)
        packed: Json = {"added": messages, "parameters": parameters}
        if dialect != CHAT:
            packed["dialect"] = dialect
        overlaps = [(_overlap(each.messages, messages), each) for each in self._recent]
        if overlaps:
            (kept, shared), parent = max(
                reversed(overlaps), key=lambda it: (it[0], it[1].parameters == parameters)
            )
            packed |= {"after": parent.number, "kept": kept, "added": messages[kept:]}
            if shared:
                grown = messages[kept]
                packed["added"][0] = {**grown, "content": grown["content"][shared:]}
                packed["shared"] = shared
            if parent.parameters == parameters:
                del packed["parameters"]
            if kept >= len(parent.messages) - 1:
                self._recent.remove(parent)
        whole = _Whole(self._count, [*messages, answer] if answer else messages, parameters)
        self._recent = [*self._recent[1 - _CONVERSATIONS_REMEMBERED :], whole]
        self._count += 1
        return packed


class Unpacker:
    """The requests that it gives share their messages."""

    def __init__(self) -> None:
        self._wholes: list[_Whole] = []

    def unpack(self, packed: Json, answer: Json | None) -> Json:
        messages, parameters = list(packed["added"]), packed.get("parameters")
        if "after" in packed:
            parent, kept = self._wholes[packed["after"]], packed["kept"]
            if shared := packed.get("shared"):
                text = parent.messages[kept]["content"][:shared] + messages[0]["content"]
                messages[0] = {**messages[0], "content": text}
            messages = parent.messages[:kept] + messages
            parameters = parent.parameters if parameters is None else parameters
        parameters = dict(parameters or {})
        whole = [*messages, answer] if answer else messages
        self._wholes.append(_Whole(len(self._wholes), whole, parameters))
        if parameters.get("input") is True:
            return {**parameters, "input": messages}
        if parameters.get("prompt") is True:
            return {**parameters, "prompt": messages[0]["content"]}
        is_chat = parameters.get("messages") is True
        return {**parameters, "messages": messages} if is_chat else parameters


def dialect_of(packed: Json) -> str:
    return str(packed.get("dialect", CHAT))


class CallLog(Desk):
    """A served app's own log, which goes back with its reply."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: list[Json] = []
        self._packer = Packer()

    def _record(self, call: Call) -> None:
        answer = answer_json(call.completion) if call.completion else None
        self.entries.append(
            {
                **{name: getattr(call, name) for name in ("role", "server", "error", "status")},
                "started_at": call.started_at,
                "duration_s": call.duration_s,
                "request": self._packer.pack(
                    call.request, answer and answer["message"], call.dialect
                ),
                "answer": answer,
                "usage": dataclasses.asdict(call.usage),
            }
        )


def calls_in(entries: Iterable[Any]) -> Iterator[Call]:
    """Of a CallLog. Raises ValueError if it is not one."""
    unpacker = Unpacker()
    try:
        for entry in entries:
            usage = read_usage(entry["usage"])
            completion = completion_from(entry["answer"], usage) if entry["answer"] else None
            request = unpacker.unpack(entry["request"], completion.message if completion else None)
            times = (finite(entry[name]) or 0.0 for name in ("started_at", "duration_s"))
            call = Call(str(entry["role"]), request, next(times), next(times), completion)
            call.error = entry["error"] and str(entry["error"])
            call.status = entry["status"] if type(entry["status"]) is int else None
            call.usage, call.dialect = usage, dialect_of(entry["request"])
            call.server = str(entry.get("server", ""))
            yield call
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"its log of calls cannot be read ({error!r})") from None


def answer_json(completion: Completion) -> Json:
    """All but its usage."""
    timing = {name: getattr(completion.timing, name) for name in Timing.__slots__}
    return {
        "message": completion.message,
        "reasoning": completion.reasoning,
        "finish_reason": completion.finish_reason,
        "timing": timing | {"itl_s": [round(gap, 6) for gap in timing["itl_s"]]},
        **({} if completion.document is None else {"document": completion.document}),
        **({"is_refusal": True} if completion.is_refusal else {}),
    }


def completion_from(answer: Json, usage: Usage) -> Completion:
    message, timing = answer["message"], answer["timing"]
    calls = [
        ToolCall.read(call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in sequence(message.get("tool_calls"))
    ]
    return Completion(
        message["content"] or "",
        answer["reasoning"],
        calls,
        answer["finish_reason"],
        usage,
        message,
        Timing(**{**timing, "itl_s": tuple(timing["itl_s"])}),
        mapping(answer.get("document")) or None,
        is_refusal=answer.get("is_refusal") is True,
    )


def _split(request: Json) -> tuple[list[Any], Json]:
    """A raw prompt counts as one message. True marks the place of what was taken out."""
    if isinstance(request.get("messages"), list):
        return request["messages"], {**request, "messages": True}
    if isinstance(request.get("input"), list):
        return request["input"], {**request, "input": True}
    if "prompt" in request:
        return [{"content": request["prompt"]}], {**request, "prompt": True}
    return [], request


def _overlap(earlier: list[Any], later: list[Any]) -> tuple[int, int]:
    """How many messages begin both, and how many characters begin the next two."""
    kept = 0
    for one, other in zip(earlier, later, strict=False):
        # The order of keys counts, since the record is of what was really sent.
        if one != other or list(mapping(one)) != list(mapping(other)):
            return kept, _shared_text(mapping(one).get("content"), mapping(other).get("content"))
        kept += 1
    return kept, 0


def _shared_text(one: Any, other: Any) -> int:
    if not (isinstance(one, str) and isinstance(other, str)):
        return 0
    if one[:_LEAST_SHARED_CHARACTERS] != other[:_LEAST_SHARED_CHARACTERS]:
        return 0
    lengths = range(min(len(one), len(other)) + 1)
    shared = bisect_left(lengths, True, key=lambda end: one[:end] != other[:end]) - 1
    return shared if shared >= _LEAST_SHARED_CHARACTERS else 0
