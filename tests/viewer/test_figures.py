"""Scores fall in their bins, and seeds get their labels."""

import asyncio

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from synth_ai.report.labels import NO_LABEL, Labels, read_labels
from synth_ai.report.shapes import score_bins
from synth_ai.stats.results import Results, seed_column
from synth_ai.store.database import open_database
from synth_ai.store.figures import have_same_tasks, same_seeds
from synth_ai.store.record import Run
from synth_ai.store.runs import Task, create_run
from synth_ai.web.charts import Scale

ANY = st.floats(allow_nan=False, allow_infinity=False)


@given(st.lists(ANY | st.floats(0, 1) | st.integers(0, 12).map(float), min_size=1, max_size=40))
def test_each_score_is_in_one_bin_and_on_the_axis(values):
    bins, scale = score_bins(values, (0, 1), 24), Scale(values)
    assert len(bins) <= 24
    for value in values:
        assert sum(b.low <= value < b.high or (b.is_closed and value == b.high) for b in bins) == 1
        assert 0 <= scale.share(value) <= 1


def test_labels_are_read_across_pages_gaps_and_types(trace_db):
    seeds = [*range(-3, 2500), *range(2600, 7000, 2), 2**62]
    values = ["a", 'b,\\"\0é', 7, True, None]
    tasks = [Task(seed, None, None, {"kind": values[seed % 5]}, None) for seed in seeds]
    tasks[0] = Task(-3, None, None, {"kind": "own"}, {"kind": "from the taskset"})
    tasks[1] = Task(-2, None, None, None, None)
    run = Run("eval", None, None, [], {})

    async def labels():
        async with open_database(trace_db) as database:
            await database.write(create_run, run, tasks, [])
            return await database.read(read_labels, run.id, "group_by", "kind")

    found = asyncio.run(labels())
    texts = {"a": "a", values[1]: values[1], 7: "7", True: "true"}
    expected = {seed: texts[values[seed % 5]] for seed in seeds[2:] if seed % 5 != 4}
    labelled = {seed: name for name in found.names for seed in found.seeds_of(name)}
    assert labelled == {-3: "from the taskset", **expected}
    others = [-9, -2, 4, 2601, 2**62 + 1]
    assert groups_of(found, others) == {NO_LABEL: others}


def test_runs_share_their_seeds_only_if_each_is_the_same_task(trace_db):
    tasks = {"one": "ab", "same": "ab", "swapped": "ba", "fewer": "a", "edited": "aB"}

    def ask(connection):
        for name, texts in tasks.items():
            rows = [Task(seed, text.lower(), text, None, None) for seed, text in enumerate(texts)]
            create_run(connection, Run("eval", None, None, [], {}, id=name), rows, [])
        alike = [name for name in tasks if have_same_tasks(connection, name, "one")]
        return alike, [same_seeds(connection, name, "one", [0, 1]) for name in ("swapped", "fewer")]

    async def answers():
        async with open_database(trace_db) as database:
            return await database.write(ask)

    assert asyncio.run(answers()) == (["one", "same"], [{0: 1, 1: 0}, {0: 0}])


def groups_of(labels, seeds):
    parts = labels.split(Results(seed_column(seeds), np.zeros(len(seeds))))
    return {label: part.seeds.tolist() for label, part in parts.items()}


@given(st.dictionaries(st.integers(-2, 3), st.text(max_size=1)), st.lists(st.integers(-3, 4)))
def test_seeds_are_labelled_together_as_they_are_one_by_one(known, seeds):
    labels, groups = Labels(known), {}
    for seed in sorted(seeds):
        groups.setdefault(known.get(seed, NO_LABEL), []).append(seed)
    assert groups_of(labels, sorted(seeds)) == groups
    distinct = sorted(set(seeds))
    found = labels.clusters_of(seed_column(distinct)).tolist()
    expected = [known.get(seed, seed) for seed in distinct]
    assert list(map(found.index, found)) == list(map(expected.index, expected))
