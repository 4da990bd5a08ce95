"""Failures by their cause, and the rollouts that scored only after one."""

import re
from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import Connection, Text, func, select

from synth_ai import jsontext
from synth_ai.store import tables
from synth_ai.store.figures import stream
from synth_ai.store.remarks import SAME_ANSWERS

FAILED_SEEDS_LISTED = 8
_MOST_CAUSES = 20
_MOST_OF_A_KIND = 5
_COMPARED_CHARACTERS = 300
_STATUS = re.compile(r"\banswered (\d{3})\b")
_TRIES = re.compile(r" \(tried \d+ times\)$")
_NUMBER_OR_ID = re.compile(r"(?<![\w.-])(?:[\w.-]*\d[\w.-]*|(?:req|chatcmpl|msg|gen)[-_]\w+)")
_QUOTED = re.compile(r"""(?<!\w)(['"]).*(?:\1|$)""", re.DOTALL)
# Faults of the model's server, of the way to the app, or of the set-up.
_NOT_THE_APPS = re.compile(
    r"model_|HTTP (?:404|405|408|429|50[1-4])\b"
    r"|(?:connection|redirects|unauthorised|missing_environment_api_key|launch failed)$"
)

_slots, _attempts = tables.slots.c, tables.attempts.c


class Cause(NamedTuple):
    kind: str
    message: str  # Of the first.
    id: str
    positions: list[int]
    seeds: list[int]  # The first few.


class _Failed(NamedTuple):
    position: int
    seed: int
    message: str


def causes(connection: Connection, run_id: str, arm: str) -> list[Cause]:
    """The commonest first. Messages that differ only in numbers and ids are one cause."""
    query = select(_slots.error_kind, _slots.position, _slots.seed, _slots.error)
    query = query.where(_slots.run_id == run_id, _slots.arm == arm, _slots.status == "failed")
    families = defaultdict[tuple[str, str], list[_Failed]](list)
    for kind, position, seed, error in stream(connection, query.order_by(_slots.seed)):
        status = _STATUS.search(error) if kind.startswith("model_") else None
        message = error[:_COMPARED_CHARACTERS]
        families[kind, status[1] if status else ""].append(_Failed(position, seed, message))
    found = [
        (kind, jsontext.fingerprint([kind, status, gist]), gist, members)
        for (kind, status), failed in families.items()
        for gist, members in _by_message(failed).items()
    ]
    found.sort(key=lambda cause: -len(cause[3]))
    return [
        Cause(
            kind,
            ("" if gist is not None else "Other messages, such as: ")
            + _message(connection, run_id, members[0].position),
            name,
            [each.position for each in members],
            list(dict.fromkeys(each.seed for each in members))[:FAILED_SEEDS_LISTED],
        )
        for kind, name, gist, members in found[:_MOST_CAUSES]
    ]


def after_app_errors(
    connection: Connection, run_id: str, arm: str
) -> list[tuple[int, bool, float | None]]:
    """The seed of each finished slot that met an app's error, whether it scored, and with what."""
    attempts = select(_attempts.position, _attempts.error_kind, _attempts.error).where(
        _attempts.run_id == run_id, _attempts.arm == arm, _attempts.error_kind.is_not(None)
    )
    erred = {row[0] for row in stream(connection, attempts) if _is_apps_error(*row[1:])}
    if not erred:
        return []
    was_replayed = func.coalesce(_slots.remarks.cast(Text), "").contains(f'"{SAME_ANSWERS}"')
    is_new_chance = (_slots.attempts > 1) & ~was_replayed
    slots = select(_slots.position, _slots.seed, _slots.status, _slots.score).where(
        _slots.run_id == run_id,
        _slots.arm == arm,
        (_slots.status == "failed") | ((_slots.status == "scored") & is_new_chance),
    )
    return [
        (seed, status == "scored", score)
        for position, seed, status, score in stream(connection, slots)
        if position in erred
    ]


def count_unreported(connection: Connection, run_id: str, arm: str, has_own_client: bool) -> int:
    """Failed attempts that had begun, and of whose calls the app gave no account.

    Recorded calls come back with any reply, but those of an app's own client only with its result.
    """
    is_silent = _attempts.log.is_(None) & (func.coalesce(_attempts.input_tokens, 0) == 0)
    attempts = select(_attempts.error_kind, _attempts.error).where(
        _attempts.run_id == run_id,
        _attempts.arm == arm,
        _attempts.error_kind.is_not(None),
        is_silent | _attempts.log.is_not(None) if has_own_client else is_silent,
    )
    return sum(
        _is_reply_lost(kind, message) or (has_own_client and _is_apps_error(kind, message))
        for kind, message in stream(connection, attempts)
    )


def _is_reply_lost(kind: str, message: str) -> bool:
    was_connected = kind == "connection" and not message.lower().startswith("cannot connect")
    return was_connected or kind in ("timeout", "reply too large")


def _is_apps_error(kind: str, message: str) -> bool:
    """Whether the model's answers could be the cause, as of a crash, a timeout or a call limit."""
    return not _NOT_THE_APPS.match(kind) or "max_llm_calls" in message


def _by_message(failed: list[_Failed]) -> dict[str | None, list[_Failed]]:
    """Those beyond the few commonest messages are together, under None."""
    gists = {text: _NUMBER_OR_ID.sub("#", _TRIES.sub("", text)) for _, _, text in failed}
    if len(set(gists.values())) > _MOST_OF_A_KIND:  # They may quote what the model said.
        gists = {text: _QUOTED.sub("#", gist) for text, gist in gists.items()}
    groups = defaultdict[str | None, list[_Failed]](list)
    for each in failed:
        groups[gists[each.message]].append(each)
    if len(groups) > _MOST_OF_A_KIND:
        rare = sorted(groups, key=lambda gist: -len(groups[gist]))[_MOST_OF_A_KIND - 1 :]
        others = [each for gist in rare for each in groups.pop(gist)]
        groups[None] = sorted(others, key=lambda each: each.seed)
    return groups


def _message(connection: Connection, run_id: str, position: int) -> str:
    return str(connection.scalar(select(_slots.error).filter_by(run_id=run_id, position=position)))
