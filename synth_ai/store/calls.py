"""The stored model calls: reading them back whole, their totals, and their prices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, select, update

from synth_ai import jsontext
from synth_ai.inference.call_log import Unpacker, completion_from, dialect_of
from synth_ai.inference.calls import ENDED_FIRST, UNCOUNTED, Call
from synth_ai.inference.completion import Usage
from synth_ai.store import tables
from synth_ai.store.bulk import insert_rows
from synth_ai.store.images import Album, whole
from synth_ai.store.lookups import of_last_attempt

# What a row is: a call that was answered, answered from the store, or failed; or else the usage
# that an app stated for calls which it made with a client of its own.
MADE, REPLAYED, FAILED, STATED = "made", "replayed", "failed", "stated"

Cost = Callable[[Any, Any, Any], Any]  # Of input, cached and output tokens.

_calls, _slots, _attempts = tables.calls.c, tables.slots.c, tables.attempts.c


class CallRow(NamedTuple):
    position: int
    sitting: int
    log: int
    number: int
    arm: str
    attempt: int | None  # None for a judge's call, or a warm-up.
    judge: str | None
    role: str
    model: str | None
    status: str
    key: str
    occurrence: int
    started_at: float
    duration_s: float
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    cached_tokens: int | None
    request: dict[str, Any]  # Packed.
    answer: dict[str, Any] | None
    error: str | None
    error_status: int | None
    is_list_priced: bool = False


class Log(NamedTuple):
    """The calls of one attempt or judgement, in the order in which they ended."""

    arm: str
    sitting: int
    number: int  # As in `run_attempts.log`.
    attempt: int | None
    judge: str | None
    calls: list[Call]


class CallTotal(NamedTuple):
    arm: str
    judge: str | None
    role: str
    status: str
    calls: int
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    without_tokens: int
    without_cost: int
    list_priced: int
    uncounted: int  # Failed ones that the server had begun on, and gave no usage for.


_REQUEST = CallRow._fields.index("request")  # The answer follows it. Both are stored as JSON.


def save_calls(connection: Connection, run_id: str, calls: Sequence[CallRow], album: Album) -> None:
    def stored(value: Any) -> str | None:
        return None if value is None else album.take_from(jsontext.dumps(value))

    rows = [(run_id, *_with_texts(call, stored)) for call in calls]
    insert_rows(connection, tables.calls, ("run_id", *CallRow._fields), rows)


def _with_texts(row: Sequence[Any], convert: Callable[[Any], Any]) -> tuple[Any, ...]:
    return (
        *row[:_REQUEST],
        convert(row[_REQUEST]),
        convert(row[_REQUEST + 1]),
        *row[_REQUEST + 2 :],
    )


def logs_at(connection: Connection, run_id: str, positions: Sequence[int]) -> dict[int, list[Log]]:
    """For each slot, its logs from the earliest to the latest."""
    query = select(*(_calls[name] for name in CallRow._fields))
    query = query.where(_calls.run_id == run_id, _calls.position.in_(positions))
    query = query.order_by(_calls.position, _calls.sitting, _calls.log, _calls.number)
    found: dict[int, list[Log]] = {position: [] for position in positions}

    def parsed(text: str | None) -> Any:
        return text and jsontext.loads(whole(connection, text))

    rows = [CallRow._make(_with_texts(row, parsed)) for row in connection.execute(query).all()]
    for (position, sitting, log), group in groupby(rows, lambda row: row[:3]):
        first, *_ = own = list(group)
        if calls := list(_unpacked(own)):
            found[position].append(Log(first.arm, sitting, log, first.attempt, first.judge, calls))
    return found


def logs_of_seed(
    connection: Connection, run_id: str, arms: Sequence[str], seed: int, repeat: int
) -> list[Log]:
    """Those of all the `arms`."""
    positions = select(_slots.position).where(
        _slots.run_id == run_id, _slots.arm.in_(arms), _slots.seed == seed, _slots.repeat == repeat
    )
    logs = logs_at(connection, run_id, connection.scalars(positions).all())
    return [log for each in logs.values() for log in each]


def has_calls(connection: Connection, run_id: str) -> bool:
    return connection.scalar(select(_calls.number).filter_by(run_id=run_id).limit(1)) is not None


def models_of_role(connection: Connection, run_id: str, arm: str, role: str) -> set[str | None]:
    query = select(_calls.model).filter_by(run_id=run_id, arm=arm, role=role, judge=None)
    return set(connection.scalars(query.distinct()))


def call_totals(connection: Connection, run_id: str) -> list[CallTotal]:
    by = (_calls.arm, _calls.judge, _calls.role, _calls.status)
    tokens = _calls.input_tokens + _calls.output_tokens
    sums = (func.sum(_calls[name]) for name in ("input_tokens", "output_tokens", "cost_usd"))
    unknown = (func.count() - func.count(column) for column in (tokens, _calls.cost_usd))
    was_begun = (_calls.error == ENDED_FIRST) | _calls.error.endswith(UNCOUNTED)
    marks = (_calls.is_list_priced, (_calls.status == FAILED) & was_begun)
    marked = (func.count(case((mark, 1))) for mark in marks)
    query = select(*by, func.count(), *sums, *unknown, *marked)
    query = query.where(_calls.run_id == run_id).group_by(*by)
    return [
        # PostgreSQL sums big integers as decimals.
        CallTotal._make([*row[:5], *(None if n is None else int(n) for n in row[5:7]), *row[7:]])
        for row in connection.execute(query.order_by(*by))
    ]


def apply_prices(
    connection: Connection, run_id: str, arms: Mapping[str, str | None], costs: Mapping[str, Cost]
) -> None:
    """Work out the cost of whatever has token counts, in place of any cost that it had.

    `arms` gives the model by which to price what came without its calls.
    """
    if not costs:
        return
    for model, cost_of in costs.items():
        _price(connection, tables.calls, run_id, cost_of, _calls.model == model)
    repriced = (_calls.run_id == run_id, _calls.is_list_priced, _calls.model.in_(costs))
    connection.execute(update(tables.calls).where(*repriced).values(is_list_priced=False))
    for arm, priced_as in arms.items():
        if priced_as is not None and priced_as in costs:
            _price(connection, tables.attempts, run_id, costs[priced_as], _attempts.arm == arm)
            _price(connection, tables.slots, run_id, costs[priced_as], _slots.arm == arm)
    key = {name: _attempts[name] for name in ("run_id", "position", "sitting", "log")}
    unknown = func.count(case((_calls.cost_usd.is_(None) & (_calls.status != FAILED), 1)))
    total = select(case((unknown == 0, func.coalesce(func.sum(_calls.cost_usd), 0))))
    total = total.where(*(_calls[name] == value for name, value in key.items()))
    logged = update(tables.attempts).where(_attempts.run_id == run_id, _attempts.log.is_not(None))
    connection.execute(logged.values(cost_usd=total.scalar_subquery()))
    ended = (_slots.status != "pending", of_last_attempt(_attempts.log).is_not(None))
    slots = update(tables.slots).where(_slots.run_id == run_id, *ended)
    connection.execute(slots.values(cost_usd=of_last_attempt(_attempts.cost_usd)))


def _price(
    connection: Connection, table: Any, run_id: str, cost_of: Cost, test: ColumnElement[bool]
) -> None:
    cached = func.coalesce(table.c.cached_tokens, 0)
    cost = cost_of(table.c.input_tokens, cached, table.c.output_tokens)
    counted = update(table).where(table.c.run_id == run_id, test, cost.is_not(None))
    connection.execute(counted.values(cost_usd=cost))


def _unpacked(rows: Sequence[CallRow]) -> Iterator[Call]:
    unpacker = Unpacker()
    for row in rows:
        usage = Usage(row.input_tokens, row.output_tokens, row.cached_tokens, row.cost_usd)
        request = unpacker.unpack(row.request, row.answer and row.answer["message"])
        if row.status != STATED:
            yield Call(
                row.role,
                request,
                row.started_at,
                row.duration_s,
                completion_from(row.answer, usage) if row.answer else None,
                row.error,
                row.error_status,
                usage,
                row.status == REPLAYED,
                row.key,
                row.occurrence,
                dialect_of(row.request),
                row.is_list_priced,
            )
