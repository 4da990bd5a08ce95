"""A summary as lines of text. The lines that 0.2.17 printed keep their form, for scripts."""

from collections.abc import Iterator, Sequence

from synth_ai.report.model import ArmSummary, Comparison, Estimate, JudgeSummary, Summary, Totals
from synth_ai.report.plain import (
    cost_of,
    count,
    dollars,
    duration,
    interval,
    number,
    one_line,
    printable,
    table,
)
from synth_ai.report.text import tables
from synth_ai.report.text.judges import judge_lines
from synth_ai.report.text.ranking import arms_table, legend
from synth_ai.store.failures import FAILED_SEEDS_LISTED
from synth_ai.store.slots import StoredSlot
from synth_ai.targets.replies import Reply

SEED_ROWS = 30
METHODS = {
    "mcnemar": "exact McNemar",
    "t": "paired t",
    "clustered t": "paired t, clustered",
    "sign": "sign test",
    "corrected": "corrected by labels",
}
METHODS |= {f"anytime-valid {key}": f"{name}, anytime-valid" for key, name in METHODS.items()}


def summary_lines(summary: Summary, slots: Sequence[StoredSlot] = ()) -> list[str]:
    """`slots` are the first rows of the per-seed table."""
    return _joined(
        _ranking(summary),
        *(_arm(arm, summary) for arm in summary.arms),
        _groups(summary),
        _failures(summary),
        _seed_table(summary, slots),
        *(_comparison(comparison, summary) for comparison in summary.comparisons),
        _closing(summary),
        [_run_line(summary)],
    )


def _ranking(summary: Summary) -> Iterator[str]:
    """Scripts read the lines below it. It is indented, so that no rank is taken for a seed."""
    if summary.ranking:
        yield from (f"  {line}" for line in _table(*arms_table(summary)))
        yield from legend(summary)


def comparison_lines(summary: Summary) -> list[str]:
    rows = []
    for arm in summary.arms:
        estimate = arm.estimate_of(summary.score) or Estimate(0, 0, None, None, None)
        shown = arm.figure_of(summary.score, summary.corrected) or estimate
        mean = number(shown.mean) + " (corrected)" * (shown is not estimate)
        rows.append(
            [
                *(arm.label, arm.model or "-", mean, interval(shown.ci)),
                *(f"{value:,}" for value in (estimate.n, arm.failed, arm.pending)),
            ]
        )
    header = ["Arm", "Model", f"Mean {summary.score}", "95% interval", "Seeds", "Failed", "Pending"]
    return _joined(
        table(header, rows, rule=True),
        *(_comparison(comparison, summary) for comparison in summary.comparisons),
        _preferences(summary),
        _closing(summary),
    )


def _preferences(summary: Summary) -> Iterator[str]:
    for arm in summary.arms:
        for name, judge in arm.judges.items():
            if judge.preference:
                yield f"[{name}] of {arm.label}"
                yield from (f"  {line}" for line in judge_lines(judge))


def _joined(*blocks: Iterator[str] | list[str]) -> list[str]:
    paragraphs = filter(None, map(list, blocks))
    return [printable(line) for paragraph in paragraphs for line in (*paragraph, "")][:-1]


