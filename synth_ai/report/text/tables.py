"""The tables that the terminal and Markdown share. Each says how users' text is to be set."""

from collections.abc import Callable
from typing import NamedTuple

from synth_ai.report.model import Comparison, Summary
from synth_ai.report.plain import interval, number
from synth_ai.report.verdicts import p_text

_SEEDS_LISTED = 12

Setter = Callable[[str], str]


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def group_means(summary: Summary, *, name: Setter, label: Setter) -> Table:
    """The group comes first, and then the arm."""
    header = [name(summary.group_by or ""), "Arm", f"Mean {name(summary.score)}"]
    rows = [
        [label(key), name(arm.name), number(group.mean), interval(group.ci), f"{group.n:,}"]
        for key in summary.arms[0].groups
        for arm in summary.arms
        if (group := arm.groups.get(key))
    ]
    return Table([*header, "95% interval", "Seeds"], rows)


def group_differences(
    result: Comparison, summary: Summary, *, name: Setter, label: Setter
) -> Table:
    header = [name(summary.group_by or ""), "Pairs", "Difference"]
    rows = [
        [
            *(label(key), f"{group.pairs:,}"),
            "-" if group.delta is None else f"{group.delta:+.3f}",
            *(interval(group.ci), p_text(group.p_value), group.verdict),
        ]
        for key, group in result.groups.items()
    ]
    return Table([*header, "95% interval", "Holm p", "Verdict"], rows)


def flips(result: Comparison) -> list[tuple[str, int, str]]:
    """Each way that seeds moved, how many did, and the first of them."""
    moved = result.flips
    return [
        (
            word,
            total,
            ", ".join(map(str, seeds[:_SEEDS_LISTED])) + ", ..." * (total > _SEEDS_LISTED),
        )
        for word, total, seeds in (
            ("Better", moved.better, moved.better_seeds),
            ("Worse", moved.worse, moved.worse_seeds),
        )
        if total
    ]
