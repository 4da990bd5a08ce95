"""Anthropic's Messages."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from synth_ai import jsontext
from synth_ai.inference.assembly import Assembly
from synth_ai.inference.calls import MESSAGES
from synth_ai.inference.completion import Completion, Usage, read_usage
from synth_ai.inference.dialects.dialect import (
    STREAMED,
    Dialect,
    Json,
    TypedAssembly,
    add_to_answer,
    add_tool_call,
    chat_content,
    chat_tool,
    take_cap,
)
from synth_ai.inference.hints import with_hint
from synth_ai.jsontext import mapping, sequence

_VERSION = "2023-06-01"
_ENDINGS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "server_timeout": "time_limit",
}
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_STOP_FIELDS = ("stop_reason", "stop_sequence", "stop_details", "container")
_BESIDE_THE_DELTA = ("context_management", "input_transformations")
_COUNTS = ("input_tokens", "output_tokens", "cached_tokens")


class Messages(Dialect):
    name = MESSAGES
    path = "/messages"

    def configured(self, request: Json, sampling: Json, hint: str | None) -> Json:
        own, output = dict(sampling), {}
        take_cap(own, "max_tokens")
        if stop := own.pop("stop", None):
            own["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        if effort := own.pop("reasoning_effort", None):
            output["effort"] = effort
        if schema := mapping(mapping(own.get("response_format")).get("json_schema")).get("schema"):
            output["format"] = {"type": "json_schema", "schema": schema}
            del own["response_format"]
        if output:
            own["output_config"] = mapping(request.get("output_config")) | output
        if own.get("tool_choice"):
            own["tool_choice"] = _tool_choice(own["tool_choice"])
        if (is_parallel := own.pop("parallel_tool_calls", None)) is not None:
            choice = mapping((request | own).get("tool_choice")) or {"type": "auto"}
            if choice.get("type") != "none":
                own["tool_choice"] = {**choice, "disable_parallel_tool_use": not is_parallel}
        if hint:
            own["system"] = with_hint(request.get("system"), hint)
        return request | own

    def headers(self, agents: Mapping[str, str]) -> dict[str, str]:
        passed = {name: agents.get(name) for name in ("anthropic-version", "anthropic-beta")}
        return {"anthropic-version": _VERSION} | {k: v for k, v in passed.items() if v}

    def assembly(self) -> Assembly:
        return _Assembly()

    def document(self, completion: Completion, request: Json) -> Json:
        return {k: v for k, v in mapping(completion.document).items() if k != STREAMED}

    def events(self, completion: Completion, request: Json) -> Iterator[Json]:
        document = self.document(completion, request)
        unfinished = mapping(mapping(completion.document).get(STREAMED))
        ending = {name: document[name] for name in _STOP_FIELDS if name in document}
        begun = {**document, "content": [], **dict.fromkeys(ending)}
        yield {"type": "message_start", "message": begun}
        for index, block in enumerate(map(mapping, sequence(document.get("content")))):
            empty, deltas = _in_pieces(block, unfinished.get(str(index)))
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        last = {"delta": ending, "usage": mapping(document.get("usage")), **_beside(document)}
        yield {"type": "message_delta", **last}
        yield {"type": "message_stop"}

    def error(self, status: int, message: str, details: Json) -> Json:
        kind = _ERRORS.get(status, "invalid_request_error" if status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message, **details}}

    def as_chat(self, request: Json, document: Json, on_the_server: dict[str, Any]) -> Json:
        system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
        given = map(mapping, system + sequence(request.get("messages")))
        tools = map(mapping, sequence(request.get("tools")))
        return {
            "messages": [each for message in given for each in _chat_messages(message)],
            "tools": [chat_tool(tool, "input_schema") for tool in tools],
        }


class _Assembly(TypedAssembly):
    _KEY = "content"

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[str, Json] = {}
        self._pieces: defaultdict[tuple[str, str], list[str]] = defaultdict(list)

    def completion(self, *, streamed: bool) -> Completion:
        """A compaction is billed, but the reply's own counts leave it out."""
        completion = super().completion(streamed=streamed)
        for step in sequence(self._usage.get("iterations")):
            if mapping(step).get("type") == "compaction":
                usage = _with_more(completion.usage, read_usage(step))
                completion = dataclasses.replace(completion, usage=usage)
        return completion

    def _add_event(self, event: Json, at: float) -> None:
        kind, index, delta = event.get("type"), str(event.get("index")), mapping(event.get("delta"))
        if kind == "content_block_delta":
            self._add_delta(index, delta, at)
        elif kind == "content_block_start":
            self._blocks[index] = dict(mapping(event.get("content_block")))
        elif kind == "content_block_stop" and event.get("incomplete"):
            self._leave_out(index)
        elif kind == "message_start":
            self._document = dict(mapping(event.get("message")))
            self._add_usage(self._document.get("usage"))
        elif kind == "message_delta":
            self._add_usage(event.get("usage"))
            self._document |= {**delta, **_beside(event), "usage": self._usage}
            self._close_blocks()
            self._finish(at)
        elif kind == "message_stop":
            self.is_over = True

    def _add_delta(self, index: str, delta: Json, at: float) -> None:
        block = self._blocks.setdefault(index, {})
        for name, value in delta.items():
            if name == "citation":
                block["citations"] = [*sequence(block.get("citations")), value]
            elif name != "type" and isinstance(value, str):
                self._pieces[index, name].append(value)
                if name != "signature":
                    self._time(value, at, is_reasoning=name == "thinking")

    def _leave_out(self, index: str) -> None:
        """As the SDKs do. The next block may have the same index."""
        self._blocks.pop(index, None)
        for key in [key for key in self._pieces if key[0] == index]:
            del self._pieces[key]

    def _close_blocks(self) -> None:
        while self._pieces:
            (index, name), pieces = self._pieces.popitem()
            block, text = self._blocks[index], "".join(pieces)
            if name != "partial_json":
                block[name] = f"{block.get(name) or ''}{text}"
            elif text:
                try:
                    block["input"] = jsontext.loads(text)
                except ValueError:  # The cap cut it off.
                    place = str(list(self._blocks).index(index))
                    self._document.setdefault(STREAMED, {})[place] = text
        self._document["content"] = list(self._blocks.values())

    def _ending(self) -> str | None:
        reason = self._document.get("stop_reason")
        return _ENDINGS.get(str(reason), str(reason)) if reason else None

    def _answer(self) -> Json:
        unfinished = mapping(self._document.get(STREAMED))
        return _chat_answer(
            [
                {**block, "input": unfinished[str(place)]} if str(place) in unfinished else block
                for place, block in enumerate(_blocks(self._document.get("content")))
            ]
        )


