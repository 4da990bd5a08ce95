import pytest

from synth_ai.scoring.formula import score
from synth_ai.scoring.package import Instance

ACCURACY = Instance("a", "Top-1 Acc", True, 2.0)


@pytest.mark.parametrize(
    ("raw", "improvement", "failed"),
    [
        ({"a": {"top_1_acc": 3}}, 0.5, []),
        ({"a": {"x": {"top1acc": 8}, "TOP1ACC": 3}}, 0.5, []),
        ({"a": {"top1acc": "9", "x": {"y": {"top1acc": 3}}, "z": {"top1acc": 8}}}, 0.5, []),
        ({"a": {"top1acc": 0}}, -1, []),
        ({"a": {"top1acc": -16}}, -9, []),
        ({"a": {"top1acc": float("nan"), "x": {"top1acc": 3}}}, -1, ["a"]),
        ({"a": {"top1acc": 10**400}}, -1, ["a"]),
        ({"a": {"top1acc": True, "x": [{"top1acc": 3}]}}, -1, ["a"]),
        ({"top1acc": 3, "A": {"top1acc": 3}, "b": {"top1acc": 3}}, -1, ["a"]),
        ({"a": 3}, -1, ["a"]),
    ],
)
def test_finding_the_metric(raw, improvement, failed):
    scores = score(raw, [ACCURACY])
    assert (scores.improvements, scores.failed_instances) == ({"a": improvement}, failed)


def test_the_aggregate_stays_finite():
    instances = [Instance(name, "m", True, 1.0) for name in "ab"]
    assert score({"a": {"m": 1.5e308}, "b": {"m": 1.5e308}}, instances).aggregate == 1.5e308


@pytest.mark.parametrize(
    ("reference", "unit", "value", "warns"),
    [
        (85, None, 0.85, True),
        (0.85, None, 80, True),
        (85, "%", 0.2, True),
        (85, "%", 40, False),
        (0.85, "%", 0.8, False),
        (5, "Å", 0.5, False),
    ],
)
def test_a_likely_factor_of_100(reference, unit, value, warns):
    scores = score({"a": {"m": value}}, [Instance("a", "m", True, reference, unit)])
    assert bool(scores.warnings) == warns


@pytest.mark.parametrize(
    ("raw", "warnings"),
    [
        ({"a": {"acc": 0.5, "n": 3}}, ["a has no metric 'Top-1 Acc', only 'acc'."]),
        ({"A": {"top1acc": 0.5}}, ["The result lacks the instance 'a', and has 'A' unused."]),
        ({"a": {"top1acc": None, "seconds": 0.5}}, []),
        ({"a": {"x": {"top1acc": 3}, "seconds": 0.5}, "b": {"top1acc": 0.5}}, []),
        ({"a": {"error": "no file"}}, []),
        ({}, []),
    ],
)
def test_scores_under_names_that_the_metadata_lacks_are_warned_of(raw, warnings):
    assert score(raw, [ACCURACY]).warnings == warnings
