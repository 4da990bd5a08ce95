"""Rows of the trace tables, from the parts of a trace as JSON. No input makes these raise."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from synth_ai import jsontext
from synth_ai.jsontext import NUMBER, finite, mapping, sequence
from synth_ai.store.traces.tables import MESSAGE_TYPES

Row = tuple[Any, ...]

# PostgreSQL cannot index much longer keys.
MAX_ID_LENGTH = 256
# Far below 64 bits, so that the views can add such numbers up.
_MAX_INTEGER = 2**48
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_AS_STORED = re.compile(r"\d{4}-\d\d-\d\dT(?!24)\d\d:\d\d:\d\d\.\d{6}\+00:00")

SESSION_COLUMNS = (
    *("session_id", "created_at"),
    *("num_timesteps", "num_events", "num_messages", "metadata"),
)
STEP_COLUMNS = (
    *("session_id", "step_id", "step_index", "turn_number", "started_at", "completed_at"),
    *("num_events", "num_messages", "step_metadata"),
)
EVENT_COLUMNS = (
    *("session_id", "timestep_id", "event_type", "system_instance_id", "event_time"),
    *("message_time", "metadata", "event_metadata", "system_state_before", "system_state_after"),
    *("reward", "terminated", "truncated"),
    *("model_name", "provider", "input_tokens", "output_tokens", "total_tokens", "cost_usd"),
    *("latency_ms", "span_id", "trace_id", "call_records"),
)
MESSAGE_COLUMNS = (
    *("session_id", "timestep_id", "message_type", "content"),
    *("event_time", "message_time", "metadata"),
)
OUTCOME_COLUMNS = (
    *("session_id", "total_reward", "achievements_count", "total_steps"),
    *("created_at", "reward_metadata"),
)
_NO_REWARD = (None,) * 3
_NO_CALL = (None,) * 10
_ROLES = {"action": "assistant", **{kind: kind for kind in MESSAGE_TYPES}}


def step_values(step: dict[str, Any], position: int, now: str) -> Row:
    """The STEP_COLUMNS after `session_id`."""
    index, name = integer(step.get("step_index")), step_name(step)
    return (
        f"step-{position}" if name is None else name,
        position if index is None else index,
        integer(step.get("turn_number")),
        timestamp(step.get("timestamp")) or now,
        timestamp(step.get("completed_at")),
        len(sequence(step.get("events"))),
        len(sequence(step.get("markov_blanket_messages"))),
        json_text(step.get("step_metadata")) or "{}",
    )


def step_name(holder: Any) -> str | None:
    """The `step_id` of a step, or of an item's metadata."""
    name = label(holder.get("step_id")) if isinstance(holder, dict) else None
    return name and name[:MAX_ID_LENGTH]


def event_values(event: dict[str, Any]) -> Row | None:
    """The EVENT_COLUMNS after `timestep_id`, or None for an event of no known kind."""
    if "llm_request" in event or "llm_response" in event:
        event = _as_model_event(event)
    metadata = mapping(event.get("metadata"))
    reward: Row = _NO_REWARD
    call: Row = _NO_CALL
    if "actions" in event:
        kind, metadata = "runtime", {**metadata, "actions": event["actions"]}
    elif "reward" in event or "terminated" in event or "truncated" in event:
        kind = "environment"
        ended = bool(event.get("terminated")), bool(event.get("truncated"))
        reward = (finite(event.get("reward", 0.0)), *ended)
    elif "model_name" in event or "provider" in event or "call_records" in event:
        kind, call = "cais", _call_values(event)
    else:
        return None
    return (
        kind,
        label(event.get("system_instance_id")),
        *_times(event),
        json_text(metadata),
        json_text(event.get("event_metadata")),
        json_text(event.get("system_state_before")),
        json_text(event.get("system_state_after")),
        *reward,
        *call,
    )


