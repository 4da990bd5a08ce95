"""Suites and trends as tables of text, which the terminal and Markdown share."""

from collections.abc import Iterator

from synth_ai.defaults import OFFICIAL
from synth_ai.report.plain import dollars, interval, number, one_line, printable, table
from synth_ai.report.text.tables import Setter, Table
from synth_ai.suites.model import Cell, EvalRow, SuiteSummary
from synth_ai.suites.trend import Point, Trend


def suite_table(summary: SuiteSummary, name: Setter = str) -> Table:
    rows = [
        [_title(row, name), *(cell_text(row.cell(column)) for column in summary.columns)]
        for row in summary.evals
    ]
    if summary.averages:
        found = (summary.averages.get(column) for column in summary.columns)
        texts = (
            f"{number(it.mean)} {interval(it.ci)}{' (of part)' * it.is_partial}" if it else "-"
            for it in found
        )
        rows.append(["Average", *texts])
    return Table(["Eval", *map(name, summary.columns)], rows)


def cell_text(cell: Cell | None) -> str:
    if cell is None:
        return "-"
    text = "-" if cell.mean is None else f"{number(cell.mean)} {interval(cell.ci)}"
    if cell.is_partial:
        text += f" ({cell.scored:,} of {cell.planned:,})"
    if cell.change and cell.change.verdict != "inconclusive":
        text += f" {cell.change.verdict} {cell.change.delta:+.3g}"
    return text


def findings(summary: SuiteSummary) -> Iterator[str]:
    """What went wrong, and then what else a reader must know."""
    for row in summary.evals:
        if row.status != "complete":
            yield f"{row.name} is {row.status}. {row.problem or ''}".strip()
        for gate in (gate for cell in row.cells for gate in cell.gates if not gate.passed):
            yield f"Gate {gate.outcome.replace('failed', 'FAILED')}: {row.name}: {gate.message}"
    if passed := sum(gate.passed for gate in summary.gates):
        yield f"Gates passed: {passed:,} of {len(summary.gates):,}."
    yield from (f"Note: {note}" for note in summary.notes)


def closing_line(summary: SuiteSummary) -> str:
    against = f", against suite {summary.baseline}" if summary.baseline else ""
    least, bound = summary.least_cost_usd, "at least " * (summary.cost_usd is None)
    cost = f", for {bound}{dollars(least)}" if least else ""
    return f"Suite {summary.suite_id} ({summary.name}): {summary.status}{against}{cost}."


def suite_lines(summary: SuiteSummary) -> list[str]:
    lines = table(*suite_table(summary, lambda text: one_line(text, 40)), rule=True)
    return [*lines, "", *map(printable, (*findings(summary), closing_line(summary)))]


def marks_of(point: Point) -> list[str]:
    failure = "the suite's gate failed" if point.suite_id else "gate failed"
    gate = "regression accepted" if point.is_accepted else failure
    return [
        *[point.status] * (point.status != "complete"),
        *(f"{what} changed" for what in point.changed),
        *[gate] * point.has_regressed,
    ]


def trend_lines(trend: Trend) -> Iterator[str]:
    for line in trend.evals:
        yield printable(line.name if line.score == OFFICIAL else f"{line.name} ({line.score})")
        rows = [
            [
                *(point.created_at[:16].replace("T", " "), point.run_id),
                *(cell_text(point.cell(column)) for column in line.columns),
                ", ".join(marks_of(point)),
            ]
            for point in line.points
        ]
        headings = (one_line(heading, 40) for heading in line.columns)
        yield from table(["Started (UTC)", "Run", *headings, "Notes"], rows, rule=True)
        yield ""
    yield "`better` and `worse` are paired with the complete run before, and allow for all cells."


def _title(row: EvalRow, name: Setter) -> str:
    return (
        name(row.name)
        if row.score in (None, OFFICIAL)
        else f"{name(row.name)} ({name(row.score or '')})"
    )
