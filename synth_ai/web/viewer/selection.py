"""From the parameters of an address to the rollouts that it means."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from sqlalchemy import Connection

from synth_ai.errors import ConfigError
from synth_ai.report.labels import NO_LABEL, Labels, read_labels
from synth_ai.report.search import Search
from synth_ai.store.failures import causes
from synth_ai.store.figures import task_identities
from synth_ai.store.lookups import ScoreName
from synth_ai.store.record import Run
from synth_ai.store.search import (
    MEASURES,
    OPERATORS,
    Condition,
    Measure,
    Selection,
    metric_names,
)
from synth_ai.web.viewer.visit import Visit

MAX_SEARCH = 200
MAX_CONDITIONS = 20
_MOST_METRICS = 1000
_NAMED = re.compile(r"(metric)?\[(.*)\]", re.DOTALL)
_CONDITION = re.compile(
    rf"((?:metric)?\[.*\]|[^<>=!]+?)\s*({'|'.join(OPERATORS)})=?\s*([^<>=]+)", re.DOTALL
)


async def selection_of(visit: Visit, run: Run) -> Selection:
    """Less any condition or order that cannot be read. Raises ConfigError past a limit."""
    asked = visit.asked
    tests = [text for text in asked.getlist("where") if text.strip()]
    search, sort = visit.text("q"), visit.text("sort") or "seed"
    if len(tests) > MAX_CONDITIONS or any(len(t) > MAX_SEARCH for t in (search or "", *tests)):
        raise ConfigError(
            f"A search or a condition has at most {MAX_SEARCH} characters, and there are at most "
            f"{MAX_CONDITIONS} conditions."
        )
    status = visit.text("status")
    if status not in (None, "scored", "failed", "pending"):
        raise ConfigError("A status is scored, failed or pending.")
    conditions = []
    for text in tests:
        with _or_dropped(visit, "where", text):
            conditions.append(await _condition(visit, run, text.strip()))
    order: tuple[Measure, bool] = ("seed", False)
    with _or_dropped(visit, "sort", sort):
        order = (await _measure(visit, run, sort.removeprefix("-")), sort.startswith("-"))
    seeds = None
    if "group" in asked and (key := asked.get("group_by")):
        find = partial(visit.database.read, _seeds_of_group, run.id, key, asked["group"])
        seeds = await visit.selections.get([run], ("group", key, asked["group"]), find)
    positions = None
    if search:
        holding = partial(visit.database.read, Search(search).positions, run)
        positions = await visit.selections.get([run], ("search", search), holding)
    if (cause := asked.get("like")) and asked.get("cause"):
        alike = await visit.database.read(_failed_alike, run, cause)
        positions = alike if positions is None else alike & positions
    return Selection(
        arm=asked.get("arm") or None,
        status=status,
        cause=asked.get("cause") or None,
        erring_judge=asked.get("judge_error") or None,
        conditions=tuple(conditions),
        seeds=seeds,
        positions=positions,
        sort=order[0],
        descending=order[1],
    )


def whole_number(text: str) -> int | None:
    """If it is one that the store can hold."""
    return int(text) if re.fullmatch("-?[0-9]{1,19}", text) and abs(int(text)) < 2**63 else None


@contextmanager
def _or_dropped(visit: Visit, name: str, value: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        visit.drop(name, value, str(error))


async def _condition(visit: Visit, run: Run, text: str) -> Condition:
    try:
        match = _CONDITION.fullmatch(text)
        if match and math.isfinite(value := float(match[3])):
            measure = await _measure(visit, run, match[1])
            return Condition(measure, match[2], whole_number(match[3]) or value)
    except ValueError:
        pass
    raise ConfigError(f"`{text}` is not a condition. Write one like official<0.5 or latency>=10.")


async def _measure(visit: Visit, run: Run, text: str) -> Measure:
    if text in MEASURES:
        return text
    is_metric, name = named.groups() if (named := _NAMED.fullmatch(text)) else (None, text)
    known = [] if is_metric else list(run.judges)
    if name not in known:
        known += await visit.database.read(metric_names, run.id, _MOST_METRICS)
    if name not in known:
        raise ConfigError(
            f"This run has no `{name}`. It has: {', '.join([*MEASURES, *known[:40]])}."
        )
    return ScoreName(name, is_metric=bool(is_metric) or name not in run.judges)


def _failed_alike(connection: Connection, run: Run, cause_id: str) -> set[int]:
    found = (cause for arm in run.arms for cause in causes(connection, run.id, arm.name))
    return {position for cause in found if cause.id == cause_id for position in cause.positions}


def _seeds_of_group(connection: Connection, run_id: str, key: str, label: str) -> set[int]:
    labels = read_labels(connection, run_id, "group_by", key) or Labels()
    seeds = labels.seeds_of(label)
    if label == NO_LABEL:
        every = {seed for seed, _, _ in task_identities(connection, run_id)}
        seeds |= every.difference(labels.seeds.tolist())
    return seeds
