"""The stored texts of a run's rollouts, with JSON left unparsed, for a search to read through."""

from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, Select, Text, select

from synth_ai.store import tables
from synth_ai.store.figures import plain_rows
from synth_ai.store.lookups import of_last_attempt
from synth_ai.store.tables import restored

Among = Collection[int] | None  # Positions, or None for all.

_ROWS_AT_ONCE = 64  # Each may be large.

_slots, _scores, _tasks = tables.slots.c, tables.scores.c, tables.tasks.c
_attempts, _calls = tables.attempts.c, tables.calls.c


def replies(connection: Connection, run_id: str, among: Among) -> Iterator[Any]:
    """Every slot's position, seed, kind of error, error and reply."""
    texts = (*_slots["error_kind", "error"], of_last_attempt(tables.replies.c.body))
    query = select(_slots.position, _slots.seed, *(text.cast(Text) for text in texts))
    for position, seed, kind, error, reply in _rows(connection, query, _slots, run_id, among):
        yield position, seed, kind and restored(kind), error and restored(error), restored(reply)


def tasks(connection: Connection, run_id: str, among: Among) -> Iterator[Any]:
    """Each seed, with the JSON of its metadata."""
    query = select(_tasks.seed, _tasks.metadata.cast(Text)).where(_tasks.metadata.is_not(None))
    if among is not None:
        seeds = _rows(connection, select(_slots.seed), _slots, run_id, among)
        query = query.where(_tasks.seed.in_([seed for (seed,) in seeds]))
    return _rows(connection, query, _tasks, run_id, None)


def judgements(connection: Connection, run_id: str, judge: str, among: Among) -> Iterator[Any]:
    """The position of each that has an error or a reason, with each of those."""
    query = select(_scores.position, _scores.error.cast(Text), _scores.reason.cast(Text))
    query = query.filter_by(name=judge, is_metric=False)
    for position, error, reason in _rows(connection, query, _scores, run_id, among):
        if error:
            yield position, restored(error)
        if reason:
            yield position, restored(reason)


def failed_attempts(connection: Connection, run_id: str, among: Among) -> Iterator[Any]:
    """The position, kind of error, error and detail of each."""
    texts = (text.cast(Text) for text in _attempts["error_kind", "error", "detail"])
    query = select(_attempts.position, *texts).where(_attempts.error_kind.is_not(None))
    rows = _rows(connection, query, _attempts, run_id, among)
    return ((position, *map(restored, said)) for position, *said in rows)


def calls(
    connection: Connection, run_id: str, among: Among
) -> Iterator[tuple[int, str, str | None]]:
    """The position, packed request and answer of the calls of each slot's latest attempt."""
    key = _calls["position", "sitting", "log"]
    query = select(*key, _calls.request.cast(Text), _calls.answer.cast(Text))
    query = query.where(_calls.attempt.is_not(None)).order_by(*(each.desc() for each in key))
    for position, rows in groupby(_rows(connection, query, _calls, run_id, among), lambda r: r[0]):
        _, latest = next(groupby(rows, lambda row: row[1:3]))
        yield from ((position, row[3], row[4]) for row in latest)


def _rows(
    connection: Connection, query: Select[*tuple[Any, ...]], columns: Any, run_id: str, among: Among
) -> Iterator[Any]:
    query = query.where(columns.run_id == run_id)
    if among is not None:
        query = query.where(columns.position.in_(among))
    return plain_rows(connection, query, _ROWS_AT_ONCE)
