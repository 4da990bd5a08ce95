import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai.scoring.package import read_package, read_reference
from tests.scoring.driving import ROOT, entry, make_package

FORMS = json.loads((ROOT / "sota_forms.json").read_text(encoding="utf-8"))["cases"]
DIRECTIONS = ("higher_is_better", "lower_is_better")


def both_ways(sota):
    return [read_reference(sota, higher_is_better=higher) for higher in (True, False)]


@pytest.mark.parametrize("case", FORMS, ids=lambda case: ascii(case["sota_score"]))
def test_each_form_gives_the_right_reference_and_the_right_warning(case):
    sota = case["sota_score"]
    assert [read.naturebench_value for read in both_ways(sota)] == case["original"]
    for side, direction in enumerate(DIRECTIONS):
        package = read_package(make_package(entry(sota=sota, metric_direction=direction)))
        right = None if case["right"] == "ambiguous" else case["right"][side]
        assert [each.reference for each in package.instances] == ([] if right is None else [right])
        differs = right != case["original"][side]
        assert len(package.warnings) == (right is None or differs)
        assert ("leaderboard" in "".join(package.warnings)) == differs
        if case["right"] == "ambiguous":
            assert f'"{sota}" is ambiguous' in package.warnings[0]


@pytest.mark.parametrize(
    ("text", "higher", "lower"),
    [
        ("3 kcal mol-1", 3, 3),
        ("3 Å - 4 Å", 4, 3),
        ("1,000 to 2,500.5", 2500.5, 1000),
        ("0.9 [0.88, 0.92]", 0.9, 0.9),
        ("0.91 on 5 folds", 0.91, 0.91),
        ("85.1% ± 0.2%", 85.1, 85.1),
        ("80% ± 1% - 90% ± 2%", 90, 80),
        ("0.9\u00a0±\u00a00.1", 0.9, 0.9),
        ("  MEAN = 1e-3, std=1e-4", 0.001, 0.001),
        ("0.9.", 0.9, 0.9),
        ("2x", 2, 2),
        ("0.85\u20100.97", 0.97, 0.85),
        ("0.85\u20120.97", 0.97, 0.85),
        ("–0.42", -0.42, -0.42),
        ("–0.5––0.2", -0.2, -0.5),
        ("1.2e–3", 0.0012, 0.0012),
        ("mean=1.2 × 10^–3", 0.0012, 0.0012),
        ("0.9 +0.1/-0.2", 0.9, 0.9),
        (r"0.9 \pm 0.1", 0.9, 0.9),
        ("0.9@10", 0.9, 0.9),
        ("38% < 2 Å", 38, 38),
        ("3 eV", 3, 3),
        ("1e999", None, None),
        ("NaN", None, None),
    ],
)
def test_more_forms_from_papers(text, higher, lower):
    assert [(r.value, r.ambiguous) for r in both_ways(text)] == [(higher, []), (lower, [])]


@pytest.mark.parametrize(
    "text",
    [
        *("0,850", "12,34", "1.234,5", "1 234", "0.9, 0.93", "0.9 or 0.8", "1.2.3", "2 million"),
        *("10^-3", "1.2M", "1-2 × 10^-3", "1.2 ± 0.1 × 10^-3", "mean=0,85", "mean=1 mean=2"),
        *("1.2 e-3", "1.2 E+03", "mean=1.2 e-3", "1.2 ⋅ 10^-3", r"1.2 \times 10^{-3}", "1.2bn"),
        *("1.2 X 10-3", "0.85--0.97", "0.85 -- 0.97", "0.85 → 0.97", "0.85∼0.97", "85．5"),
        *("3 out of 4", "3⁄4", "1½", "0.91 OR 0.95", "85\u200b.5"),
    ],
)
def test_a_doubtful_form_is_never_guessed(text):
    assert [(r.value, r.ambiguous) for r in both_ways(text)] == [(None, [text])] * 2


def test_an_ambiguous_item_is_quoted_even_when_another_is_used():
    package = read_package(make_package(entry(sota=["0,85", "0.7"])))
    assert package.instances[0].reference == 0.7
    assert '"0,85" is ambiguous' in package.warnings[0]


@pytest.mark.parametrize("sota", [float("nan"), float("inf"), 10**400, "0", [[1]], "1" * 2000])
def test_a_reference_that_cannot_be_divided_by_is_dropped(sota):
    package = read_package(make_package(entry("a", sota), entry("b", [float("nan"), 2])))
    assert [(each.name, each.reference) for each in package.instances] == [("b", 2)]
    assert len(package.warnings) == 1


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(["", " ± 0.1", " (2)"]))
def test_a_printed_number_reads_back(number, rest):
    assert [read.value for read in both_ways(f"{number!r}{rest}")] == [number, number]


@given(st.lists(st.sampled_from([*"0159.,-+e%~<(×^{}³⁻± ", "10", "to", "mean="])).map("".join))
def test_any_text_gives_the_better_end_or_nothing(text):
    higher, lower = both_ways(text)
    assert (higher.value is None) == (lower.value is None)
    assert higher.value is None or higher.value >= lower.value