def message_values(message: dict[str, Any]) -> Row:
    """The MESSAGE_COLUMNS after `timestep_id`."""
    content = message.get("content")
    if isinstance(content, dict) and ("text" in content or "json_payload" in content):
        content = content.get(key := "json_payload" if content.get("json_payload") else "text")
    else:
        key = "text"
    if not isinstance(content, str):
        key, content = (key, "") if content is None else ("json_payload", json_text(content) or "")
    kind = message.get("message_type")
    return (
        _ROLES.get(kind.lower(), "system") if isinstance(kind, str) else "system",
        content,
        *_times(message),
        json_text({**mapping(message.get("metadata")), key: content}),
    )


def chat_messages(conversation: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A conversation in OpenAI's form as the messages of a trace."""
    for message in map(mapping, conversation):
        role, content = message.get("role"), message.get("content")
        if not content and message.get("tool_calls"):
            content = {"tool_calls": message["tool_calls"]}
        yield {
            "message_type": "tool_result" if role == "tool" else role,
            "content": {"text": content},
            "metadata": {k: v for k, v in message.items() if k not in ("role", "content")},
        }


def integer(value: Any) -> int | None:
    if isinstance(value, NUMBER) and -_MAX_INTEGER < value < _MAX_INTEGER:
        return int(value)
    return None


def label(value: Any) -> str | None:
    """Short text that any database can hold."""
    if isinstance(value, str):
        return value if value.isprintable() else _UNSTORABLE.sub("\ufffd", value)
    return None if value is None or integer(value) is None else str(value)


def timestamp(value: Any) -> str | None:
    """An ISO 8601 date or Unix seconds, as UTC text that sorts by time."""
    try:
        if isinstance(value, str):
            moment = datetime.fromisoformat(value)
            if _AS_STORED.fullmatch(value):
                return value
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        elif isinstance(value, NUMBER):
            moment = datetime.fromtimestamp(value, UTC)
        else:
            return None
    except (ValueError, OverflowError, OSError):
        return None
    return moment.isoformat()


def now() -> str:
    return datetime.now(UTC).isoformat()


def json_text(value: Any) -> str | None:
    try:
        return None if value is None else jsontext.dumps(value)
    except (TypeError, ValueError, RecursionError):
        return None


def json_object(text: Any) -> dict[str, Any]:
    """A stored `metadata` column, whoever wrote it."""
    try:
        return mapping(jsontext.loads(text))
    except (TypeError, ValueError):
        return {}


def _times(item: dict[str, Any]) -> Row:
    record = mapping(item.get("time_record"))
    return finite(record.get("event_time")), integer(record.get("message_time"))


def _call_values(event: dict[str, Any]) -> Row:
    dollars = finite(event.get("cost_usd"))
    return (
        label(event.get("model_name")),
        label(event.get("provider")),
        integer(event.get("input_tokens")),
        integer(event.get("output_tokens")),
        integer(event.get("total_tokens")),
        # Rounded first, since 0.29 * 100 is just under 29.
        None if dollars is None else integer(round(dollars * 100, 6)),
        integer(event.get("latency_ms")),
        label(event.get("span_id")),
        label(event.get("trace_id")),
        json_text(event.get("call_records") or None),
    )


def _as_model_event(event: dict[str, Any]) -> dict[str, Any]:
    """An `lm_call` event of the later SDKs in the form of 0.2.17."""
    request, response = mapping(event.get("llm_request")), mapping(event.get("llm_response"))
    usage, called_at = mapping(response.get("usage")), timestamp(event.get("timestamp"))
    seconds = datetime.fromisoformat(called_at).timestamp() if called_at else None
    return {
        "time_record": {"event_time": seconds},
        "model_name": response.get("model") or request.get("model"),
        "input_tokens": usage.get("prompt_tokens", usage.get("input_tokens")),
        "output_tokens": usage.get("completion_tokens", usage.get("output_tokens")),
        "total_tokens": usage.get("total_tokens"),
        "call_records": [{"llm_request": request, "llm_response": response}],
        **event,
    }
