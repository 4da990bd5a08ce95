"""An arm's totals and artifact metrics. Unknowns stay null, and no sum depends on order."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

from synth_ai.jsontext import finite
from synth_ai.paired import metrics
from synth_ai.paired.documents import Json
from synth_ai.paired.matches import Matches, Observation, Pair
from synth_ai.paired.protocol import ARMS
from synth_ai.paired.records import COMPONENTS, COUNTS, is_known

OVERFLOW = "numeric_overflow"

_LIMITATIONS = [
    "Values and their hashes are as reported: no artifact is opened or measured again.",
    "Units are never converted, and different tasks or methods are never pooled.",
]


def summarise_arm(runs: Sequence[Observation]) -> Json:
    statuses = Counter(run.status for run in runs)
    walls = [run.wall_ms for run in runs if run.wall_ms is not None]
    queries = [run.latencies_ms for run in runs if run.latencies_ms is not None]
    hits = [run.hit for run in runs if run.hit is not None]
    is_judged = runs and not statuses["unknown"]
    return {
        "runs": len(runs),
        "acceptance": {
            **{status: statuses[status] for status in ("passed", "failed", "unknown")},
            "success_rate": statuses["passed"] / len(runs) if is_judged else None,
        },
        "wall_ms": _times(walls, len(runs) - len(walls)),
        "retrieval_latency_ms": _times(
            [latency for each in queries for latency in each], len(runs) - len(queries)
        ),
        "retrieval_hit": {
            "known_runs": len(hits),
            "hits": sum(hits),
            "rate": sum(hits) / len(hits) if hits else None,
        },
        "token_usage": _tokens(runs),
        "cost": summarise_costs([run.cost for run in runs]),
    }


def percentiles(values: Sequence[float]) -> Json:
    """As the protocol defines them: the median, and the 95th by nearest rank."""
    ordered, count = sorted(values), len(values)
    if not count:
        return {"count": 0, "p50": None, "p95": None}
    median = ordered[count // 2]
    if count % 2 == 0:
        median = float((Fraction(ordered[count // 2 - 1]) + Fraction(median)) / 2)
    return {"count": count, "p50": median, "p95": ordered[-(-95 * count // 100) - 1]}


def summarise_costs(costs: Sequence[Json | None]) -> Json:
    amounts = defaultdict(list)
    for cost in filter(None, costs):
        amounts[cost["currency"]].append(cost["amount"])
    sums = {currency: _exact_sum(amounts[currency]) for currency in sorted(amounts)}
    known = sum(map(len, amounts.values()))
    summary = {"known_runs": known, "unknown_runs": len(costs) - known}
    overflowed = [currency for currency, total in sums.items() if total is None]
    return {**summary, "reported_by_currency": sums} | (
        {OVERFLOW: overflowed} if overflowed else {}
    )


def _exact_sum(values: Sequence[float]) -> float | None:
    """None if it does not fit a double."""
    try:
        total = sum(values) if all(type(value) is int for value in values) else math.fsum(values)
    except OverflowError:
        return None
    return None if finite(total) is None else total


def _times(values: Sequence[float], missing_runs: int) -> Json:
    total = _exact_sum(values) if values else None
    summary = {**percentiles(values), "sum": total, "missing_runs": missing_runs}
    return summary | {OVERFLOW: ["sum"]} if values and total is None else summary


def _tokens(runs: Sequence[Observation]) -> Json:
    components = {name: _component([run.token_usage[name] for run in runs]) for name in COMPONENTS}
    totals = [component["complete_total_tokens"] for component in components.values()]
    is_complete = None not in totals
    return {
        "components": components,
        "complete": is_complete,
        "total_tokens": sum(totals) if is_complete else None,
    }


def _component(usages: Sequence[Json | None]) -> Json:
    known = sum(map(is_known, usages))
    counts = {
        key: [usage[key] for usage in usages if usage and usage[key] is not None] for key in COUNTS
    }
    is_complete = usages and known == len(usages)
    return {
        "known_runs": known,
        "unknown_runs": len(usages) - known,
        "known_total_runs": len(counts["total_tokens"]),
        **{f"reported_{key}": sum(values) for key, values in counts.items()},
        "complete_total_tokens": sum(counts["total_tokens"]) if is_complete else None,
    }


def artifact_report(matches: Matches) -> Json | None:
    is_declared = any("artifact_metrics" in task for task in matches.protocol.tasks.values())
    if not is_declared and all(run.metrics is None for run in matches.uncontested):
        return None
    expected = matches.protocol.repeats
    groups: dict[str, list[Json]] = {arm: [] for arm in ARMS}
    for task_id, metric, pairs in declared_metrics(matches):
        for arm in ARMS:
            runs = [pair.sides[arm][0] for pair in pairs]
            group = _group(metric, runs, expected, matches.is_complete)
            groups[arm].append({"task_id": task_id, **group})
    return {
        "sample_scope": "compatible_paired_subset",
        "comparisons_inferred": False,
        "groups": groups,
        "unmatched_observations": list(_unmatched(matches)),
        "limitations": _LIMITATIONS,
    }


def declared_metrics(matches: Matches) -> Iterator[tuple[str, Json, list[Pair]]]:
    """Each declaration, between its task's id and compatible pairs."""
    pairs = defaultdict(list)
    for pair in matches.compatible:
        pairs[pair.task_id].append(pair)
    for task_id, task in sorted(matches.protocol.tasks.items()):
        for metric in sorted(task.get("artifact_metrics", ()), key=lambda metric: metric["id"]):
            yield task_id, metric, pairs[task_id]


