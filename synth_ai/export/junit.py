"""JUnit XML: a test for each rollout, one for the run's completeness, and one for each gate."""

import shutil
import tempfile
from collections import Counter
from typing import NamedTuple, TextIO
from xml.sax.saxutils import escape, quoteattr

from synth_ai.engine.matchups import score_range
from synth_ai.export.request import Export
from synth_ai.report.model import Summary
from synth_ai.report.plain import cause, one_line, printable
from synth_ai.report.rollouts import reply_of
from synth_ai.report.summary import summarise
from synth_ai.report.text.terminal import summary_lines
from synth_ai.store.slots import StoredSlot

_QUOTED_CHARACTERS = 2000
_NOT_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


class TestCase(NamedTuple):
    group: str
    name: str
    seconds: float | None = None
    problem: str | None = None  # `failure`, `error` or `skipped`.
    message: str = ""
    detail: str = ""


async def write(export: Export, file: TextIO) -> None:
    summary = await summarise(export.database, export.run, export.given)
    title = summary.app_id or summary.kind
    checks, rollouts = _checks(summary, title), Counter[str | None]()
    # The counts come first in the file, and are known last.
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as spool:
        mark = pass_mark(export)
        async for slot, score in export.scored_slots():
            case = _rollout(slot, f"{title}.{slot.arm}", summary.score, score, mark)
            rollouts[case.problem] += 1
            spool.write(element(case))
        checked = Counter(case.problem for case in checks)
        seconds = f'time="{summary.elapsed_s:.3f}"'
        file.write(
            '<?xml version="1.0" encoding="UTF-8"?>\n'
            f"<testsuites name={attribute(summary.name or summary.run_id)} "
            f"{counts(checked + rollouts)} {seconds}>\n"
            f'<testsuite name={attribute(f"{title} run")} {counts(checked)} time="0">\n'
            f"{''.join(map(element, checks))}"
            f"  <system-out>{as_text(chr(10).join(summary_lines(summary)))}</system-out>\n"
            "</testsuite>\n"
            f"<testsuite name={attribute(f'{title} rollouts')} {counts(rollouts)} {seconds}>\n"
        )
        spool.seek(0)
        shutil.copyfileobj(spool, file)
        file.write("</testsuite>\n</testsuites>\n")


def pass_mark(export: Export) -> float | None:
    """By default the middle of the score's range, which tells a pass from a fail."""
    if export.min_score is not None or export.criteria.lower_is_better:
        return export.min_score
    low, high = score_range(export.run, export.criteria.score)
    return low / 2 + high / 2


def _checks(summary: Summary, title: str) -> list[TestCase]:
    group = f"{title}.run"
    has_ended = summary.is_finished
    why = f"The run is {summary.status}. {summary.stop_reason or ''}".strip()
    checks = [TestCase(group, "complete", None, None if has_ended else "error", why)]
    seen = Counter[str]()
    for gate in summary.gates:
        seen[gate.name] += 1
        name = gate.name if seen[gate.name] == 1 else f"{gate.name} {seen[gate.name]}"
        problem = None if gate.passed else "failure" if gate.decided else "error"
        checks.append(TestCase(group, name, None, problem, gate.message))
    return checks


def _rollout(
    slot: StoredSlot, group: str, score: str, value: float | None, mark: float | None
) -> TestCase:
    name = f"seed {slot.seed}" + (f", repeat {slot.repeat}" if slot.repeat else "")
    case = TestCase(group, name, slot.latency_s)
    if slot.status == "pending":
        return case._replace(problem="skipped", message="It has not run.")
    if slot.status == "failed":
        message = cause(slot.error_kind or "failed", slot.error or "")
        return case._replace(problem="error", message=message, detail=message)
    if value is None:
        error = next((each.error for each in slot.scores if each.name == score), None)
        message = f"The judge {score} failed: {error}" if error else f"It has no {score} score."
        return case._replace(problem="error" if error else "skipped", message=message)
    if mark is None or value >= mark:
        return case
    reply = reply_of(slot)
    reason = next((each.reason for each in slot.scores if each.name == score), None)
    parts = (("Prompt", reply.prompt), ("Completion", reply.completion), ("Reason", reason))
    detail = "\n\n".join(f"{label}:\n{text[:_QUOTED_CHARACTERS]}" for label, text in parts if text)
    shown = repr(value) if f"{value:g}" == f"{mark:g}" else f"{value:g}"
    message = f"The {score} score, {shown}, is under {mark:g}."
    return case._replace(problem="failure", message=message, detail=detail)


def element(case: TestCase) -> str:
    start = f"  <testcase classname={attribute(case.group)} name={attribute(case.name)}"
    start += f' time="{case.seconds or 0:.3f}"'
    if case.problem is None:
        return f"{start}/>\n"
    # GitLab shows the body, and not the message.
    problem = (
        f"<{case.problem} message={attribute(case.message)}>{as_text(case.detail or case.message)}"
    )
    return f"{start}>{problem}</{case.problem}></testcase>\n"


def counts(problems: Counter[str | None]) -> str:
    return (
        f'tests="{problems.total()}" failures="{problems["failure"]}" '
        f'errors="{problems["error"]}" skipped="{problems["skipped"]}"'
    )


def attribute(text: str) -> str:
    return quoteattr(one_line(text, 500).translate(_NOT_XML))


def as_text(text: str) -> str:
    return escape(printable(text).translate(_NOT_XML))
