"""OpenAI's Responses."""

from collections.abc import Iterable, Iterator
from typing import Any

from synth_ai.inference.assembly import Assembly, reported_error
from synth_ai.inference.calls import RESPONSES
from synth_ai.inference.completion import Completion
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
from synth_ai.inference.errors import ModelError
from synth_ai.inference.hints import with_hint
from synth_ai.jsontext import mapping, sequence

_ECHOED = ("instructions", "tools")  # Every reply repeats them, so they are not stored with it.
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# Those that the agent must carry out.
_OWN_CALLS = (
    *("function_call", "custom_tool_call", "computer_call"),
    *("shell_call", "local_shell_call", "apply_patch_call"),
)
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation", "code", "queries")
# `response.failed` has no status, so only its code says that another try would fail too.
_FAULTS_OF_THE_REQUEST = (
    *("context_length_exceeded", "invalid_prompt", "bio_policy", "misalignment_policy_violation"),
    *("invalid_image", "invalid_image_format", "invalid_base64_image", "invalid_image_url"),
    *("invalid_image_mode", "image_too_large", "image_too_small", "image_file_too_large"),
    *("image_parse_error", "image_content_policy_violation", "unsupported_image_media_type"),
    *("empty_image_file", "image_file_not_found"),
)
_ENDINGS = {
    "max_output_tokens": "length",
    "max_messages": "length",
    "reasoning_deadline_exceeded": "time_limit",
}
_INSTEAD_OF_INPUT = frozenset({"prompt", "previous_response_id", "conversation"})
# The streamed field of an item or a part of this type, and the name of its events.
_STREAMS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
    "output_text": ("text", "response.output_text"),
    "refusal": ("refusal", "response.refusal"),
    "reasoning_text": ("text", "response.reasoning_text"),
    "summary_text": ("text", "response.reasoning_summary_text"),
}
_PARTS = {"summary": "response.reasoning_summary_part", "content": "response.content_part"}


class Responses(Dialect):
    name = RESPONSES
    path = "/responses"

    def fault(self, request: Json) -> str | None:
        if request.get("background"):
            return "A `background` response cannot be recorded."
        given = request.get("input", "" if request.keys() & _INSTEAD_OF_INPUT else 0)
        is_items = isinstance(given, list) and all(isinstance(each, dict) for each in given)
        if is_items or isinstance(given, str):
            return None
        return "`input` must be text or a list of objects."

    def configured(self, request: Json, sampling: Json, hint: str | None) -> Json:
        own = dict(sampling)
        take_cap(own, "max_output_tokens")
        if effort := own.pop("reasoning_effort", None):
            own["reasoning"] = {**mapping(request.get("reasoning")), "effort": effort}
        if form := own.pop("response_format", None):
            own["text"] = {**mapping(request.get("text")), "format": _flat(form, "json_schema")}
        if "tool_choice" in own:
            own["tool_choice"] = _flat(own["tool_choice"], "function")
        if hint:
            own["instructions"] = with_hint(request.get("instructions"), hint)
        return request | own

    def assembly(self) -> Assembly:
        return _Assembly()

    def document(self, completion: Completion, request: Json) -> Json:
        document = {name: request[name] for name in _ECHOED if name in request}
        document = {"tools": [], **document, **mapping(completion.document)}
        document.pop(STREAMED, None)
        return document

    def events(self, completion: Completion, request: Json) -> Iterator[Json]:
        document = self.document(completion, request)
        items = mapping(completion.document).get(STREAMED) or document.get("output")
        begun: Json = {
            "response": {**document, "status": "in_progress", "output": [], "usage": None}
        }
        events: list[Json] = [
            {"type": f"response.{name}", **begun} for name in ("created", "in_progress")
        ]
        for place, item in enumerate(map(mapping, sequence(items))):
            events += [{**event, "output_index": place} for event in _events_of(item)]
        ending = "incomplete" if document.get("status") == "incomplete" else "completed"
        events.append({"type": f"response.{ending}", "response": document})
        return ({**event, "sequence_number": number} for number, event in enumerate(events))

    def error_event(self, status: int, message: str, details: Json) -> Json:
        # The API's own event is flat, but the SDKs raise only for one that holds an `error`.
        error = self.error(status, message, details)
        return {**error["error"], "type": "error", "sequence_number": 0, **error}

    def as_chat(self, request: Json, document: Json, on_the_server: dict[str, Any]) -> Json:
        given = request.get("input")
        new = [{"role": "user", "content": given}] if isinstance(given, str) else sequence(given)
        items = list(on_the_server.get(str(request.get("previous_response_id")), ()))
        for item in map(mapping, new):
            is_reference = item.get("type") in ("item_reference", None) and "role" not in item
            items += on_the_server.get(str(item.get("id")), ()) if is_reference else [item]
        output = list(map(mapping, sequence(document.get("output"))))
        on_the_server |= {str(item["id"]): [item] for item in output if item.get("id")}
        if document.get("id"):
            on_the_server[str(document["id"])] = items + output
        if instructions := request.get("instructions"):
            items = [{"role": "system", "content": instructions}, *items]
        tools = [chat_tool(mapping(each), "parameters") for each in sequence(request.get("tools"))]
        return {"messages": _messages(items), "tools": tools}


