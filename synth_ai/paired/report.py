"""The report: every field of version 1, and this implementation's own under `analysis`."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from synth_ai.paired.analysis import analyse
from synth_ai.paired.documents import Json
from synth_ai.paired.matches import METHOD_MISMATCH, Matcher, Matches, Pair
from synth_ai.paired.protocol import ARMS, load_protocol
from synth_ai.paired.records import RECORD, RecordReader
from synth_ai.paired.summaries import OVERFLOW, artifact_report, summarise_arm
from synth_ai.tomlfiles import nearest

log = logging.getLogger(__name__)

ELIGIBLE = "complete_predeclared_design"
INCOMPLETE = "incomplete_or_incompatible_design"
_MOST_WARNINGS = 10
_LIMITATIONS = [
    "Records are their producer's word: hashes show that they agree, not that they are true.",
    "A result holds for these tasks, this model and this memory, and need not for any other.",
    "Unknown values are left unknown, and a task that failed counts in every total.",
    "The cost of building the memory is counted only where it was reported under `admin`.",
]


def report_files(protocol_path: Path, records_path: Path) -> Json:
    protocol, protocol_hash = load_protocol(protocol_path)
    matcher, reader = Matcher(protocol), RecordReader(records_path)
    for record in reader:
        matcher.add(record)
    matches = matcher.finish()
    for key in matches.unknown_keys[:_MOST_WARNINGS]:
        hint = nearest(key, RECORD.fields)
        log.warning("%s: unknown key `%s` is hashed, but not read.%s", records_path, key[:80], hint)
    if reader.torn_line:
        log.warning("%s: line %d is cut short, and is left out.", records_path, reader.torn_line)
    report = build_report(matches, reader.torn_line)
    return report | {"input_file_sha256": {"protocol": protocol_hash, "records": reader.sha256}}


def build_report(matches: Matches, torn_line: int | None = None) -> Json:
    paired = {
        arm: summarise_arm([pair.sides[arm][0] for pair in matches.compatible]) for arm in ARMS
    }
    reported = {
        arm: summarise_arm([run for run in matches.uncontested if run.slot.variant == arm])
        for arm in ARMS
    }
    obstacles = {
        measure: obstacle if matches.is_complete else INCOMPLETE
        for measure, obstacle in _obstacles(list(paired.values())).items()
    }
    report = {
        "kind": "agent_learning.task_evaluation_report",
        "version": 1,
        "protocol_id": matches.protocol.id,
        "protocol_sha256": matches.protocol.sha256,
        "expected_pairs": len(matches.pairs),
        "compatible_pairs": len(matches.compatible),
        "complete_design": matches.is_complete,
        "input_records": matches.input_records,
        "invalid_records": matches.invalid,
        "duplicate_records": matches.duplicates,
        "conflicting_run_ids": matches.conflicting,
        "duplicate_slots": [
            {**_place(pair), "variants": arms}
            for pair in matches.pairs
            if (arms := [arm for arm in ARMS if len(pair.sides[arm]) > 1])
        ],
        "missing_pairs": [
            {**_place(pair), "missing_variants": arms}
            for pair in matches.pairs
            if (arms := [arm for arm in ARMS if not pair.sides[arm]])
        ],
        "incompatible_records": list(_incompatible(matches)),
        "pairs": [
            {
                **_place(pair),
                "compatible": pair.is_compatible,
                "run_ids": {arm: [run.run_id for run in pair.sides[arm]] for arm in ARMS},
            }
            for pair in matches.pairs
        ],
        "paired_subset": paired,
        "all_reported_observations": reported,
        "comparison_eligibility": {
            measure: {"eligible": obstacle is None, "reason": obstacle or ELIGIBLE}
            for measure, obstacle in obstacles.items()
        },
        "deltas_with_memory_minus_no_memory": _deltas(*paired.values(), obstacles=obstacles),
        "record_fingerprints": [{"run_id": r.run_id, "sha256": r.sha256} for r in matches.kept],
        "limitations": _LIMITATIONS,
    }
    if artifacts := artifact_report(matches):
        report["artifact_metrics"] = artifacts
    return report | {"analysis": analyse(matches, paired, torn_line)}


def _place(pair: Pair) -> Json:
    return {"task_id": pair.task_id, "repeat": pair.repeat}


def _incompatible(matches: Matches) -> Iterator[Json]:
    for run in matches.kept:
        if run.reasons:
            yield {"run_id": run.run_id, **run.slot._asdict(), "reasons": run.reasons}
    for pair in matches.pairs:
        if pair.is_sound and not pair.is_compatible:
            yield {**_place(pair), "reasons": [METHOD_MISMATCH]}


def _obstacles(arms: Sequence[Json]) -> dict[str, str | None]:
    """For each measure, what would keep it from being compared even in a complete design."""
    walls, costs, queries = (
        [arm[key] for arm in arms] for key in ("wall_ms", "cost", "retrieval_latency_ms")
    )
    currencies = {currency for cost in costs for currency in cost["reported_by_currency"]}

    def unless(holds: bool, reason: str) -> str | None:
        return None if holds else reason

    def overflow(summaries: Sequence[Json], measure: str) -> str | None:
        return unless(all(OVERFLOW not in each for each in summaries), f"{measure}_{OVERFLOW}")

    return {
        "success_rate": unless(
            not any(arm["acceptance"]["unknown"] for arm in arms), "acceptance_unknown"
        ),
        "wall_latency": overflow(walls, "wall_latency")
        or unless(not any(wall["missing_runs"] for wall in walls), "wall_latency_unknown"),
        "total_tokens": unless(
            all(arm["token_usage"]["complete"] for arm in arms), "worker_or_overhead_tokens_unknown"
        ),
        "monetary_cost": overflow(costs, "cost")
        or unless(
            len(currencies) == 1 and not any(cost["unknown_runs"] for cost in costs),
            "cost_unknown_or_currency_mismatch",
        ),
        "retrieval_latency": overflow(queries, "retrieval_latency")
        or unless(
            all(each["count"] and not each["missing_runs"] for each in queries),
            "retrieval_latency_unknown_or_no_queries",
        ),
    }


def _deltas(before: Json, after: Json, *, obstacles: dict[str, str | None]) -> Json:
    def delta(measure: str, part: str, key: str) -> float | None:
        return None if obstacles[measure] else after[part][key] - before[part][key]

    cost = None
    if not obstacles["monetary_cost"]:
        [(currency, amount)] = after["cost"]["reported_by_currency"].items()
        amount -= before["cost"]["reported_by_currency"][currency]
        cost = {"currency": currency, "amount": amount}
    return {
        "success_rate": delta("success_rate", "acceptance", "success_rate"),
        "wall_ms_total": delta("wall_latency", "wall_ms", "sum"),
        "total_tokens": delta("total_tokens", "token_usage", "total_tokens"),
        "monetary_cost": cost,
    }
