"""The columns that are read of a run hold what was stored, and agree with SQL's own totals."""

import asyncio
import random

import numpy as np
import pytest
from sqlalchemy import select

from synth_ai.store import figures, tables
from synth_ai.store.batches import Attempt, Batch, Score, save_batch
from synth_ai.store.database import open_database
from synth_ai.store.lookups import ScoreName
from synth_ai.store.record import Run, RunArm
from synth_ai.store.results import ArmResults, RunScores
from synth_ai.store.runs import PlannedSlot, create_run
from synth_ai.store.search import Selection, find_rollouts, metric_names

ARMS = ("a", "b")
JUDGES = [ScoreName("alike"), ScoreName("nul\0")]
METRICS = [ScoreName(name, True) for name in ("Z", "alike", *"bcdefghi")]
VALUES = (0.0, 0.1 + 0.2, -1e300, 5e-324, None)


def store_run(connection, names):
    """With every kind of gap, and its slots in no order."""
    rng, batch = random.Random(0), Batch()
    seeds = (-(2**63), -1, *range(12), 2**63 - 1)
    slots = [PlannedSlot(arm, seed, n) for arm in ARMS for seed in seeds for n in range(3)]
    rng.shuffle(slots)
    run = Run("eval", None, None, [RunArm(arm, None) for arm in ARMS], {}, id="run")
    create_run(connection, run, [], slots)
    for position, slot in enumerate(slots):
        status = rng.choice(["scored"] * 4 + ["failed", "pending"])
        start = (position, 1, slot.arm, 1, 0.0, rng.random(), 3, rng.choice([4, None]), 0.5)
        score = rng.choice(VALUES) if status == "scored" else None
        batch.attempts.append(Attempt(*start, None, None, None, status, score, 1.0, None, None))
        for name in rng.sample(names, len(names) - 1) if status == "scored" else ():
            value = rng.choice(VALUES)
            error = rng.choice([f"error {position}", None]) if value is None else None
            paid = rng.choice([(), (), (0.25,), (0.5, 7, 1), (0.75, 7, 1, 0.125)])
            said = Score(position, *name, value, None, error, *([] if name.is_metric else paid))
            batch.scores.append(said)
    save_batch(connection, run.id, batch)
    return slots, batch


def on(trace_db, work):
    async def main():
        async with open_database(trace_db) as database:
            await database.write(work)

    asyncio.run(main())


def with_none(column):
    return [None if np.isnan(value) else value for value in column.tolist()]


@pytest.mark.parametrize("metrics", [0, 2, 10])
@pytest.mark.parametrize("is_expected", [False, True])
def test_columns_hold_what_was_stored(trace_db, metrics, is_expected, monkeypatch):
    monkeypatch.setattr("synth_ai.store.columns._ROWS_AT_ONCE", 16)
    names = [*JUDGES, *METRICS[:metrics]]

    def check(connection):
        slots, batch = store_run(connection, [*names, ScoreName("dropped")])
        stored = {(s.position, s.name, s.is_metric): s for s in batch.scores}
        scores = RunScores(connection, "run")
        if is_expected:
            scores.expect(names)
        for arm in ARMS:
            results = ArmResults(connection, "run", arm, scores, is_expected)
            own = [each for each in batch.attempts if each.arm == arm and each.status == "scored"]
            own.sort(key=lambda each: slots[each.position])
            identities = zip(*(each.tolist() for each in results.identities()), strict=True)
            assert list(identities) == [(a.position, *slots[a.position][1:3]) for a in own]
            assert with_none(results.values(ScoreName())) == [each.score for each in own]
            tokens, cost, _ = results.costs(is_timed=False)
            assert tokens.seeds.tolist() == [slots[a.position].seed for a in own if a.output_tokens]
            assert (set(tokens.values), cost.values.tolist()) == ({7}, [0.5] * len(own))
            assert results.counts == pytest.approx(figures.arm_counts(connection, "run")[arm])
            totals = {each.score: each for each in figures.score_counts(connection, "run", arm)}
            for name in names:
                said = [stored.get((each.position, *name)) for each in own]
                assert with_none(results.values(name)) == [each and each.value for each in said]
                erring = [slots[each.position].seed for each in said if each and each.error]
                failed = results.judged(name).results.failed_seeds.tolist()
                assert failed == results.official.failed_seeds.tolist() + erring
                assert results.score_counts(name) == totals[name]

    on(trace_db, check)


def test_columns_are_read_while_another_query_is_under_way(trace_db):
    def check(connection):
        store_run(connection, JUDGES)
        first = ArmResults(connection, "run", "a").latencies.tolist()
        with connection.execute(select(tables.slots.c.seed)) as unfinished:
            unfinished.fetchone()
            assert ArmResults(connection, "run", "a").latencies.tolist() == first != []

    on(trace_db, check)


def test_metrics_are_named_in_order_and_apart_from_judges(trace_db):
    def check(connection):
        store_run(connection, [*JUDGES, *METRICS])
        assert metric_names(connection, "run", 99) == [each.name for each in METRICS]
        assert metric_names(connection, "run", 2) == ["Z", "alike"]
        assert metric_names(connection, "another", 2) == []

    on(trace_db, check)


@pytest.mark.parametrize("descending", [False, True])
def test_naming_the_arms_changes_no_page_of_rollouts(trace_db, descending):
    def check(connection):
        slots, _ = store_run(connection, JUDGES)
        selection, sign = Selection(descending=descending, every_arm=ARMS), -1 if descending else 1
        order = sorted((sign * s.seed, s.repeat, s.arm, at) for at, s in enumerate(slots))
        for start in (0, 7, 85):
            page = [at for *_, at in order[start : start + 10]]
            assert find_rollouts(connection, "run", selection, start, 10) == (len(slots), page)

    on(trace_db, check)
