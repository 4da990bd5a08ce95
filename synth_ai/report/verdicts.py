"""Verdicts in plain sentences, and the gates that a CI job is judged by."""

from collections.abc import Sequence

from synth_ai.report.criteria import Criteria
from synth_ai.report.model import Comparison, Estimate, Gate
from synth_ai.report.plain import count, interval


def p_text(p_value: float | None) -> str:
    if p_value is None:
        return "-"
    return "<0.0001" if p_value < 0.0001 else f"{p_value:.4f}"


def sentence(result: Comparison) -> str:
    arm, baseline = result.arm, result.baseline
    if result.delta is None:
        text = f"No seed has a `{result.score}` score in both {baseline} and {arm}."
    else:
        evidence = f"{result.delta:+.3f}"
        if result.ci:
            evidence += f", 95% interval {interval(result.ci)}"
        if result.p_value is not None:
            evidence += f", p = {p_text(result.p_value)}".replace("= <", "< ")
        evidence += f", over {count(result.pairs, 'seed')}"
        if result.verdict != "inconclusive":
            text = f"{arm} is {result.verdict} than {baseline} ({evidence})."
        else:
            text = f"It is not settled whether {arm} is better than {baseline} ({evidence})."
            if result.pairs_needed:
                text += f" If it is real, about {result.pairs_needed:,} seeds would settle it."
            elif result.pairs > 1:
                text += (
                    " They are level so far, so no number of seeds can be promised to settle it."
                )
    if result.lost_pairs:
        effect = "which could overturn" if result.lost_could_overturn else "too few to change"
        text += f" Failures cost {count(result.lost_pairs, 'pair')}, {effect} this."
    return text


def threshold_gates(estimates: dict[str, Estimate | None], criteria: Criteria) -> list[Gate]:
    """`estimates` holds each arm's mean of the score in question."""
    if criteria.fail_under is None:
        return []
    gates = []
    for arm, estimate in estimates.items():
        what = f"The {criteria.score} mean" + (f" of {arm}" if len(estimates) > 1 else "")
        mean = estimate.mean if estimate else None
        # The allowance keeps 0.7 from failing against a sum that came to 0.6999999999999999.
        passed = mean is not None and mean >= criteria.fail_under - 1e-12
        relation = "is at least" if passed else "is under"
        message = f"{what} is unknown."
        if mean is not None:
            message = f"{what}, {mean:.6g}, {relation} {criteria.fail_under:g}."
        gates.append(Gate("fail_under", passed, message))
    return gates


def regression_gates(comparisons: Sequence[Comparison], criteria: Criteria) -> list[Gate]:
    """One fails only if the whole interval is worse than the margin, so not on noise."""
    if not criteria.fail_on_regression:
        return []
    if not comparisons:
        return [Gate("fail_on_regression", False, "No comparison could be made.")]
    gates = []
    for result in comparisons:
        best_case = max(criteria.sense * end for end in result.ci) if result.ci else None
        regressed = best_case is not None and best_case < -criteria.margin
        by = f" by more than {criteria.margin:g}" if criteria.margin else ""
        finding = "is" if regressed else "is not shown to be"
        message = f"{result.arm} {finding} worse than {result.baseline}{by}."
        if not result.pairs:
            message = f"{result.arm} and {result.baseline} have no pair to be compared on."
        gates.append(Gate("fail_on_regression", bool(result.pairs) and not regressed, message))
    return gates
