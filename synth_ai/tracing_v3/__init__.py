"""Trace types, and a tracer that records them."""

from synth_ai.tracing_v3.abstractions import (
    BaseEvent,
    EnvironmentEvent,
    LMCAISEvent,
    RuntimeEvent,
    SessionEventMarkovBlanketMessage,
    SessionMessageContent,
    SessionTimeStep,
    SessionTrace,
    TimeRecord,
)
from synth_ai.tracing_v3.session_tracer import SessionTracer

__all__ = [
    "BaseEvent",
    "EnvironmentEvent",
    "LMCAISEvent",
    "RuntimeEvent",
    "SessionEventMarkovBlanketMessage",
    "SessionMessageContent",
    "SessionTimeStep",
    "SessionTrace",
    "SessionTracer",
    "TimeRecord",
]
