"""Columns of other tables, for a query on the slots.

They are subqueries, each by a whole key. PostgreSQL expects about one row of a run or a name that
is new to it, and so it would plan a join that takes quadratic time.
"""

from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, select

from synth_ai.defaults import OFFICIAL
from synth_ai.store import tables

_slots, _scores = tables.slots.c, tables.scores.c


class ScoreName(NamedTuple):
    """The app's own score, a judge's, or a metric that the app reports."""

    name: str = OFFICIAL
    is_metric: bool = False


def value_of(score: ScoreName) -> ColumnElement[Any]:
    return _slots.score if score == ScoreName() else _of_score(_scores.value, score)


def has_error(score: ScoreName) -> ColumnElement[bool]:
    return _of_score(_scores.error, score).is_not(None)


def is_judged(score: ScoreName) -> ColumnElement[bool]:
    """With a value, an error or an abstention."""
    return _of_score(_scores.position, score).is_not(None)


def of_task(column: Column[Any]) -> ColumnElement[Any]:
    return _look_up(column, seed=_slots.seed)


def of_last_attempt(column: Column[Any], *tests: ColumnElement[bool]) -> ColumnElement[Any]:
    """Of the attempts, or of their replies."""
    return _look_up(column, *tests, position=_slots.position, number=_slots.attempts)


def _of_score(column: Column[Any], score: ScoreName) -> ColumnElement[Any]:
    return _look_up(column, position=_slots.position, **score._asdict())


def _look_up(column: Column[Any], *tests: ColumnElement[bool], **key: Any) -> ColumnElement[Any]:
    return select(column).filter_by(run_id=_slots.run_id, **key).where(*tests).scalar_subquery()
