"""What a trace is made of."""

from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any


def _now() -> datetime:
    return datetime.now(UTC)


@dataclass
class TimeRecord:
    event_time: float
    message_time: int | None = None


@dataclass
class SessionMessageContent:
    text: str | None = None
    json_payload: str | None = None


@dataclass
class SessionEventMarkovBlanketMessage:
    content: SessionMessageContent
    message_type: str
    time_record: TimeRecord
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass
class BaseEvent:
    system_instance_id: str
    time_record: TimeRecord
    metadata: dict[str, Any] = field(default_factory=dict)
    event_metadata: list[Any] | None = None


@dataclass
class RuntimeEvent(BaseEvent):
    actions: list[int] = field(default_factory=list)


@dataclass
class EnvironmentEvent(BaseEvent):
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    system_state_before: dict[str, Any] | None = None
    system_state_after: dict[str, Any] | None = None


@dataclass
class LMCAISEvent(BaseEvent):
    """One call to a language model."""

    model_name: str = ""
    provider: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cost_usd: float | None = None
    latency_ms: int | None = None
    span_id: str | None = None
    trace_id: str | None = None
    system_state_before: dict[str, Any] | None = None
    system_state_after: dict[str, Any] | None = None
    call_records: list[Any] = field(default_factory=list)


@dataclass
class SessionTimeStep:
    """One turn. Its two lists repeat items of the session's histories."""

    step_id: str = ""
    step_index: int = 0
    timestamp: datetime = field(default_factory=_now)
    turn_number: int | None = None
    events: list[BaseEvent] = field(default_factory=list)
    markov_blanket_messages: list[SessionEventMarkovBlanketMessage] = field(default_factory=list)
    step_metadata: dict[str, Any] = field(default_factory=dict)
    completed_at: datetime | None = None


@dataclass
class SessionTrace:
    session_id: str = ""
    created_at: datetime = field(default_factory=_now)
    session_time_steps: list[SessionTimeStep] = field(default_factory=list)
    event_history: list[BaseEvent] = field(default_factory=list)
    markov_blanket_message_history: list[SessionEventMarkovBlanketMessage] = field(
        default_factory=list
    )
    metadata: dict[str, Any] = field(default_factory=dict)
    session_metadata: list[dict[str, Any]] | None = None

    def to_dict(self) -> dict[str, Any]:
        """The trace as new dicts and lists. Other values, dates among them, are not copied."""
        copy: dict[str, Any] = _copy(self)
        return copy


_LEAVES = frozenset({str, int, float, bool, type(None), datetime})


def _copy(value: Any) -> Any:
    # Several times faster than `dataclasses.asdict`, which deep-copies every leaf.
    kind = type(value)
    if kind is list:
        return [item if type(item) in _LEAVES else _copy(item) for item in value]
    if kind is not dict:
        declared = getattr(kind, "__dataclass_fields__", None)
        if declared is None:
            return value
        if kind.__module__ == __name__ and len(value.__dict__) == len(declared):
            value = value.__dict__
        else:
            value = {each.name: getattr(value, each.name) for each in fields(value)}
    return {key: item if type(item) in _LEAVES else _copy(item) for key, item in value.items()}
