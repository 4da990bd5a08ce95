"""A ModelServer's replies in all three dialects, streamed or not, as the vendors document them."""

import itertools
import json
import re

from tests.model_server import DONE, document, stream

_ids = itertools.count()


def dialect_of(request):
    return request.path.partition("?")[0].rpartition("/")[2]


def speaks(text="", *, call=None, tokens=(10, 3), thinking=""):
    """`call` is a tool's name and its arguments."""

    def reply(request):
        write = {"completions": _chat, "responses": _responses, "messages": _messages}
        whole, parts = write[dialect_of(request)](request.body, text, call, tokens, thinking)
        return stream(*parts) if request.body.get("stream") else document(whole)

    return reply


class Adder:
    """Has the tool `add` work out "What is A + B?", and repeats its result. `bad` is one off."""

    def __init__(self):
        self.billed = []

    def __call__(self, request):
        body = request.body
        turns = body.get("messages") or body["input"]
        a, b = map(int, re.search(r"What is (\d+) \+ (\d+)", json.dumps(turns)).groups())
        result = _tool_result(turns)
        self.billed.append((body["model"], a, result is not None))
        if result is None:
            return speaks(call=("add", {"a": a, "b": b}), thinking="Use the tool.")
        return speaks(f"It is {result + (body['model'] == 'bad')}", tokens=(20, 4))


def _tool_result(turns):
    last = {} if isinstance(turns, str) else turns[-1]
    if last.get("role") == "tool" or last.get("type") == "function_call_output":
        return int(last.get("content") or last["output"])
    content = last.get("content")
    if isinstance(content, list) and content[-1]["type"] == "tool_result":
        result = content[-1]["content"]
        return int(result if isinstance(result, str) else result[0]["text"])
    return None


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def _named(events):
    return [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode() for each in events]


def _chat(body, text, call, tokens, thinking):
    head = {"id": f"chatcmpl-{next(_ids)}", "created": 1, "model": body["model"]}
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    usage["total_tokens"] = sum(tokens)
    message, deltas = {"role": "assistant", "content": text or None}, [{"role": "assistant"}]
    if thinking:
        message["reasoning_content"] = thinking
        deltas += [{"reasoning_content": half} for half in _halves(thinking)]
    deltas += [{"content": half} for half in _halves(text)]
    if call:
        named, arguments = {"id": f"call_{next(_ids)}", "type": "function"}, json.dumps(call[1])
        message["tool_calls"] = [{**named, "function": {"name": call[0], "arguments": arguments}}]
        pieces = [{**named, "function": {"name": call[0], "arguments": ""}}]
        pieces += [{"function": {"arguments": half}} for half in _halves(arguments)]
        deltas += [{"tool_calls": [{"index": 0, **piece}]} for piece in pieces]
    finish = "tool_calls" if call else "stop"
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    chunk = {**head, "object": "chat.completion.chunk"}
    chunks = [{**chunk, "choices": [choice]} for choice in choices]
    if body.get("stream_options", {}).get("include_usage"):
        chunks.append({**chunk, "choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    return whole, [*chunks, DONE]


def _responses(body, text, call, tokens, thinking):
    number, output, events = next(_ids), [], []

    def add(item, empty, inner):
        place = {"output_index": len(output)}
        events.append({"type": "response.output_item.added", **place, "item": item | empty})
        events.extend({**each, **place, "item_id": item["id"]} for each in inner)
        events.append({"type": "response.output_item.done", **place, "item": item})
        output.append(item)

    if thinking:
        summary = [{"type": "summary_text", "text": thinking}]
        add({"type": "reasoning", "id": f"rs_{number}", "summary": summary}, {}, [])
    if text:
        part, first = {"type": "output_text", "text": text, "annotations": []}, {"content_index": 0}
        inner = [{"type": "response.content_part.added", **first, "part": part | {"text": ""}}]
        inner += [
            {"type": "response.output_text.delta", **first, "delta": half, "logprobs": []}
            for half in _halves(text)
        ]
        inner.append({"type": "response.content_part.done", **first, "part": part})
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]}
        add(item | {"status": "completed"}, {"content": []}, inner)
    if call:
        item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}"}
        item |= {"name": call[0], "arguments": json.dumps(call[1]), "status": "completed"}
        kind = "response.function_call_arguments.delta"
        inner = [{"type": kind, "delta": half} for half in _halves(item["arguments"])]
        add(item, {"arguments": ""}, inner)
    usage = {"input_tokens": tokens[0], "output_tokens": tokens[1], "total_tokens": sum(tokens)}
    usage["input_tokens_details"] = {"cached_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    whole = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": body["model"]}
    whole |= {"tools": body.get("tools", []), "tool_choice": "auto", "parallel_tool_calls": True}
    begun = {**whole, "status": "in_progress", "output": []}
    whole |= {"status": "completed", "output": output, "usage": usage}
    events.insert(0, {"type": "response.created", "response": begun})
    events.append({"type": "response.completed", "response": whole})
    return whole, _named({**each, "sequence_number": n} for n, each in enumerate(events))


def _messages(body, text, call, tokens, thinking):
    number, content, events = next(_ids), [], []

    def add(block, empty, deltas):
        at = {"index": len(content)}
        events.append({"type": "content_block_start", **at, "content_block": block | empty})
        events.extend({"type": "content_block_delta", **at, "delta": each} for each in deltas)
        events.append({"type": "content_block_stop", **at})
        content.append(block)

    if thinking:
        deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(thinking)]
        deltas.append({"type": "signature_delta", "signature": "signed"})
        block = {"type": "thinking", "thinking": thinking, "signature": "signed"}
        add(block, {"thinking": "", "signature": ""}, deltas)
    if text:
        deltas = [{"type": "text_delta", "text": half} for half in _halves(text)]
        add({"type": "text", "text": text}, {"text": ""}, deltas)
    if call:
        halves = _halves(json.dumps(call[1]))
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": call[0], "input": call[1]}
        add(block, {"input": {}}, [{"type": "input_json_delta", "partial_json": h} for h in halves])
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": body["model"]}
    ending = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": tokens[0], "output_tokens": tokens[1]}
    begun = {**head, "content": [], **dict.fromkeys(ending), "usage": usage | {"output_tokens": 1}}
    events[:0] = [{"type": "message_start", "message": begun}, {"type": "ping"}]
    events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": tokens[1]}})
    events.append({"type": "message_stop"})
    return {**head, "content": content, **ending, "usage": usage}, _named(events)
