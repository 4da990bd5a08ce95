"""What there is to say of a rollout beside its score: how its replies ended, and any warning."""

from collections import Counter
from typing import Any

from sqlalchemy import Connection, Text, bindparam, func, or_, select, update

from synth_ai import jsontext
from synth_ai.inference.completion import BLOCKED, CUT_SHORT
from synth_ai.jsontext import mapping, sequence
from synth_ai.store import tables
from synth_ai.store.figures import MAYBE_NO_CALLS, pages
from synth_ai.store.lookups import of_last_attempt

Remarks = dict[str, int]  # How often each applies.

CUT, FILTERED, UNFINISHED, MASKED = "cut_short", "blocked", "without_finish_reason", "masked"
SAME_ANSWERS = "same_answers"  # A later attempt that was given the earlier ones' answers.
WARNING = "warning: "  # Followed by the app's sentence.
_MOST_WARNINGS = 8
_WARNING_CHARACTERS = 400

_slots = tables.slots.c


def remarks_on(report: dict[str, Any], maskings: int = 0) -> Remarks | None:
    """`report` is a reply's `pipeline_metadata`, or the same keys in a failure."""
    found: Remarks = {MASKED: maskings} if maskings else {}
    for call in map(mapping, sequence(report.get("calls"))):
        if "finish_reason" in call and (name := _ending(call)):
            found[name] = found.get(name, 0) + 1
    if report.get("maybe_no_calls") is True:
        found[MAYBE_NO_CALLS] = 1
    for text in sequence(report.get("warnings"))[:_MOST_WARNINGS]:
        found[f"{WARNING}{str(text)[:_WARNING_CHARACTERS]}"] = 1
    return found or None


def total_remarks(connection: Connection, run_id: str, arm: str) -> Counter[str]:
    """Over the last attempt of each slot."""
    text = _slots.remarks.cast(Text)
    query = select(text, func.count()).filter(
        _slots.run_id == run_id, _slots.arm == arm, _slots.remarks.is_not(None)
    )
    totals = Counter[str]()
    for remarks, slots in connection.execute(query.group_by(text)):
        totals.update({name: times * slots for name, times in jsontext.loads(remarks).items()})
    return totals


def remark_on_stored_replies(connection: Connection) -> None:
    """For slots that were stored before they had remarks or cached tokens."""
    body = of_last_attempt(tables.replies.c.body)
    endings = ("null", *(f'"{reason}"' for reason in sorted(CUT_SHORT | BLOCKED)))
    marks = [f'"finish_reason":{ending}' for ending in endings]
    marks += [f'"cached_tokens":{digit}' for digit in range(1, 10)]
    wanted = or_(*(tables.replies.c.body.contains(mark, autoescape=True) for mark in marks))
    query = select(_slots.run_id, _slots.position, _slots.attempts, body)
    query = query.where(of_last_attempt(tables.replies.c.body, wanted).is_not(None))
    rows = []
    for page in pages(connection, query, size=32):
        for run_id, position, number, text in page:
            report = mapping(mapping(jsontext.loads(text)).get("pipeline_metadata"))
            calls = map(mapping, sequence(report.get("calls")))
            cached = sum(int(jsontext.finite(call.get("cached_tokens")) or 0) for call in calls)
            place = {"run": run_id, "place": position, "last": number}
            rows.append(place | {"cached": cached or None, "said": remarks_on(report)})
    if not rows:
        return
    for table, number in (
        (tables.slots, _slots.attempts),
        (tables.attempts, tables.attempts.c.number),
    ):
        change = update(table).values(cached_tokens=bindparam("cached"))
        if table is tables.slots:
            change = change.values(remarks=bindparam("said"))
        key = (table.c.run_id == bindparam("run"), table.c.position == bindparam("place"))
        connection.execute(change.where(*key, number == bindparam("last")), rows)


def _ending(call: dict[str, Any]) -> str | None:
    if call.get("is_refusal") is True:
        return FILTERED
    if not call["finish_reason"]:
        return UNFINISHED
    reason = str(call["finish_reason"]).lower()
    return CUT if reason in CUT_SHORT else FILTERED if reason in BLOCKED else None
