"""Verdicts in plain sentences."""

from synth_ai.report.model import CORRECTED, Comparison
from synth_ai.report.plain import count, difference, interval


def p_text(p_value: float | None) -> str:
    if p_value is None:
        return "-"
    return "<0.0001" if p_value < 0.0001 else f"{p_value:.4f}"


def p_clause(p_value: float | None) -> str:
    return f"p = {p_text(p_value)}".replace("= <", "< ")


def sentence(result: Comparison) -> str:
    arm, baseline = result.arm_label, result.baseline_label
    if result.method == CORRECTED and result.delta is None:
        return (
            f"{arm} and {baseline} each need labels drawn at random, on one scale, before "
            f"`{result.score}` can be corrected. `synth-ai labels sample` draws the rollouts."
        )
    if result.delta is None:
        text = f"No seed has a `{result.score}` score in both {baseline} and {arm}."
    else:
        evidence = difference(result.delta, result.digits)
        if result.ci:
            evidence += f", 95% interval {interval(result.ci, result.digits)}"
        if result.p_value is not None:
            evidence += f", {p_clause(result.p_value)}"
        evidence += f", over {count(result.pairs, 'seed')}"
        if result.labels:
            evidence += f", corrected by {count(result.labels, 'label')}"
        if result.verdict != "inconclusive":
            text = f"{arm} is {result.verdict} than {baseline} ({evidence})."
        else:
            text = f"It is not settled whether {arm} is better than {baseline} ({evidence})."
            if result.pairs_needed:
                text += f" If it is real, about {_seeds_needed(result)}."
            elif result.pairs > 1 and not result.labels:
                text += (
                    " They are level so far, so no number of seeds can be promised to settle it."
                )
    if result.is_extended and result.pairs:
        text += " The run was extended after a look, so this is a stricter test that allows for it."
    if result.has_losses:
        effect = "which could overturn" if result.lost_could_overturn else "too few to change"
        text += f" Failures cost {losses(result)}"
        text += f", {effect} this." if result.pairs else "."
    return text


def losses(result: Comparison, adjective: str = "") -> str:
    amounts = {"pair": result.lost_pairs, "repeat": result.lost_repeats}
    return " and ".join(count(n, adjective + noun) for noun, n in amounts.items() if n)


def _seeds_needed(result: Comparison) -> str:
    fresh, extending = result.pairs_needed, result.pairs_needed_by_extending
    if not extending:
        return f"{fresh:,} seeds would settle it"
    if result.is_extended:
        return f"{extending:,} seeds on both sides would settle it"
    either = f"{fresh:,} seeds would settle it in a new run"
    return f"{either}, or {extending:,} in all by extending both sides"
