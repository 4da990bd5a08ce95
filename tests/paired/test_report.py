"""What freezing and reporting promise, on invented designs."""

import cProfile
import json
import random
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from synth_ai.paired.documents import json_line, parse, pretty
from synth_ai.paired.protocol import Protocol, verify
from synth_ai.paired.report import report_files
from synth_ai.paired.terminal import report_lines
from tests.paired.designs import CASES, design, filled, load, read_lines, report_of, spec

NAMES = st.text(min_size=1, max_size=6).filter(str.strip)
SCALARS = st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | NAMES
SPECS = st.builds(
    spec,
    task_ids=st.lists(NAMES, min_size=1, max_size=6, unique=True),
    repeats=st.integers(2, 7),
    seed=st.integers(0, 2**32 - 1),
    model=st.fixed_dictionaries(
        dict.fromkeys(("provider", "name", "version"), NAMES)
        | {"parameters": st.dictionaries(NAMES, SCALARS | st.lists(SCALARS), max_size=3)}
    ),
)


def cost(amount, currency="USD"):
    return {"amount": amount, "currency": currency, "scope": "all_calls"}


def reasons(report):
    return {name: each["reason"] for name, each in report["comparison_eligibility"].items()}


@pytest.mark.slow
@given(SPECS)
def test_freezing_is_stable(written):
    document = Protocol(written).document
    resaved = json.loads(json.dumps(written | {"ignored": 1}, sort_keys=True, indent=3))
    assert Protocol(resaved).document == document
    assert pretty(verify(parse(pretty(document).decode())).document) == pretty(document)
    assert Protocol(written | {"seed": written["seed"] ^ 1}).sha256 != document["protocol_sha256"]


@pytest.mark.slow
@given(SPECS)
def test_the_order_is_pythons_own_shuffle_with_each_arm_first_equally_often(written):
    order, draw = Protocol(written).order, random.Random(written["seed"])
    pairs = [(t["id"], n + 1) for t in written["tasks"] for n in range(written["repeats"])]
    for _ in written["tasks"]:
        draw.randrange(2)
    draw.shuffle(pairs)
    assert [slot[:2] for slot in order[::2]] == [slot[:2] for slot in order[1::2]] == pairs
    assert len(set(order)) == len(order)
    firsts = Counter((slot.task_id, slot.variant) for slot in order[::2])
    assert min(firsts.values()) >= written["repeats"] // 2


@pytest.mark.slow
@settings(max_examples=60)
@given(st.sampled_from(["complete", "broken", "unknowns-unicode"]), st.data())
def test_a_report_does_not_depend_on_the_order_of_distinct_valid_records(case, data):
    protocol = Protocol(load(case, "spec.json"))
    records = read_lines(CASES / case / "records.jsonl")
    invalid = {each["record"] for each in load(case, "report.json")["invalid_records"]}
    valid = {r["run_id"]: r for place, r in enumerate(records, start=1) if place not in invalid}
    amounts = st.sampled_from([0.1, 1e16, 3, 1e-9, 0.7, 1e308])
    records = [
        record | {"wall_ms": data.draw(amounts), "cost": cost(data.draw(amounts))}
        for record in valid.values()
    ]
    shuffled = data.draw(st.permutations(records))
    assert pretty(report_of(protocol, shuffled)) == pretty(report_of(protocol, records))


def test_the_interval_is_a_paired_t_over_the_tasks_means():
    protocol, draw = Protocol(spec(list("abcdefgh"), repeats=5)), random.Random(1)
    passed = {s: draw.random() < 0.3 + 0.3 * (s.variant == "with_memory") for s in protocol.order}
    result = report_of(protocol, filled(protocol, passed.get))["analysis"]["comparisons"]
    means = [
        [sum(passed[task, n, arm] for n in range(1, 6)) / 5 for task in protocol.tasks]
        for arm in ("with_memory", "no_memory")
    ]
    expected, success = stats.ttest_rel(*means), result["success_rate"]
    assert success["p_value"] == pytest.approx(expected.pvalue)
    assert success["ci"] == pytest.approx(list(expected.confidence_interval()))
    assert (success["tasks"], success["pairs"], success["partial"]) == (8, 40, False)


def test_repeating_one_lucky_task_does_not_make_a_verdict():
    protocol = Protocol(spec(list("abc"), repeats=50))
    records = filled(protocol, lambda slot: slot.task_id == "a" and slot.variant == "with_memory")
    success = report_of(protocol, records)["analysis"]["comparisons"]["success_rate"]
    assert (success["delta"], success["verdict"]) == (pytest.approx(1 / 3), "inconclusive")


