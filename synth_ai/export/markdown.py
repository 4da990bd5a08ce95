"""A summary short enough for a pull request comment."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from synth_ai.defaults import OFFICIAL
from synth_ai.export.request import Export
from synth_ai.report.model import ArmSummary, Comparison, Summary
from synth_ai.report.plain import cost_of, duration, interval, number, one_line
from synth_ai.report.summary import summarise
from synth_ai.report.text import tables
from synth_ai.report.text.judges import judge_lines
from synth_ai.report.text.ranking import arms_table, legend
from synth_ai.web.words import leading_score

MAX_CHARACTERS = 60_000  # GitHub takes 65,536.
_MOST_ROWS = 40
# GitHub makes links of www.example.com and GH-12.
_LINKED = r"(?i:.*(www\.|gh-\d))"
_PLAIN = re.compile(rf"(?!{_LINKED})[(\[]?[-+]?[^\W_]+([-.,'][^\W_]+)*%?[)\]]?[.,:;]?|[=<]")


async def write(export: Export, file: TextIO) -> None:
    room = MAX_CHARACTERS
    summary = await summarise(export.database, export.run, export.given)
    for block in filter(None, _blocks(summary, export.bench)):
        room -= len(block) + 2
        if room < 0:
            file.write("The rest is left out for length. `synth-ai show` has it.\n")
            return
        file.write(f"{block}\n\n")


def code(text: str, width: int = 100) -> str:
    """For a table's cell, which a bar would end."""
    return _span(one_line(text, width).replace("\\|", "\\ |").replace("|", "\\|"))


def _span(line: str) -> str:
    """Inside a code span there is no link, image, mention or markup."""
    line = line or "-"
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line else f"{fence}{line}{fence}"


def prose(text: str) -> str:
    """A sentence of ours. A word in it that could be more than a word is set as code."""
    words = one_line(text, 1000).split()
    return " ".join(word if _PLAIN.fullmatch(word) else _word(word) for word in words)


def _word(word: str) -> str:
    stem = word.rstrip(".,:;") or word
    return _span(stem.strip("`")) + word[len(stem) :]


def _blocks(summary: Summary, bench: Any) -> Iterator[str]:
    title = summary.name or summary.app_id or summary.run_id
    yield f"### {_span(one_line(title, 100))}: {summary.status}"
    if summary.stop_reason:
        yield prose(summary.stop_reason)
    for gate in summary.gates:
        yield f"**{tables.gate_title(summary, gate)}:** {prose(gate.message)}"
    if summary.ranking or summary.corrected:
        yield _table(summary, *arms_table(summary, code))
        yield " ".join(legend(summary)) if summary.ranking else ""
    else:
        yield _arms(summary)
    if bench:
        yield from _bench(summary, bench)
    for comparison in summary.comparisons:
        yield from _comparison(comparison, summary)
    yield from (f"Note: {prose(note)}" for note in summary.notes)
    yield _table(
        summary,
        ["Arm", "Judge or metric", "Mean", "95% interval", "Pearson r", "Errors"],
        [
            [
                *(code(arm.name), code(name), number(judge.mean), interval(judge.ci)),
                *(number(judge.pearson), f"{judge.errors:,}"),
            ]
            for arm in summary.arms
            for name, judge in (*arm.judges.items(), *(() if bench else arm.metrics.items()))
        ],
    )
    yield "\n".join(
        f"- {code(name)}{f' of {code(arm.name)}' * (len(summary.arms) > 1)}: {prose(line)}"
        for arm in summary.arms
        for name, judge in arm.judges.items()
        for line in judge_lines(judge)
    )
    groups = tables.group_means(summary, name=code, label=code)
    header, *rows = ([arm, group, *rest] for group, arm, *rest in (groups.header, *groups.rows))
    yield _table(summary, header, rows)
    yield _table(
        summary,
        ["Arm", "Failure", "Rollouts", "Example"],
        [
            [code(arm.name), code(cause.kind), f"{cause.count:,}", code(cause.message, 200)]
            for arm in summary.arms
            for cause in arm.failures
        ],
    )
    yield f"Run `{summary.run_id}`, {summary.created_at}, in {duration(summary.elapsed_s)}."


def _arms(summary: Summary) -> str:
    has_failures = any(arm.failed for arm in summary.arms)

    score = leading_score(summary)

    def row(arm: ArmSummary) -> list[str]:
        lead = arm.estimate_of(score) or arm.official
        return [
            *(code(arm.name), code(arm.model or "-")),
            *(f"**{number(lead.mean)}**", interval(lead.ci)),
            *[number(lead.mean_failed_as_zero)] * has_failures,
            *(f"{arm.scored:,} of {arm.planned:,}", f"{arm.failed:,}"),
            *(duration(arm.latency_s.p50), cost_of(arm.cost)),
        ]

    title = "Official mean" if score == OFFICIAL else f"Mean {code(score)}"
    header = ["Arm", "Model", title, "95% interval"]
    header += [*["Failures as zero"] * has_failures, "Scored", "Failed", "Latency p50", "Cost"]
    return _table(summary, header, list(map(row, summary.arms)))


def _bench(summary: Summary, bench: Any) -> Iterator[str]:
    rows = [model.overall for model in bench.models]
    rows += [row for model in bench.models for row in model.clusters]
    yield _table(
        summary,
        ["Arm", "Cluster", "Accuracy", "95% interval", "TPOT ms", "TTFT ms", "E2EL ms"],
        [
            [
                *(code(row.arm), "All" if row.cluster is None else code(row.cluster)),
                *(number(row.accuracy), interval(row.accuracy_ci), number(row.tpot_ms.mean, 2)),
                *(number(row.ttft_ms.mean, 1), number(row.e2el_ms.mean, 1)),
            ]
            for row in rows
        ],
    )
    yield from (f"**Warning:** {prose(text)}" for text in bench.warnings)


def _comparison(result: Comparison, summary: Summary) -> Iterator[str]:
    yield f"**{result.outcome.capitalize()}:** {prose(result.sentence)}"
    moved = tables.flips(result)
    yield "\n".join(f"- {word} on {total:,}: seed {seeds}" for word, total, seeds in moved)
    if changed := tables.settings_changed(result, code):
        yield f"Settings: {changed}"
    yield _table(summary, *tables.group_differences(result, summary, name=code, label=code))


def _table(summary: Summary, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    first = int(header[0] == "Arm" and len(summary.arms) == 1)
    return table(header[first:], [row[first:] for row in rows]) if rows else ""


def table(header: Sequence[str], rows: Sequence[Sequence[str]], most_rows: int = _MOST_ROWS) -> str:
    lines = [header, ["---"] * len(header), *rows[:most_rows]]
    text = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    more = len(rows) - most_rows
    return f"{text}\n\n... and {more:,} more rows." if more > 0 else text
