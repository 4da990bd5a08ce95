"""A tracer's database.

Apps make a tracer for every rollout. All tracers of one database share a connection, on a thread
of its own, so that an app which blocks or is cancelled cannot leave a transaction open.
"""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from synth_ai.redaction import Redactor
from synth_ai.store.database import Database
from synth_ai.store.location import parse_location
from synth_ai.store.traces import live, rows
from synth_ai.store.traces.live import Items, LiveSession
from synth_ai.task.json import to_jsonable
from synth_ai.task.tracing_utils import resolve_tracing_db_url
from synth_ai.tracing_v3.abstractions import SessionTimeStep, SessionTrace

T = TypeVar("T")

_DEFAULT_PATH = "traces/task_app_traces.db"


@dataclass
class _Shared:
    database: Database
    opened: asyncio.Task[None]
    users: int = 0


_shared: dict[object, _Shared] = {}
_starting = threading.Lock()


class TraceStorage:
    def __init__(self, url: str | None) -> None:
        if not url and (os.environ.get("TURSO_LOCAL_DB_URL") or os.environ.get("SQLD_DB_PATH")):
            url = resolve_tracing_db_url()
        self._location = url or str(Path(_DEFAULT_PATH).absolute())
        self._place = parse_location(self._location)
        self._redactor = Redactor.from_environment()
        self._shared: _Shared | None = None
        self._trace: SessionTrace | None = None
        self._session = LiveSession("", "")
        self._sent = (0, 0, 0)

    async def open(self) -> None:
        await _in_background(self._database())

    async def close(self) -> None:
        await _in_background(self._release())

    async def get_session_trace(self, session_id: str) -> dict[str, Any] | None:
        """The stored session with its counts, metadata and steps."""

        async def read() -> dict[str, Any] | None:
            return await (await self._database()).read(live.read_session, session_id)

        return await _in_background(read())

    async def save(self, trace: SessionTrace, ended: Sequence[SessionTimeStep] = ()) -> LiveSession:
        """Write what the trace has gained since the last call, and the ends of these steps."""
        if trace is not self._trace:
            name = (rows.label(trace.session_id) or "")[: rows.MAX_ID_LENGTH]
            self._trace, self._sent = trace, (0, 0, 0)
            self._session = LiveSession(name, trace.created_at.isoformat())
        session = self._session
        steps, events = trace.session_time_steps, trace.event_history
        messages = trace.markov_blanket_message_history
        sent, self._sent = self._sent, (len(steps), len(events), len(messages))

        changed_steps = {step.step_index: step for step in (*steps[sent[0] :], *ended)}
        new_events = self._unsent(events, sent[1])
        for event in new_events.values():
            event["turn_number"] = _turn_of(trace, event)
        items = (
            self._plain(trace.metadata),
            {position: self._plain(_outline(step)) for position, step in changed_steps.items()},
            new_events,
            self._unsent(messages, sent[2]),
        )

        async def append() -> None:
            session.absorb(await (await self._database()).write(live.append, session, *items))

        await _in_background(append())
        return session

    async def add_outcome_reward(self, reward: dict[str, Any]) -> int | None:
        return await self._write(live.add_outcome_reward, self._session, self._plain(reward))

    async def add_event_reward(self, reward: dict[str, Any]) -> int | None:
        return await self._write(live.add_event_reward, self._session, self._plain(reward))

    def _unsent(self, items: Sequence[Any], start: int) -> Items:
        return dict(enumerate(map(self._plain, items[start:]), start))

    def _plain(self, value: Any) -> Any:
        return self._redactor.tree(to_jsonable(value))

    async def _write(self, change: Callable[..., T], *args: Any) -> T:
        async def write() -> T:
            return await (await self._database()).write(change, *args)

        return await _in_background(write())

    async def _database(self) -> Database:
        if self._shared is None:
            if self._place not in _shared:
                database = Database(self._location)
                _shared[self._place] = _Shared(database, asyncio.create_task(database.open()))
            self._shared = _shared[self._place]
            self._shared.users += 1
        shared = self._shared
        try:
            await shared.opened
        except Exception:
            await self._release()
            raise
        return shared.database

    async def _release(self) -> None:
        if shared := self._shared:
            self._shared = None
            shared.users -= 1
            if not shared.users:
                del _shared[self._place]
                await shared.database.close()


def _outline(step: SessionTimeStep) -> dict[str, Any]:
    """The step with placeholders for its items, of which only the number is stored."""
    return {
        **vars(step),
        "events": [None] * len(step.events),
        "markov_blanket_messages": [None] * len(step.markov_blanket_messages),
    }


def _turn_of(trace: SessionTrace, event: dict[str, Any]) -> Any:
    name = rows.step_name(event.get("metadata"))
    steps = reversed(trace.session_time_steps) if name else ()
    return to_jsonable(next((step.turn_number for step in steps if step.step_id == name), None))


async def _in_background(work: Coroutine[Any, Any, T]) -> T:
    with _starting:
        loop = _background_loop(os.getpid())
    return await asyncio.shield(asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop)))


@functools.cache
def _background_loop(_process_id: int) -> asyncio.AbstractEventLoop:
    _shared.clear()  # A forked child has neither its parent's thread nor its connections.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="synth-ai-tracer", daemon=True).start()
    return loop
