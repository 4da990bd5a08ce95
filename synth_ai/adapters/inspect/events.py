"""The model calls in a logged sample, as we would have stored them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from inspect_ai.event import ModelEvent
from inspect_ai.log import EvalSample
from inspect_ai.model import ChatMessage, ModelUsage

from synth_ai import jsontext
from synth_ai.inference.calls import POLICY, Call, request_key
from synth_ai.inference.completion import Completion, Timing, Usage

_SAMPLING = {"temperature", "top_p", "top_k", "max_tokens", "seed", "reasoning_effort"}


def calls_of(sample: EvalSample, policy_model: str) -> Iterator[Call]:
    asked = Counter[str]()
    for event in sample.events:
        if isinstance(event, ModelEvent):
            call = _call(event, event.role or (POLICY if event.model == policy_model else "other"))
            call.key = request_key(call)
            call.occurrence = asked[call.key]
            asked[call.key] += 1
            yield call


def usage_of(usage: ModelUsage | None) -> Usage:
    """Inspect counts cached tokens apart from the input."""
    if usage is None:
        return Usage()
    cached = usage.input_tokens_cache_read
    whole = usage.input_tokens + (cached or 0) + (usage.input_tokens_cache_write or 0)
    return Usage(whole, usage.output_tokens, cached, usage.total_cost)


def as_openai(message: ChatMessage) -> dict[str, Any]:
    """Nothing that it refers to is fetched."""
    written: dict[str, Any] = {"role": message.role, "content": message.text}
    parts = [] if isinstance(message.content, str) else message.content
    if images := [part.image for part in parts if part.type == "image"]:
        shown = ({"type": "image_url", "image_url": {"url": image}} for image in images)
        written["content"] = [{"type": "text", "text": message.text}, *shown]
    if message.role == "tool":
        written["tool_call_id"] = message.tool_call_id
        if message.error:
            written["content"] = f"Error: {message.error.message}"
    if message.role == "assistant" and message.tool_calls:
        written["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.function, "arguments": jsontext.dumps(call.arguments)},
            }
            for call in message.tool_calls
        ]
    return written


def _call(event: ModelEvent, role: str) -> Call:
    request = {"model": event.model, "messages": list(map(as_openai, event.input))}
    request |= event.config.model_dump(include=_SAMPLING, exclude_none=True)
    described = {"name", "description", "parameters"}
    if tools := [tool.model_dump(include=described, exclude_none=True) for tool in event.tools]:
        request["tools"] = [{"type": "function", "function": tool} for tool in tools]
    output, seconds = event.output, event.working_time or event.output.time or 0.0
    call = Call(role, request, event.timestamp.timestamp(), seconds, usage=usage_of(output.usage))
    call.is_replayed = event.cache == "read"
    if event.error or event.pending or not output.choices:
        call.error = event.error or output.error or "The log has no answer to this call."
        return call
    message = output.message
    parts = [] if isinstance(message.content, str) else message.content
    thought = "\n".join(p.reasoning for p in parts if p.type == "reasoning" and not p.redacted)
    said = as_openai(message) | {"content": message.text}
    call.completion = Completion(
        message.text, thought or None, [], output.stop_reason, call.usage, said, Timing(seconds)
    )
    return call
