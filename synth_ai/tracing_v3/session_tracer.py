"""Recording one trace at a time, in memory and, if asked, in a database."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from synth_ai import jsontext
from synth_ai.task.json import to_jsonable
from synth_ai.tracing_v3.abstractions import (
    BaseEvent,
    SessionEventMarkovBlanketMessage,
    SessionMessageContent,
    SessionTimeStep,
    SessionTrace,
    TimeRecord,
)

if TYPE_CHECKING:
    from synth_ai.tracing_v3._storage import TraceStorage


class SessionTracer:
    """Writes each item as it is recorded.

    With `auto_save=False` the trace stays in memory until `initialize()`, a reward call or
    `end_session(save=True)` opens the database.
    """

    def __init__(
        self,
        hooks: None = None,
        db_url: str | None = None,
        auto_save: bool = True,
        storage: None = None,
        storage_config: None = None,
    ) -> None:
        if hooks is not None or storage is not None or storage_config is not None:
            raise TypeError("hooks, storage and storage_config are not supported. Pass db_url.")
        self.db_url = db_url
        self.auto_save = auto_save
        self.db: TraceStorage | None = None
        self._current_trace: SessionTrace | None = None
        self._current_step: SessionTimeStep | None = None

    @property
    def current_session(self) -> SessionTrace | None:
        return self._current_trace

    @property
    def current_step(self) -> SessionTimeStep | None:
        return self._current_step

    async def initialize(self) -> None:
        """Open the database, and write what has been recorded so far."""
        await self._storage()

    async def close(self) -> None:
        if db := self.db:
            self.db = None
            await db.close()

    async def start_session(
        self, session_id: str | None = None, metadata: dict[str, Any] | None = None
    ) -> str:
        if self._current_trace is not None:
            raise RuntimeError("A session is already open. End it before starting another.")
        session_id = session_id or f"session_{os.urandom(6).hex()}"
        self._current_trace = SessionTrace(session_id, metadata=metadata or {})
        if self.auto_save or self.db:
            await self._save()
        return session_id

    async def end_session(self, save: bool | None = None) -> SessionTrace:
        trace = self._trace()
        for step in trace.session_time_steps:
            step.completed_at = step.completed_at or datetime.now(UTC)
        try:
            if save or (save is None and (self.auto_save or self.db)):
                await self._save(final=True)
        finally:
            self._current_trace = self._current_step = None
        return trace

    @asynccontextmanager
    async def session(
        self,
        session_id: str | None = None,
        metadata: dict[str, Any] | None = None,
        save: bool | None = None,
    ) -> AsyncIterator[str]:
        started = await self.start_session(session_id, metadata)
        try:
            yield started
        finally:
            await self.end_session(save)

    async def start_timestep(
        self, step_id: str, turn_number: int | None = None, metadata: dict[str, Any] | None = None
    ) -> SessionTimeStep:
        steps = self._trace().session_time_steps
        step = SessionTimeStep(
            step_id, len(steps), turn_number=turn_number, step_metadata=metadata or {}
        )
        steps.append(step)
        self._current_step = step
        if self.db:
            await self._save()
        return step

    async def end_timestep(self, step_id: str | None = None) -> None:
        trace, step = self._trace(), self._current_step
        if step_id is not None:
            step = next(
                (s for s in reversed(trace.session_time_steps) if s.step_id == step_id), None
            )
            if step is None:
                raise ValueError(f"The session has no step {step_id!r}.")
        if step is None:
            return
        step.completed_at = step.completed_at or datetime.now(UTC)
        if step is self._current_step:
            self._current_step = None
        if self.db:
            await self.db.save(trace, ended=[step])

    @asynccontextmanager
    async def timestep(
        self, step_id: str, turn_number: int | None = None, metadata: dict[str, Any] | None = None
    ) -> AsyncIterator[SessionTimeStep]:
        step = await self.start_timestep(step_id, turn_number, metadata)
        try:
            yield step
        finally:
            await self.end_timestep(step_id)

    async def record_event(self, event: BaseEvent) -> int | None:
        """Returns the event's row id, or None without a database."""
        trace = self._trace()
        added: dict[str, Any] = {"enriched": True, "hook_version": "1.0"}
        if step := self._current_step:
            added = {"step_id": step.step_id, **added}
            step.events.append(event)
        event.metadata = {**(event.metadata or {}), **added}
        trace.event_history.append(event)
        if not self.db:
            return None
        position = len(trace.event_history) - 1
        return (await self.db.save(trace)).event_ids[position]

    async def record_message(
        self,
        content: Any,
        message_type: str,
        event_time: float | None = None,
        message_time: int | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> int | None:
        """Returns the message's row id, or None without a database."""
        trace = self._trace()
        if isinstance(content, str):
            content = SessionMessageContent(content)
        elif not isinstance(content, SessionMessageContent):
            content = SessionMessageContent(json_payload=jsontext.dumps(to_jsonable(content)))
        when = TimeRecord(time.time() if event_time is None else event_time, message_time)
        message = SessionEventMarkovBlanketMessage(
            content, message_type, when, dict(metadata or {})
        )
        if step := self._current_step:
            message.metadata["step_id"] = step.step_id
            step.markov_blanket_messages.append(message)
        trace.markov_blanket_message_history.append(message)
        if not self.db:
            return None
        position = len(trace.markov_blanket_message_history) - 1
        return (await self.db.save(trace)).message_ids[position]

    async def record_outcome_reward(
        self,
        *,
        total_reward: float,
        achievements_count: int,
        total_steps: int,
        reward_metadata: dict[str, Any] | None = None,
    ) -> int | None:
        """Returns the row id, or None for a reward that is not a finite number."""
        self._trace()
        reward = {
            "total_reward": total_reward,
            "achievements_count": achievements_count,
            "total_steps": total_steps,
            "reward_metadata": reward_metadata,
        }
        return await (await self._storage()).add_outcome_reward(reward)

    async def record_event_reward(
        self,
        *,
        event_id: int | None,
        message_id: int | None = None,
        turn_number: int | None = None,
        reward_value: float = 0.0,
        reward_type: str | None = None,
        key: str | None = None,
        annotation: dict[str, Any] | None = None,
        source: str | None = None,
    ) -> int | None:
        """Returns the row id, or None without an event id or a finite reward."""
        self._trace()
        reward = {
            "event_id": event_id,
            "message_id": message_id,
            "turn_number": turn_number,
            "reward_value": reward_value,
            "reward_type": reward_type,
            "key": key,
            "annotation": annotation,
            "source": source,
        }
        return await (await self._storage()).add_event_reward(reward)

    def _trace(self) -> SessionTrace:
        if self._current_trace is None:
            raise RuntimeError("No session is open. Call start_session() first.")
        return self._current_trace

    async def _save(self, *, final: bool = False) -> None:
        trace = self._trace()
        db = self.db or await self._storage()
        await db.save(trace, ended=trace.session_time_steps if final else ())

    async def _storage(self) -> "TraceStorage":
        if self.db is None:
            from synth_ai.tracing_v3._storage import TraceStorage

            self.db = TraceStorage(self.db_url)
        db = self.db
        await (db.open() if self._current_trace is None else db.save(self._current_trace))
        return db