@pytest.mark.parametrize(("lost", "could_overturn"), [(1, False), (20, True)])
def test_lost_pairs_leave_a_partial_analysis_that_says_so(lost, could_overturn):
    protocol = Protocol(spec(list("abcdefghijkl"), repeats=4))
    records = filled(protocol, lambda slot: slot.variant == "with_memory")
    report = report_of(protocol, records[2 * lost :])
    assert set(report["deltas_with_memory_minus_no_memory"].values()) == {None}
    success = report["analysis"]["comparisons"]["success_rate"]
    assert (success["partial"], success["lost_pairs"], success["delta"]) == (True, lost, 1)
    assert success["lost_could_overturn"] is could_overturn
    assert "better (partial)" in "\n".join(report_lines(report))


def test_unknown_values_stay_unknown_and_the_terminal_says_why():
    protocol, records = design()
    del records[0]["wall_ms"]
    records[1]["acceptance"]["status"] = "unknown"
    for record in records:
        record["cost"] = cost(1, "USD" if record["variant"] == "no_memory" else "EUR")
    report = report_of(protocol, records)
    assert report["complete_design"]
    assert list(reasons(report).values()) == [
        "acceptance_unknown",
        "wall_latency_unknown",
        "worker_or_overhead_tokens_unknown",
        "cost_unknown_or_currency_mismatch",
        "retrieval_latency_unknown_or_no_queries",
    ]
    assert report["analysis"]["comparisons"]["monetary_cost"]["delta"] is None
    text = "\n".join(report_lines(report))
    for why in ("acceptance is unknown", "no wall time", "lacks the tokens", "currencies differ"):
        assert why in text


@pytest.mark.parametrize("huge", [1.7e308, 17 * 10**307])
def test_sums_that_overflow_are_null_and_named(huge):
    protocol, records = design()
    for record in records:
        record |= {"wall_ms": huge, "cost": cost(huge), "retrieval": {"latencies_ms": [huge]}}
    records[0]["wall_ms"] = 0
    report = json.loads(pretty(report_of(protocol, records)))
    arm = report["paired_subset"]["no_memory"]
    assert (arm["wall_ms"]["sum"], arm["wall_ms"]["numeric_overflow"]) == (None, ["sum"])
    assert (arm["cost"]["reported_by_currency"], arm["cost"]["numeric_overflow"]) == (
        {"USD": None},
        ["USD"],
    )
    assert [reason for reason in reasons(report).values() if "overflow" in reason] == [
        "wall_latency_numeric_overflow",
        "cost_numeric_overflow",
        "retrieval_latency_numeric_overflow",
    ]


def test_a_record_equal_in_value_is_a_harmless_duplicate():
    protocol, records = design()
    again = dict(reversed(records[0].items())) | {"wall_ms": float(records[0]["wall_ms"])}
    report = report_of(protocol, [*records, again])
    assert (report["duplicate_records"], report["complete_design"]) == (["r00001"], True)


def test_departures_from_the_order_and_failed_attempts_are_reported():
    protocol, records = design()
    for position, record in zip([2, 1, 3, 4, 5, 6, 7], records, strict=False):
        record["runner"] = {"status": "completed", "schedule_position": position}
    records[2]["runner"] |= {"status": "timeout", "timeout_seconds": 1}
    records[3]["runner"] |= {"timeout_seconds": 2}
    report = report_of(protocol, records)
    departures = report["analysis"]["departures"]
    assert report["complete_design"]
    assert (departures["out_of_order"], departures["order_unknown"]) == (["r00001", "r00002"], 1)
    assert departures["failed_attempts"] == {"timeout": 1}
    assert departures["failed_yet_compared"] == ["r00003"]
    assert departures["varied_settings"] == ["timeout_seconds"]


def test_a_tasks_name_cannot_steer_the_terminal():
    protocol, records = design(task_ids=["\x1b[2J", "b\nc"], id="\x1b]0;title\x07")
    lines = report_lines(report_of(protocol, records[1:]))
    assert all(line.isprintable() for line in lines)


@pytest.mark.slow
def test_the_work_of_a_report_grows_as_the_design_does():
    def calls_per_record(tasks, repeats):
        task = load("complete", "spec.json")["tasks"][0]
        protocol, records = design(
            tasks=[task | {"id": str(n)} for n in range(tasks)], repeats=repeats
        )
        with cProfile.Profile() as profile:
            report_lines(report_of(protocol, records))
        return sum(entry.callcount for entry in profile.getstats()) / len(records)

    small = calls_per_record(5, 5)
    assert calls_per_record(100, 5) < 1.02 * small > calls_per_record(5, 50)


@pytest.mark.slow
def test_the_largest_design_reports():
    protocol, records = design(task_ids=[f"task {n}" for n in range(100)], repeats=100)
    Path("protocol.json").write_bytes(pretty(protocol.document))
    Path("records.jsonl").write_bytes(b"".join(map(json_line, records)))
    assert Path("records.jsonl").stat().st_size > 20 * 2**20
    report = report_files(Path("protocol.json"), Path("records.jsonl"))
    assert (report["complete_design"], report["compatible_pairs"]) == (True, 10_000)
