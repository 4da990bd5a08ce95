"""The part of a report that describes artifact metrics."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from synth_ai.paired import metrics
from synth_ai.paired.documents import Json
from synth_ai.paired.matching import Matches, Observation, Pair
from synth_ai.paired.protocol import ARMS
from synth_ai.paired.summaries import percentiles

_LIMITATIONS = [
    "Values and their hashes are as reported: no artifact is opened or measured again.",
    "Units are never converted, and different tasks or methods are never pooled.",
]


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