def metric_value(metric: Json, run: Observation) -> float | None:
    """Unknown unless the run measured it as declared."""
    observed = (run.metrics or {}).get(metric["id"])
    value: float | None = observed["value"] if observed else None
    return value if observed and metrics.matches(observed, metric) else None


def _group(metric: Json, runs: Sequence[Observation], expected: int, is_complete: bool) -> Json:
    observed = {
        run.run_id: run.metrics[metric["id"]]
        for run in runs
        if run.metrics and metric["id"] in run.metrics
    }
    matching = {run_id: each for run_id, each in observed.items() if metrics.matches(each, metric)}
    known = {run_id: each for run_id, each in matching.items() if each["value"] is not None}
    values = [each["value"] for each in known.values()]
    criteria = metric["criteria"]
    tested = [metrics.meets(value, criteria) for value in values] if criteria else []
    status = "unknown"
    if is_complete and len(tested) == expected:
        status = "passed" if all(tested) else "failed"
    return {
        "metric_id": metric["id"],
        **{key: value for key, value in metric.items() if key != "id"},
        "expected_runs": expected,
        "observed_runs": len(runs),
        "known_runs": len(known),
        "unknown_runs": expected - len(known),
        "mismatched_runs": len(observed) - len(matching),
        "values": percentiles(values),
        "criteria_results": {
            "passed": tested.count(True),
            "failed": tested.count(False),
            "unknown": expected - len(tested),
            "status": status,
        },
        "evidence": [
            {"run_id": run_id, **{key: each[key] for key in ("artifact_sha256", "evidence_sha256")}}
            for run_id, each in sorted(known.items())
        ],
    }


def _unmatched(matches: Matches) -> Iterator[Json]:
    declared = {(task_id, metric["id"]): metric for task_id, metric, _ in declared_metrics(matches)}
    for run in matches.uncontested:
        task_id = run.slot.task_id
        for metric_id, observed in sorted((run.metrics or {}).items()):
            metric = declared.get((task_id, metric_id))
            if not (metric and metrics.matches(observed, metric)):
                yield {
                    "run_id": run.run_id,
                    "task_id": task_id,
                    "metric_id": metric_id,
                    "reason": "unit_method_or_criteria_mismatch"
                    if metric
                    else "metric_not_predeclared",
                }