def _beside(holder: Json) -> Json:
    return {name: holder[name] for name in _BESIDE_THE_DELTA if holder.get(name) is not None}


def _with_more(usage: Usage, more: Usage) -> Usage:
    known = {name: count for name in _COUNTS if (count := getattr(usage, name)) is not None}
    sums = {name: count + (getattr(more, name) or 0) for name, count in known.items()}
    return dataclasses.replace(usage, **sums)


def _tool_choice(choice: Any) -> Any:
    if isinstance(choice, str):
        return {"type": "any" if choice == "required" else choice}
    if function := mapping(mapping(choice).get("function")):
        return {"type": "tool", "name": function.get("name")}
    return choice


def _in_pieces(block: Json, unfinished: Any) -> tuple[Json, list[Json]]:
    """A block as a stream opens it, and the deltas that fill it."""
    if "input" in block:
        text = unfinished or jsontext.encode(block["input"]).decode()
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": text}]
    texts = [name for name in ("text", "thinking", "signature") if block.get(name)]
    deltas = [{"type": f"{name}_delta", name: block[name]} for name in texts]
    empty: Json = dict.fromkeys(texts, "")
    for citation in sequence(block.get("citations")):
        empty["citations"] = []
        deltas.append({"type": "citations_delta", "citation": citation})
    return block | empty, deltas


def _blocks(content: Any) -> list[Json]:
    is_text = isinstance(content, str)
    return [{"type": "text", "text": content}] if is_text else list(map(mapping, sequence(content)))


def _chat_messages(message: Json) -> Iterator[Json]:
    blocks = _blocks(message.get("content"))
    if message.get("role") == "assistant":
        yield _chat_answer(blocks)
        return
    for block in blocks:
        if block.get("type") == "tool_result":
            result = chat_content(map(_part, _blocks(block.get("content"))))
            yield {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": result}
    if said := [_part(block) for block in blocks if block.get("type") != "tool_result"]:
        yield {"role": message.get("role"), "content": chat_content(said)}


def _chat_answer(blocks: list[Json]) -> Json:
    answer: Json = {"role": "assistant", "content": None}
    for block in blocks:
        add_to_answer(answer, "content", block.get("text"))
        add_to_answer(answer, "reasoning", block.get("thinking"))
        if str(block.get("type")).endswith("tool_use"):
            add_tool_call(answer, block.get("id"), block.get("name"), block.get("input") or {})
    return answer


def _part(block: Json) -> Json:
    source = mapping(block.get("source"))
    if block.get("type") == "image" and source.keys() & {"url", "data"}:
        url = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
        return {"type": "image_url", "image_url": {"url": url}}
    # The mark for the cache moves on with every turn.
    return {name: value for name, value in block.items() if name != "cache_control"}
