"""The ranked table that stands for the summaries of three or more arms."""

from collections.abc import Callable, Iterator

from synth_ai.report.model import ArmSummary, JudgeSummary, Ranked, Summary
from synth_ai.report.plain import cost_of, duration, interval, number
from synth_ai.report.ranking import unranked
from synth_ai.report.text.tables import Table

_STANDINGS = {"best": "best", "level": "not told apart", "worse": "worse", None: "-"}


def arms_table(summary: Summary, name: Callable[[str], str] = str) -> Table:
    """A column that is empty for every arm is left out."""
    arms = {arm.name: arm for arm in summary.arms}
    rows = summary.ranking or [
        unranked(arm, summary.score, summary.corrected) for arm in summary.arms
    ]
    records = [dict(_cells(row, arms[row.arm], summary, name)) for row in rows]
    header = [key for key in records[0] if any(each.get(key, "-") != "-" for each in records)]
    return Table(header, [[each.get(key, "-") for key in header] for each in records])


def legend(summary: Summary) -> Iterator[str]:
    yield "Each arm is paired with the best, allowing for its having been picked as the best."
    if any(row.beaten_by for row in summary.ranking):
        yield "An arm is beaten by one that scores at least as well and costs less."
    if any(row.lost_pairs for row in summary.ranking):
        yield "Some rollouts have no score, so the means are not all over the same seeds."


def _cells(
    row: Ranked, arm: ArmSummary, summary: Summary, name: Callable[[str], str]
) -> Iterator[tuple[str, str]]:
    yield "#", str(row.rank or "-")
    yield "Arm", name(arm.name)
    what = "corrected " * summary.corrected + name(summary.score)
    yield "Mean" if summary.score == "official" else f"Mean {what}", number(row.mean)
    yield "95% interval", interval(row.ci)
    yield "Against the best", _STANDINGS[row.standing]
    yield "Failed", f"{arm.failed:,}"
    yield "Pending", f"{arm.pending:,}" if arm.pending else "-"
    yield "Cost", cost_of(arm.cost)
    yield "Latency", duration(arm.latency_s.p50)
    yield "Beaten by", name(row.beaten_by) if row.beaten_by else "-"
    for score, found in {"official": arm.official, **arm.judges}.items():
        if score != summary.score:
            errors = found.errors if isinstance(found, JudgeSummary) else 0
            yield f"[{name(score)}]", number(found.mean) + f" ({errors:,} erred)" * bool(errors)
