"""A model whose answers follow from the request alone, so that two harnesses get the same."""

import json
import re
import zlib

from tests.model_server import document


def answer(request):
    """`weak` adds wrongly where n is a multiple of 3, and any other model where it is one of 6."""
    body = request.body
    messages, offered = body["messages"], [t["function"]["name"] for t in body.get("tools", ())]
    text = "\n".join(_text(message) for message in messages)
    if "irline" in text or "customer" in text:
        return _airline(body, text, offered)
    n = int(re.search(r"What is (\d+) \+", text)[1])
    total = 2 * n + (n % (3 if body["model"] == "weak" else 6) == 0)
    if "GRADE" in text:
        is_right = re.search(rf"\b{2 * n}\s+\[END SUBMISSION", text)
        return reply(f"GRADE: {'P' if n == 4 else 'C' if is_right else 'I'}")
    if letter := re.search(rf"^([A-D])\) {total}$", text, re.MULTILINE):
        return reply(f"ANSWER: {letter[1]}")
    if offered and (messages[-1]["role"] != "tool" or n == 7):
        return reply(None, ("add", "{broken" if n == 8 else {"a": n, "b": total - n}))
    if offered:
        return reply(f"It is {_text(messages[-1])}")
    return reply(str(total) if n % 2 else f"The sum is {total}")


def _airline(body, text, offered):
    """The agent looks a user up, and cancels any reservation that the customer names."""
    messages = body["messages"]
    if not offered:
        if any(message["role"] == "assistant" for message in messages):
            return reply("###STOP###")
        return reply(f"Please help. {' '.join(re.findall(r'[A-Z0-9]{6}', text)[:1])}")
    if messages[-1]["role"] == "tool":
        return reply("That is done.")
    named = re.findall(r"\b[A-Z0-9]{6}\b", _text(messages[-1]))
    if named and zlib.crc32(named[0].encode()) % 2:
        return reply(None, ("cancel_reservation", {"reservation_id": named[0]}))
    return reply(None, ("list_all_airports", {}))


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def reply(text, *calls):
    message = {"role": "assistant", "content": text}
    for name, arguments in calls:
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call = {"id": "call_1", "type": "function"}
        message["tool_calls"] = [call | {"function": {"name": name, "arguments": written}}]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 0, "model": "scripted"}
    return document({**head, "choices": [choice], "usage": usage})
