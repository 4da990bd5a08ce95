"""A report as lines of text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from synth_ai.paired.analysis import SUCCESS
from synth_ai.paired.documents import Json
from synth_ai.paired.matches import SYNTHETIC_INPUT
from synth_ai.paired.protocol import ARMS
from synth_ai.paired.report import INCOMPLETE
from synth_ai.report.model import Summary
from synth_ai.report.plain import count, duration, one_line, printable, table
from synth_ai.report.verdicts import p_text

_MOST_ROWS = 20
_MOST_EXAMPLES = 3
_NAMES = {
    SUCCESS: "Success rate",
    "wall_latency": "Wall time",
    "total_tokens": "Tokens",
    "monetary_cost": "Cost",
    "retrieval_latency": "Retrieval latency",
}
_REASONS = {
    INCOMPLETE: "the design was not observed in full, as frozen",
    "acceptance_unknown": "a run's acceptance is unknown",
    "wall_latency_unknown": "a run has no wall time",
    "worker_or_overhead_tokens_unknown": "a run lacks the tokens of one of the four components",
    "cost_unknown_or_currency_mismatch": "a run has no cost, or the currencies differ",
    "retrieval_latency_unknown_or_no_queries": "an arm made no queries, or did not time them",
}
_FAULTS = {
    "run_id_reused_with_different_content": "a different record has the same run_id",
    "outside_predeclared_task_or_repeat": "the task or repeat is not in the protocol",
    "protocol_fingerprint_mismatch": "made for another protocol",
    "condition_fingerprint_mismatch": "condition_sha256 is not the hash of the conditions",
    "model_environment_prompt_dataset_acceptance_or_memory_mismatch": (
        "the conditions are not the frozen ones"
    ),
    "workspace_reset_not_verified": "reset_verified is false",
    "initial_workspace_state_mismatch": "the workspace did not start from the task's dataset",
    "workspace_reused_across_runs": "another record has the same workspace_id",
    SYNTHETIC_INPUT: "synthetic or a template, and so no evidence",
    "acceptance_method_mismatch": "the arms of a pair were accepted by different methods",
}


def report_lines(report: Json) -> list[str]:
    state = "SYNTHETIC" if _is_synthetic(report) else "INCOMPLETE"
    state = "complete" if report["complete_design"] else state
    heading = (
        f"{one_line(report['protocol_id'], 200)}: {state}, {report['compatible_pairs']:,} of "
        f"{report['expected_pairs']:,} pairs can be compared."
    )
    analysis = report["analysis"]
    blocks = (
        [heading],
        _measures(analysis),
        _obstacles(report),
        _tasks(analysis["comparisons"][SUCCESS]["by_task"]),
        _metrics(analysis["artifact_metrics"]),
        _titled("Faults in the records", list(_faults(report))),
        _titled("Departures from the plan", list(_departures(analysis["departures"]))),
        [] if report["compatible_pairs"] else _as_reported(report["all_reported_observations"]),
    )
    return [printable(line) for block in blocks if block for line in (*block, "")][:-1]


def run_lines(summary: Summary, output: str) -> list[str]:
    """What follows the report of a stored run."""
    causes = [
        f"{cause.count:,} x {cause.kind} in {arm.name}: {one_line(cause.message, 300)} "
        f"(`synth-ai show {summary.run_id} --seed {cause.seeds[0]}`)"
        for arm in summary.arms
        for cause in arm.failures
    ]
    pending = sum(arm.pending for arm in summary.arms)
    lines = [
        *_titled("Failed attempts, which stay on record and are never retried", causes),
        *(f"Note: {note}" for note in summary.notes),
        f"Run {summary.run_id}: {summary.status}, in {duration(summary.elapsed_s)}."
        + (f" {summary.stop_reason}" if pending and summary.stop_reason else ""),
        f"Records: {output}",
    ]
    return list(map(printable, lines))


def _is_synthetic(report: Json) -> bool:
    marked = sum(SYNTHETIC_INPUT in each["reasons"] for each in report["incompatible_records"])
    return 0 < marked == len(report["record_fingerprints"])


def _measures(analysis: Json) -> list[str]:
    comparisons = {name: each for name, each in analysis["comparisons"].items() if each["pairs"]}
    if not comparisons:
        return []
    names = _NAMES | {
        "wall_latency": "Wall time (ms)",
        "monetary_cost": f"Cost ({analysis['currency']})",
    }
    rows = [
        [names[name], *_figures(each), each["verdict"] + " (partial)" * each["partial"]]
        for name, each in comparisons.items()
    ]
    lines = table(["Mean per run", *_FIGURE_HEADS, "With memory"], rows, rule=True)
    lines.append("Each task counts once, as the mean of its repeats.")
    if any(each["tasks"] < 2 for each in comparisons.values()):
        lines.append("One task gives no interval, however often it is repeated.")
    if any(each["partial"] for each in comparisons.values()):
        lines.append("A partial row is not the frozen experiment: it leaves out what was lost.")
    if (success := comparisons.get(SUCCESS)) and success["lost_pairs"]:
        effect = "could" if success["lost_could_overturn"] else "could not"
        lost = count(success["lost_pairs"], "lost pair")
        lines.append(f"The {lost} {effect} change the verdict on success.")
    return lines


_FIGURE_HEADS = (*ARMS, "Difference", "95% interval", "p", "Pairs")


def _figures(result: Json) -> list[str]:
    interval = "[{}, {}]".format(*map(_figure, result["ci"])) if result["ci"] else "-"
    return [*_change(result), interval, p_text(result["p_value"]), f"{result['pairs']:,}"]


def _change(result: Json) -> list[str]:
    means = (_figure(result[key]) for key in ("baseline_mean", "arm_mean"))
    return [*means, _figure(result["delta"], "+")]


def _figure(value: float | None, sign: str = "") -> str:
    if value is None:
        return "-"
    size = abs(value)
    form = ".3g" if size >= 1e12 or 0 < size < 0.01 else ",.1f" if size >= 10 else ".3f"
    return format(value, sign + form)


def _obstacles(report: Json) -> list[str]:
    reasons = _REASONS | (
        {INCOMPLETE: "the records are synthetic"} if _is_synthetic(report) else {}
    )
    lines = [
        f"{_NAMES[measure]}: {reasons.get(each['reason'], 'its sum is too large for a number')}."
        for measure, each in report["comparison_eligibility"].items()
        if not each["eligible"]
    ]
    lines = _titled("Not compared under the protocol", lines)
    retrieval = report["analysis"]["with_memory_retrieval"]
    latency, hit, facts = retrieval["latency_ms"], retrieval["hit"], []
    if latency["count"]:
        times = (duration(latency[key] / 1000) for key in ("p50", "p95"))
        facts.append("p50 {}, p95 {} over {:,} queries".format(*times, latency["count"]))
    if hit["known_runs"]:
        facts.append(f"a hit in {hit['hits']:,} of {count(hit['known_runs'], 'run')}")
    return lines + [f"Retrieval in with_memory alone: {'; '.join(facts)}."] * bool(facts)


def _tasks(tasks: Sequence[Json]) -> list[str]:
    moved = sorted((task for task in tasks if task["delta"]), key=lambda task: -abs(task["delta"]))
    rows = [[one_line(t["task_id"], 40), *_change(t), f"{t['pairs']:,}"] for t in moved]
    lines = _first_rows(["Success by task", *ARMS, "Difference", "Pairs"], rows)
    if level := len(tasks) - len(moved):
        lines.append(f"Success is level on {count(level, 'other task' if moved else 'task')}.")
    return lines


def _metrics(metrics: Sequence[Json]) -> list[str]:
    rows = [
        [
            one_line(each["task_id"], 40),
            f"{one_line(each['metric_id'], 40)} ({each['unit']})",
            *_figures(each),
            "(partial)" * each["partial"],
        ]
        for each in metrics
        if each["pairs"]
    ]
    lines = _first_rows(["Task", "Artifact metric", *_FIGURE_HEADS, ""], rows)
    return lines + ["These intervals are over one task's repeats, and speak for it alone."] * any(
        rows
    )


def _faults(report: Json) -> Iterator[str]:
    for key, field, what in (
        ("missing_pairs", "missing_variants", "empty slot"),
        ("duplicate_slots", "variants", "slot with several records"),
    ):
        slots = [f"{_name(pair)} {arm}" for pair in report[key] for arm in pair[field]]
        yield from _counted(what, slots)
    invalid = report["invalid_records"]
    for each in invalid[:_MOST_ROWS]:
        yield f"Record {each['record']} is invalid: {one_line(each['reason'], 300)}."
    if len(invalid) > _MOST_ROWS:
        yield f"... and {count(len(invalid) - _MOST_ROWS, 'more invalid record')}."
    faulty = report["incompatible_records"]
    for reason in Counter(reason for each in faulty for reason in each["reasons"]):
        names = [_name(each) for each in faulty if reason in each["reasons"]]
        yield from _counted(_FAULTS[reason], names)
    unmatched = report.get("artifact_metrics", {}).get("unmatched_observations", ())
    names = [f"{each['metric_id']} of {each['run_id']}" for each in unmatched]
    yield from _counted("artifact metric that is not as declared", names)


def _departures(departures: Json) -> Iterator[str]:
    for status, times in departures["failed_attempts"].items():
        yield f"{times:,} x failed attempt: {one_line(status, 60)}"
    for currency, amount in departures["failed_attempts_cost"]["reported_by_currency"].items():
        yield f"Failed attempts reported a cost of {_figure(amount)} {currency}."
    yield from _counted(
        "failed attempt that is counted as sound", departures["failed_yet_compared"]
    )
    yield from _counted("run out of the frozen order", departures["out_of_order"])
    if varied := departures["varied_settings"]:
        yield f"Not the same for every run: {', '.join(varied)}."
    if line := departures["torn_last_line"]:
        yield f"Line {line} of the records is cut short, and is left out."


def _as_reported(arms: Json) -> list[str]:
    statuses = ("passed", "failed", "unknown")
    rows = [
        [name, f"{arm['runs']:,}", *(f"{arm['acceptance'][status]:,}" for status in statuses)]
        for name, arm in arms.items()
    ]
    return table(["As reported", "Runs", *map(str.capitalize, statuses)], rows, rule=True)


def _name(place: Json) -> str:
    return f"{place['task_id']} #{place['repeat']} {place.get('variant', '')}".rstrip()


def _counted(what: str, names: Sequence[str]) -> Iterator[str]:
    if names:
        examples = ", ".join(one_line(name, 60) for name in names[:_MOST_EXAMPLES])
        yield f"{len(names):,} x {what} ({examples}{', ...' * (len(names) > _MOST_EXAMPLES)})"


def _titled(title: str, lines: Sequence[str]) -> list[str]:
    return [title, *(f"  {line}" for line in lines)] if lines else []


def _first_rows(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    lines = table(header, rows[:_MOST_ROWS], rule=True) if rows else []
    if len(rows) > _MOST_ROWS:
        lines.append(f"... and {len(rows) - _MOST_ROWS:,} more. --json gives them all.")
    return lines