def _arm(arm: ArmSummary, summary: Summary) -> Iterator[str]:
    if len(summary.arms) > 1:
        yield f"Arm {arm.name}"
    has_ended = not arm.pending or summary.status == "decided"
    state = "complete" if has_ended else summary.status
    pending = "" if has_ended else f", {arm.pending} pending"
    yield (
        f"Eval {state}: {arm.scored} ok, {arm.failed} failed{pending}; "
        f"model={arm.model or '-'}, split={summary.split or '-'}"
    )
    if outcome := arm.outcome.n and arm.outcome:
        yield (
            f"Outcome summary: correct={outcome.correct}/{outcome.n} "
            f"({outcome.correct / outcome.n:.2%}), mean_outcome={number(outcome.mean)}"
        )
    if arm.official.rollouts or summary.score not in arm.judges:
        yield f"  Official mean: {number(arm.official.mean)}"
    yield from _details(arm.official, summary)
    if arm.failed and arm.official.mean_failed_as_zero is not None:
        yield (
            f"    With failures as zero: {number(arm.official.mean_failed_as_zero)} "
            f"({arm.planned:,} planned, {arm.scored:,} scored, {arm.failed:,} failed)"
        )
    if arm.official.mean_first_try is not None:
        yield (
            f"    On the first try: {number(arm.official.mean_first_try)} "
            f"({arm.scored_after_error:,} scored only after an error of the app)"
        )
    for name, judge in (*arm.judges.items(), *arm.metrics.items()):
        yield from _judge(name, judge, summary)
    if usage := _usage(arm.usage, arm.usage_reported):
        yield f"  Tokens: {usage}"
    for role, part in arm.usage.roles.items():
        if usage := _usage(part, part):
            yield f"    Of those, {one_line(role, 40)}: {usage}"
    if arm.cost.judges_usd:
        yield f"  Cost with judges: {cost_of(arm.cost)}"
    if (latency := arm.latency_s).mean is not None:
        times = (duration(seconds) for seconds in (latency.mean, latency.p50, latency.p95))
        yield "  Latency: mean {}, p50 {}, p95 {}".format(*times)
    if arm.attempts > arm.scored + arm.failed:
        yield f"  Attempts: {arm.attempts:,} for {count(arm.scored + arm.failed, 'result')}"


def _details(estimate: Estimate, summary: Summary) -> Iterator[str]:
    if estimate.mean is None:
        return
    over = count(estimate.n, "seed")
    if estimate.rollouts > estimate.n:
        over += f" ({estimate.rollouts:,} rollouts)"
    if summary.cluster_by:
        over += f", clustered by {summary.cluster_by}"
    yield f"    95% interval: {interval(estimate.ci) if estimate.ci else 'unknown'} over {over}"
    for sign, rates in (("@", estimate.pass_at_k), ("^", estimate.pass_hat_k)):
        if rates:
            yield "    " + ", ".join(f"pass{sign}{k}: {rate:.3f}" for k, rate in rates.items())


def _judge(name: str, judge: JudgeSummary, summary: Summary) -> Iterator[str]:
    yield f"  [{name}] mean: {number(judge.mean)}"
    if judge.pearson is not None:
        yield f"    Pearson r: {judge.pearson:.3f}"
        kappa = "" if judge.kappa is None else f", Cohen's kappa: {judge.kappa:.3f}"
        yield f"    Spearman rho: {number(judge.spearman)}{kappa}"
    yield from _details(judge, summary)
    yield from (f"    {line}" for line in judge_lines(judge))
    if usage := _usage(judge.usage, judge.usage):
        yield f"    Tokens: {usage}"
    if judge.errors:
        example = one_line(judge.first_error or "", 200)
        yield f"    {count(judge.errors, 'error')}, such as: {example}"


def _usage(total: Totals, reported: Totals) -> str:
    parts = []
    if reported.input_tokens or reported.output_tokens:
        text = f"{reported.input_tokens or 0:,} in, {reported.output_tokens or 0:,} out"
        parts.append(text if total.input_tokens is not None else f"at least {text}")
    if reported.cost_usd:
        bound = "" if total.cost_usd is not None else "at least "
        parts.append(f"cost {bound}{dollars(reported.cost_usd)}")
    return "; ".join(parts)


def _groups(summary: Summary) -> list[str]:
    header, rows = tables.group_means(summary, name=str, label=_label)
    return _table(header, rows, hidden=() if len(summary.arms) > 1 else (1,))