class _Assembly(TypedAssembly):
    _KEY = "output"

    def __init__(self) -> None:
        super().__init__()
        self._items: list[Any] = []

    def _add_event(self, event: Json, at: float) -> None:
        kind = str(event.get("type"))
        if kind.endswith(".delta"):
            self._stream.is_summarised |= "reasoning_summary" in kind
            self._time(event.get("delta"), at, is_reasoning="reasoning" in kind)
        elif kind == "response.output_item.done":
            self._items.append(event.get("item"))
        elif kind in _LAST_EVENTS:
            self.is_over, document = True, dict(mapping(event.get("response")))
            document["output"] = document.get("output") or self._items
            # An agent may send back the items as they were streamed, which can differ.
            if self._items and self._items != document["output"]:
                document[STREAMED] = self._items
            self.add_whole(document, at)

    def _finish(self, at: float) -> None:
        self._document = {k: v for k, v in self._document.items() if k not in _ECHOED}
        items = map(mapping, sequence(self._document.get("output")))
        parts = (mapping(part) for item in items for part in sequence(item.get("content")))
        self._is_refusal = any(part.get("refusal") for part in parts)
        super()._finish(at)

    def billed(self, error: ModelError) -> ModelError:
        if error.details.get("code") in _FAULTS_OF_THE_REQUEST:
            error.transient, error.status = False, 400
        return super().billed(error)

    def _ending(self) -> str | None:
        document = self._document
        if document.get("status") in ("failed", "cancelled"):
            raise reported_error({"error": f"the response's status is `{document['status']}`"})
        if document.get("status") == "incomplete":
            reason = str(mapping(document.get("incomplete_details")).get("reason") or "length")
            return _ENDINGS.get(reason, reason)
        kinds = (mapping(item).get("type") for item in sequence(document.get("output")))
        return "tool_calls" if any(kind in _OWN_CALLS for kind in kinds) else "stop"

    def _answer(self) -> Json:
        answer: Json = {}
        for item in sequence(self._document.get("output")):
            _add_item(answer, mapping(item))
        return answer


def _flat(value: Any, inner: str) -> Any:
    """Chat nests what Responses put beside the `type`."""
    if inner not in mapping(value):
        return value
    return {"type": value.get("type"), **mapping(value[inner])}


def _messages(items: Iterable[Json]) -> list[Json]:
    messages: list[Json] = []
    for item in items:
        if str(item.get("type")).endswith("_output"):
            call_id, result = item.get("call_id") or item.get("id"), _content(item.get("output"))
            messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
        elif item.get("role", "assistant") != "assistant":
            messages.append({"role": item["role"], "content": _content(item.get("content"))})
        else:
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            _add_item(messages[-1], item)
    return messages


def _add_item(answer: Json, item: Json) -> None:
    kind, content = str(item.get("type", "message")), item.get("content")
    if kind == "message":
        for part in map(mapping, sequence(content) or [{"text": content}]):
            add_to_answer(answer, "content", part.get("text") or part.get("refusal"))
    elif kind == "reasoning":
        parts = map(mapping, sequence(content) or sequence(item.get("summary")))
        add_to_answer(answer, "reasoning", "\n\n".join(str(p.get("text") or "") for p in parts))
    elif kind.endswith("_call"):
        given = (item[name] for name in _ARGUMENTS if item.get(name) is not None)
        call_id = item.get("call_id") or item.get("id")
        add_tool_call(answer, call_id, item.get("name") or kind, next(given, {}))


def _content(content: Any) -> Any:
    if not isinstance(content, list | dict):
        return content
    return chat_content(map(_part, map(mapping, sequence(content) or [content] * bool(content))))


def _part(part: Json) -> Json:
    if isinstance(part.get("image_url"), str):
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    return {"type": "text", "text": part["text"]} if "text" in part else part


def _events_of(item: Json) -> Iterator[Json]:
    lists = {name: item[name] for name in _PARTS if isinstance(item.get(name), list)}
    begun: Json = _emptied(item) | {name: [] for name in lists}
    yield {"type": "response.output_item.added", "item": begun}
    of_item = {"item_id": item.get("id")}
    yield from _streamed(item, of_item)
    for name, parts in lists.items():
        for index, part in enumerate(map(mapping, parts)):
            place = {**of_item, f"{name}_index": index}
            yield {"type": f"{_PARTS[name]}.added", **place, "part": _emptied(part)}
            yield from _streamed(part, place)
            yield {"type": f"{_PARTS[name]}.done", **place, "part": part}
    yield {"type": "response.output_item.done", "item": item}


def _emptied(holder: Json) -> Json:
    stream = _STREAMS.get(str(holder.get("type")))
    return {**holder, stream[0]: ""} if stream else holder


def _streamed(holder: Json, place: Json) -> Iterator[Json]:
    if stream := _STREAMS.get(str(holder.get("type"))):
        field, name = stream
        more: Json = {"logprobs": []} if holder["type"] == "output_text" else {}
        more |= {"name": holder["name"]} if "name" in holder else {}
        yield {"type": f"{name}.delta", **place, "delta": holder.get(field), **more}
        yield {"type": f"{name}.done", **place, field: holder.get(field), **more}
