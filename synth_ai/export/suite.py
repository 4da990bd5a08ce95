"""A suite's result as a file, of the kind that its suffix names."""

from collections import Counter
from collections.abc import Callable, Iterator

from synth_ai import jsontext
from synth_ai.export import junit, markdown
from synth_ai.suites.model import EvalRow, SuiteSummary
from synth_ai.suites.text import cell_text, closing_line, findings, suite_lines, suite_table


def as_markdown(summary: SuiteSummary) -> str:
    header, rows = suite_table(summary, markdown.code)
    blocks = [
        f"### {markdown.code(summary.name)}: {summary.status}",
        markdown.table(header, rows, most_rows=len(rows)),
        *map(markdown.prose, (*findings(summary), closing_line(summary))),
    ]
    return "\n\n".join(blocks) + "\n"


def as_junit(summary: SuiteSummary) -> str:
    """A test for each eval's completeness, and one for each cell."""
    cases = [case for row in summary.evals for case in _cases(f"{summary.name}.{row.name}", row)]
    counts = junit.counts(Counter(case.problem for case in cases))
    title = f"name={junit.attribute(summary.name)} {counts}"
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites {title}>\n<testsuite {title}>\n'
        f"{''.join(map(junit.element, cases))}"
        f"  <system-out>{junit.as_text(chr(10).join(suite_lines(summary)))}</system-out>\n"
        "</testsuite>\n</testsuites>\n"
    )


def _cases(group: str, row: EvalRow) -> Iterator[junit.TestCase]:
    why = f"The eval is {row.status}. {row.problem or ''}".strip()
    yield junit.TestCase(
        group, "complete", None, None if row.status == "complete" else "error", why
    )
    for cell in row.cells:
        failed = [gate for gate in cell.gates if not gate.passed]
        kind = "failure" if all(gate.decided for gate in failed) else "error"
        message = " ".join(gate.message for gate in failed)
        detail = f"{message}\n{row.score}: {cell_text(cell)}\nRun {row.run_id}"
        yield junit.TestCase(group, cell.column, None, kind if failed else None, message, detail)


FORMATS: dict[str, Callable[[SuiteSummary], str]] = {
    ".json": lambda summary: jsontext.dumps(summary.to_dict(), indent=2) + "\n",
    ".md": as_markdown,
    ".xml": as_junit,
}