def _failures(summary: Summary) -> Iterator[str]:
    for arm in summary.arms:
        if arm.failures:
            yield f"Failures of {arm.name}" if len(summary.arms) > 1 else "Failures"
        for cause in arm.failures:
            more = ", ..." if cause.count > FAILED_SEEDS_LISTED else ""
            seeds = ", ".join(map(str, cause.seeds))
            yield f"  {cause.count:,} x {one_line(cause.kind, 80)} (seed {seeds}{more})"
            yield f"      {one_line(cause.message, 300)}"
    if failed := [seed for arm in summary.arms for cause in arm.failures for seed in cause.seeds]:
        yield f"  `synth-ai show {summary.run_id} --seed {failed[0]}` has the details."


def _seed_table(summary: Summary, slots: Sequence[StoredSlot]) -> list[str]:
    judges = list(summary.arms[0].judges)
    places = {arm.name: place for place, arm in enumerate(summary.arms)}
    rows = []
    for slot in sorted(slots, key=lambda slot: (slot.seed, slot.repeat, places[slot.arm])):
        index = Reply.parse(slot.reply).prompt_index if slot.reply else None
        scores = {score.name: score.value for score in slot.scores if not score.is_metric}
        rows.append(
            [
                *(str(slot.seed), slot.arm, str(slot.repeat)),
                "-" if index is None else one_line(str(index), 20),
                *map(number, (slot.score, *map(scores.get, judges))),
                "" if slot.status == "scored" else one_line(slot.error_kind or slot.status, 40),
            ]
        )
    shown = {
        1: len(summary.arms) > 1,
        2: any(slot.repeat for slot in slots),
        5 + len(judges): any(row[-1] for row in rows),
    }
    header = ["Seed", "Arm", "Repeat", "Prompt", "Official", *judges, "No result"]
    lines = _table(header, rows, hidden=[place for place in shown if not shown[place]])
    if rows and (more := sum(arm.planned for arm in summary.arms) - len(rows)):
        lines.append(f"... and {more:,} more. `synth-ai export` gives them all.")
    return lines


def _comparison(result: Comparison, summary: Summary) -> Iterator[str]:
    yield result.sentence
    if result.delta is None:
        return
    corrected = "" if result.p_value == result.p_value_raw else ", corrected for several arms"
    yield (
        f"  {result.score}: {number(result.baseline_mean, result.digits)} -> "
        f"{number(result.arm_mean, result.digits)} "
        f"({METHODS.get(result.method, result.method)}{corrected})"
    )
    spent = [arm.usage_reported for arm in summary.arms]
    has_tokens = any(usage.input_tokens or usage.output_tokens for usage in spent)
    has_cost = any(usage.cost_usd for usage in spent)
    costs = (
        (result.tokens_delta if has_tokens else None, "{:+z,.1f} tokens"),
        (result.cost_usd_delta if has_cost else None, "{:+z.6f} USD"),
        (result.latency_s_delta, "{:+z.3f} s"),
    )
    if known := [form.format(value) for value, form in costs if value is not None]:
        yield f"  Per rollout: {', '.join(known)}"
    if changed := tables.settings_changed(result, str):
        yield f"  Settings: {changed}"
    for word, total, seeds in tables.flips(result):
        yield f"  {word} on {count(total, 'seed')}: {seeds}"
    header, rows = tables.group_differences(result, summary, name=str, label=_label)
    yield from (f"  {line}" for line in _table(header, rows))


def _closing(summary: Summary) -> Iterator[str]:
    yield from (f"Note: {note}" for note in summary.notes)
    for gate in summary.gates:
        yield f"{tables.gate_title(summary, gate)}: {gate.message}"


def _run_line(summary: Summary) -> str:
    name = f" ({summary.name})" if summary.name else ""
    line = f"Run {summary.run_id}{name}: {summary.status}, in {duration(summary.elapsed_s)}."
    return f"{line} {summary.stop_reason}" if summary.stop_reason else line


def _label(text: str) -> str:
    return one_line(text, 40)


def _table(header: list[str], rows: list[list[str]], hidden: Sequence[int] = ()) -> list[str]:
    kept = [[cell for i, cell in enumerate(row) if i not in hidden] for row in (header, *rows)]
    return table(kept[0], kept[1:], rule=True) if rows else []
