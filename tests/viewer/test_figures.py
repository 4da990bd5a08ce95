"""The quick ways to a figure agree with the plain ones."""

import asyncio
import json
from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai import evaluate
from synth_ai.report.estimates import Tally, estimate, read_labels
from synth_ai.report.html.charts import Scale
from synth_ai.report.shapes import score_bins
from synth_ai.report.summary import sides_to_compare, summarise_comparison
from synth_ai.store.database import open_database
from synth_ai.store.results import Results
from synth_ai.store.runs import Run, Task, create_run
from tests.app_server import AppServer, costing
from tests.model_server import refusal

ANY = st.floats(allow_nan=False, allow_infinity=False)
SCORES = st.one_of(
    st.lists(st.none() | values, max_size=20)
    for values in (st.sampled_from([0.0, 1.0]), st.floats(0, 1), st.floats(-9, 9))
)


@given(SCORES, st.sampled_from([(0, 1), (0, 10), (-9, 9)]), st.booleans())
def test_a_column_of_results_gives_the_estimate_of_its_seeds(scores, bounds, is_clustered):
    known = {seed: score for seed, score in enumerate(scores) if score is not None}
    failed = [seed for seed, score in enumerate(scores) if score is None]
    results = Results(array("q", known), array("d", known.values()), failed)
    clusters = {seed: str(seed % 3) for seed in range(15)} if is_clustered else None
    tally = Tally(bounds, clusters)
    for seed in results.by_seed():
        tally.add(seed)
    assert estimate(results, bounds, clusters) == tally.estimate()


def test_a_seed_that_failed_once_and_scored_once_counts_as_one_seed():
    results = Results(array("q", [0, 1]), array("d", [1, 1]), [1])
    assert estimate(results, (0, 1), None).mean_failed_as_zero == pytest.approx(0.75)


@given(st.lists(ANY | st.floats(0, 1) | st.integers(0, 12).map(float), min_size=1, max_size=40))
def test_each_score_is_in_one_bin_and_on_the_axis(values):
    bins, scale = score_bins(values, (0, 1), 24), Scale(values)
    assert len(bins) <= 24
    for value in values:
        assert sum(b.low <= value < b.high or (b.is_closed and value == b.high) for b in bins) == 1
        assert 0 <= scale.share(value) <= 1


@pytest.mark.parametrize("second", [None, "other"])
def test_pairs_from_columns_are_the_pairs_seed_by_seed(trace_db, monkeypatch, second):
    def answer(seed, tries):
        if (seed * tries) % 7 == 3 or seed == 5:
            return refusal(400)
        return costing((seed + tries) % 3 / 2, seed * tries, tries, tries / 100)

    async def comparisons():
        async with open_database(trace_db) as database:
            baseline, arms = await sides_to_compare(database, "first", second)
            summary = await summarise_comparison(database, baseline, arms, {"group_by": "third"})
            return json.loads(
                json.dumps(summary.to_dict()), parse_float=lambda x: f"{float(x):.9f}"
            )

    with AppServer(answer, metadata=lambda seed: {"third": seed % 3}) as app:
        usual = {"url": app.origin, "arms": {"a": {"model": "a"}, "b": {"model": "b"}}}
        for name, seeds in (("first", "0-19"), ("other", "4-23")):
            evaluate(name=name, seeds=seeds, trace_db=trace_db, **usual)
    quick = asyncio.run(comparisons())
    assert quick["comparisons"][0]["lost_pairs"] > 2 and quick["comparisons"][0]["tokens_delta"]
    monkeypatch.setattr(Results, "has_repeats", True)
    assert asyncio.run(comparisons()) == quick


def test_labels_are_read_across_pages_gaps_and_types(trace_db):
    seeds = [*range(-3, 2500), *range(2600, 7000, 2), 2**62]
    values = ["a", 'b,\\"\0é', 7, True, None]
    tasks = [Task(seed, None, None, {"kind": values[seed % 5]}, None) for seed in seeds]
    tasks[0] = Task(-3, None, None, {"kind": "own"}, {"kind": "from the taskset"})
    tasks[1] = Task(-2, None, None, None, None)
    run = Run("eval", None, None, [], {}, {}, {})

    async def labels():
        async with open_database(trace_db) as database:
            await database.write(create_run, run, tasks, [])
            return await database.read(read_labels, run.id, "group_by", "kind")

    found = asyncio.run(labels())
    texts = {"a": "a", values[1]: values[1], 7: "7", True: "true"}
    expected = {seed: texts[values[seed % 5]] for seed in seeds[2:] if seed % 5 != 4}
    assert dict(found) == {-3: "from the taskset", **expected}
    assert [found.get(seed) for seed in (-9, -2, 4, 2601, 2**62 + 1)] == [None] * 5
