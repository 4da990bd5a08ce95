"""What is known of a judge beyond its mean, in sentences that every view shares."""

from collections.abc import Iterator

from synth_ai.report.model import Agreement, Corrected, JudgeSummary, Preference
from synth_ai.report.plain import count, interval, number
from synth_ai.report.verdicts import p_clause

_SEEDS_LISTED = 12


def judge_lines(judge: JudgeSummary) -> Iterator[str]:
    if judge.abstained:
        yield f"Abstained on {count(judge.abstained, 'rollout')}, which the mean leaves out"
    if judge.corrected:
        yield corrected_line(judge.corrected)
        yield labels_needed(judge.corrected)
    if judge.agreement:
        yield from _agreement(judge.agreement)
    if judge.preference:
        yield preference_line(judge.preference)
        yield preference_counts(judge.preference)


def corrected_line(found: Corrected) -> str:
    return f"Corrected by {count(found.labels, 'label')}: {number(found.mean)} {interval(found.ci)}"


def labels_needed(found: Corrected) -> str:
    if found.labels_to_halve is None:
        return "To halve that interval takes more seeds, and not only more labels"
    return f"About {count(found.labels_to_halve, 'more label')} would halve that interval"


def preference_line(found: Preference) -> str:
    verdict = "not settled" if found.verdict == "inconclusive" else found.verdict
    rate = f"{number(found.win_rate)} {interval(found.ci)}"
    return f"Win rate against {found.baseline}: {rate}, {verdict} ({p_clause(found.p_value)})"


def preference_counts(found: Preference) -> str:
    text = (
        f"{found.wins:,} won, {found.ties:,} tied, {found.losses:,} lost; "
        f"the order changed the answer in {found.order_changed:.0%}"
    )
    if found.longer_won is None:
        return text
    return f"{text}; the longer reply won {found.longer_won:.0%}"


def agreement_line(found: Agreement) -> str:
    measures = {"Pearson r": found.pearson, "Spearman rho": found.spearman}
    if found.confusion:
        measures = {"kappa": found.kappa}
    known = "".join(
        f", {name} {value:.3f}" for name, value in measures.items() if value is not None
    )
    agreeing = found.labels - found.disagreeing
    how = "Agrees with" if found.confusion else "Is near"
    return f"{how} {agreeing:,} of {count(found.labels, 'label')}{known}"


def _agreement(found: Agreement) -> Iterator[str]:
    yield agreement_line(found)
    if matrix := found.confusion:
        yield (
            f"It passed {matrix.true_pass:,} rightly and {matrix.false_pass:,} wrongly, and "
            f"failed {matrix.true_fail:,} rightly and {matrix.false_fail:,} wrongly"
        )
    if seeds := list(dict.fromkeys(each.seed for each in found.disagreements[:_SEEDS_LISTED])):
        more = ", ..." * (found.disagreeing > _SEEDS_LISTED)
        yield f"Disagrees on seed {', '.join(map(str, seeds))}{more}"
