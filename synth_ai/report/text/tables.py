"""The tables that the terminal and Markdown share. Each says how users' text is to be set."""

from collections.abc import Callable
from typing import NamedTuple

from synth_ai.report.model import CORRECTED, Comparison, Gate, GroupSummary, Summary
from synth_ai.report.plain import count, difference, interval, number, one_line
from synth_ai.report.verdicts import losses, p_text

_SEEDS_LISTED = 12
_SETTINGS_LISTED = 8

Setter = Callable[[str], str]


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def group_means(summary: Summary, *, name: Setter, label: Setter) -> Table:
    """The group comes first, and then the arm."""
    header = [name(summary.group_by or ""), "Arm", f"Mean {name(summary.score)}"]
    rows = [
        [
            *(label(key), name(arm.name), number(group.mean), interval(group.ci)),
            *(f"{group.n:,}", left_out(group, summary)),
        ]
        for key in summary.arms[0].groups
        for arm in summary.arms
        if (group := arm.groups.get(key))
    ]
    return _with_left_out([*header, "95% interval", "Seeds"], rows)


def left_out(group: GroupSummary, summary: Summary) -> str:
    parts = {
        f"{group.failed:,} failed": group.failed,
        count(group.errors, "judge error"): group.errors,
        f"{group.pending:,} {summary.pending_as}": group.pending,
    }
    return ", ".join(text for text, amount in parts.items() if amount)


def _with_left_out(header: list[str], rows: list[list[str]]) -> Table:
    """The rows have a cell more than the header, which stays only if it says anything."""
    if any(row[-1] for row in rows):
        return Table([*header, "Left out"], rows)
    return Table(header, [row[:-1] for row in rows])


def group_differences(
    result: Comparison, summary: Summary, *, name: Setter, label: Setter
) -> Table:
    header = [name(summary.group_by or ""), "Pairs", "Difference"]
    rows = [
        [
            *(label(key), f"{group.pairs:,}"),
            *(difference(group.delta, group.digits), interval(group.ci, group.digits)),
            *(p_text(group.p_value), group.outcome),
            losses(group, "failed "),
        ]
        for key, group in result.groups.items()
    ]
    return _with_left_out([*header, "95% interval", "Holm p", "Verdict"], rows)


def settings_changed(result: Comparison, setter: Setter) -> str:
    def written(value: str | None) -> str:
        return "unset" if value is None else one_line(value, 40)

    changes = [
        setter(f"{one_line(each.key, 60)} {written(each.baseline)} -> {written(each.arm)}")
        for each in result.unnamed_settings[:_SETTINGS_LISTED]
    ]
    more = len(result.unnamed_settings) - len(changes)
    return "; ".join(changes) + f"; and {more:,} more" * bool(more)


def gate_title(summary: Summary, gate: Gate) -> str:
    return f"Gate {summary.outcome_of(gate).replace('failed', 'FAILED')}"


def flips(result: Comparison) -> list[tuple[str, int, str]]:
    """Each way that seeds moved, how many did, and the first of them."""
    moved = result.flips
    return [
        (
            f"By the judge alone, {word.lower()}" if result.method == CORRECTED else word,
            total,
            ", ".join(map(str, seeds[:_SEEDS_LISTED])) + ", ..." * (total > _SEEDS_LISTED),
        )
        for word, total, seeds in (
            ("Better", moved.better, moved.better_seeds),
            ("Worse", moved.worse, moved.worse_seeds),
        )
        if total
    ]
