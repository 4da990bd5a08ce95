"""A summary for someone at a terminal. Scripts get the lines of terminal.py instead."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

from synth_ai.defaults import OFFICIAL
from synth_ai.engine.commands import command_on
from synth_ai.report.criteria import Criteria
from synth_ai.report.model import ArmSummary, Estimate, JudgeSummary, Summary
from synth_ai.report.plain import (
    brief,
    cause,
    cost_of,
    count,
    dollars,
    duration,
    interval,
    number,
    one_line,
    printable,
    table,
)
from synth_ai.report.text import judges, tables
from synth_ai.report.text.ranking import arms_table, legend
from synth_ai.report.worst import WorstSeed, worst_seeds
from synth_ai.store.database import Database
from synth_ai.store.record import Run

T = TypeVar("T")

_MOST_WORST = 5
_LINES_AROUND = 2  # The advice on how to go on, and the shell's prompt.


class _Room(NamedTuple):
    """How many of each kind are shown."""

    scores: int
    groups: int
    causes: int
    worst: int
    has_gaps: bool = True


_WHOLE = _Room(10**6, 10**6, 10**6, _MOST_WORST)
_EVER_TIGHTER = (
    *(_Room(8, 12, 5, 5), _Room(6, 6, 3, 3), _Room(4, 4, 3, 3), _Room(4, 0, 3, 3)),
    *(_Room(2, 0, 2, 3), _Room(4, 0, 3, 3, False), _Room(2, 0, 2, 3, False)),
    *(_Room(1, 0, 2, 3, False), _Room(1, 0, 1, 2, False), _Room(1, 0, 1, 1, False)),
)


class Window(NamedTuple):
    columns: int
    lines: int | None  # None if all is to be shown, however far it scrolls.


async def screen_lines(
    database: Database, run: Run, summary: Summary, given: Mapping[str, Any], window: Window
) -> list[str]:
    """Lists are cut until it fits. A verdict, a gate or a note never is."""
    arms = [arm.name for arm in summary.arms]
    worst = await database.read(worst_seeds, run, Criteria.of(run, given), arms, _MOST_WORST)
    command = None if database.is_throwaway else partial(command_on, database)
    for room in _EVER_TIGHTER if window.lines else (_WHOLE,):
        lines = _Screen(summary, worst, command, max(window.columns, 40), room).lines()
        if len(lines) + _LINES_AROUND <= (window.lines or 0):
            break
    return lines


@dataclass
class _Screen:
    summary: Summary
    worst: list[WorstSeed]
    command: Callable[..., str] | None
    width: int
    room: _Room
    left_out: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        blocks = (
            [*self._title()],
            [*self._scores(), *self._findings()],
            [*self._comparisons()],
            [*self._groups()],
            [*self._failures()],
            [*self._worst()],
            [*self._costs(), *self._closing(), *self._next()],
        )
        gap = [""] * self.room.has_gaps
        return [line for block in blocks if block for line in (*gap, *block)][len(gap) :]

    def _first(self, items: list[T], most: int, noun: str) -> list[T]:
        if len(items) > most:
            self.left_out.append(count(len(items) - most, f"more {noun}" if most else noun))
        return items[:most]

    @property
    def _is_whole(self) -> bool:
        return self.room == _WHOLE

    def _title(self) -> Iterator[str]:
        summary, arms = self.summary, self.summary.arms
        name = f" ({summary.name})" if summary.name else ""
        what = [summary.app_id, len(arms) == 1 and arms[0].model and brief(arms[0].model, ())]
        about = "".join(f"{part}, " for part in what if part)
        took = duration(summary.elapsed_s)
        yield from self._prose(f"Run {summary.run_id}{name}: {about}{summary.status} in {took}")
        yield from self._prose(summary.stop_reason or "")

    def _scores(self) -> Iterator[str]:
        summary = self.summary
        if summary.ranking:
            yield from self._table(*arms_table(summary, self._name))
            return
        scores = [(OFFICIAL, arm, arm.official) for arm in summary.arms if arm.official.rollouts]
        for is_metric in (False, True):
            named = [arm.metrics if is_metric else arm.judges for arm in summary.arms]
            scores += [
                (name + " (metric)" * (is_metric and name in arm.judges), arm, own[name])
                for name in dict.fromkeys(name for own in named for name in own)
                for arm, own in zip(summary.arms, named, strict=True)
                if name in own and (own[name].n or not is_metric)
            ]
        names = sorted(dict.fromkeys(name for name, _, _ in scores), key=summary.score.__ne__)
        shown = self._first(names, self.room.scores, "score")
        rows = [
            [one_line(name, 24), self._name(arm.name), *_figures(estimate)]
            for wanted in shown
            for name, arm, estimate in scores
            if name == wanted
        ]
        header = ["Score", "Arm" * self._has_arms, "Mean", "95% interval", "Seeds", "Pearson r"]
        yield from self._table(header, rows)

    def _findings(self) -> Iterator[str]:
        """What the means rest on, and what else is known of them."""
        summary = self.summary
        if summary.ranking:
            for line in legend(summary) if self._is_whole else ():
                yield from self._prose(line)
            return
        if summary.cluster_by:
            yield from self._prose(f"The intervals are clustered by {summary.cluster_by}.")
        for arm in summary.arms:
            yield from self._prose(self._of(arm) + _basis(arm, summary))
            for name, found in {OFFICIAL: arm.official, **arm.judges}.items():
                for line in self._facts(found):
                    yield from self._prose(f"{self._of(arm)}[{name}] {line}")

    def _facts(self, found: Estimate) -> Iterator[str]:
        for sign, rates in (("@", found.pass_at_k), ("^", found.pass_hat_k)):
            if rates and self._is_whole:
                yield ", ".join(f"pass{sign}{k} {rate:.3f}" for k, rate in rates.items())
        if not isinstance(found, JudgeSummary):
            return
        if found.errors:
            yield f"{count(found.errors, 'error')}: {one_line(found.first_error or '', 50)}"
        if self._is_whole:
            yield from judges.judge_lines(found)
        elif found.corrected:
            yield judges.corrected_line(found.corrected)
        elif found.preference:
            yield judges.preference_line(found.preference)

    def _comparisons(self) -> Iterator[str]:
        ranked = {row.arm for row in self.summary.ranking}
        for result in self.summary.comparisons:
            if result.baseline in ranked:
                continue
            yield from self._prose(result.sentence)
            if changed := tables.settings_changed(result, str):
                yield from self._prose(f"Settings: {changed}")
            if self._is_whole:
                for word, total, seeds in tables.flips(result):
                    yield from self._prose(f"{word} on {count(total, 'seed')}: {seeds}")
                yield from self._table(
                    *tables.group_differences(result, self.summary, name=str, label=_label)
                )

    def _groups(self) -> Iterator[str]:
        """The lowest first, with failures as zero."""
        summary = self.summary
        header, rows = tables.group_means(summary, name=self._name, label=_label)
        keys = [key for key in summary.arms[0].groups for arm in summary.arms if key in arm.groups]

        def lowest(key: str) -> float:
            own = [arm.groups[key] for arm in summary.arms if key in arm.groups]
            means = (mean for each in own for mean in (each.mean, each.mean_failed_as_zero))
            return min((mean for mean in means if mean is not None), default=math.inf)

        by_key = defaultdict(list)
        for key, row in zip(keys, rows, strict=True):
            by_key[key].append(row)
        shown = self._first(sorted(by_key, key=lowest), self.room.groups, "group")
        header[1] *= self._has_arms
        yield from self._table(header, [row for key in shown for row in by_key[key]])

    def _failures(self) -> Iterator[str]:
        """A cause has one line, whichever arms met it."""
        by_id = defaultdict(list)
        for each in (each for arm in self.summary.arms for each in arm.failures):
            by_id[each.id].append(each)
        causes = sorted(by_id.values(), key=lambda alike: -sum(each.count for each in alike))
        if causes:
            yield "Failures"
        for alike in self._first(causes, self.room.causes, "cause"):
            seeds = sorted({seed for each in alike for seed in each.seeds})
            end = f" (seed {', '.join(map(str, seeds[:3]))}{', ...' * (len(seeds) > 3)})"
            what = one_line(cause(alike[0].kind, alike[0].message), self.width)
            total = sum(each.count for each in alike)
            yield self._clipped(f"  {total:,} x {what}", len(end)) + end

    def _worst(self) -> Iterator[str]:
        header = ["Worst seeds", "Arm" * self._has_arms, one_line(self.summary.score, 24), "Answer"]
        rows = [
            [str(each.seed), self._name(each.arm), number(each.mean), one_line(each.answer, 200)]
            for each in self.worst[: self.room.worst]
        ]
        yield from self._table(header, rows, is_clipped=True)

    def _costs(self) -> Iterator[str]:
        for arm in () if self.summary.ranking else self.summary.arms:
            used, parts = arm.usage_reported, []
            if arm.cost.usd:
                judged = f" ({dollars(arm.cost.judges_usd)} for judges)"
                parts.append(f"cost {cost_of(arm.cost)}{judged * bool(arm.cost.judges_usd)}")
            if tokens := (used.input_tokens or 0) + (used.output_tokens or 0):
                parts.append(
                    "at least " * (arm.usage.input_tokens is None) + count(tokens, "token")
                )
            if arm.latency_s.p50 is not None:
                parts.append(f"median latency {duration(arm.latency_s.p50)}")
            if text := ", ".join(parts):
                yield from self._prose(
                    self._of(arm) + text if self._has_arms else text[0].upper() + text[1:]
                )

    def _closing(self) -> Iterator[str]:
        for note in self._notes():
            yield from self._prose(f"Note: {note}")
        for gate in self.summary.gates:
            yield from self._prose(f"{tables.gate_title(self.summary, gate)}: {gate.message}")

    def _notes(self) -> list[str]:
        """One that every arm has is said once."""
        notes, prefixes = self.summary.notes, [f"{arm.label}: " for arm in self.summary.arms]
        shared = {
            prefix + text: f"Each arm: {text}"
            for text in (note.removeprefix(prefixes[0]) for note in notes if self._has_arms)
            if all(prefix + text in notes for prefix in prefixes)
            for prefix in prefixes
        }
        return list(dict.fromkeys(shared.get(note, note) for note in notes))

    def _next(self) -> Iterator[str]:
        """On one line however long, so that it can be copied."""
        failed = [each.seeds[0] for arm in self.summary.arms for each in arm.failures]
        seeds = [*failed, *(each.seed for each in self.worst)]
        words = ["show", self.summary.run_id, "--seed", str(seeds[0])] if seeds else ["view"]
        if self.command and self.left_out:
            yield from self._prose(f"`synth-ai show` also has {' and '.join(self.left_out)}.")
        if self.command:
            yield printable(f"Next: {self.command(*words)}")

    @property
    def _has_arms(self) -> bool:
        return len(self.summary.arms) > 1

    def _name(self, name: str) -> str:
        return one_line(brief(name, [arm.name for arm in self.summary.arms]), self.width * 2 // 5)

    def _of(self, arm: ArmSummary) -> str:
        return f"{self._name(arm.name)}: " * self._has_arms

    def _prose(self, text: str) -> list[str]:
        line = printable(" ".join(text.split()))
        return textwrap.wrap(line, self.width, subsequent_indent="  ", break_on_hyphens=False)

    def _clipped(self, line: str, spare: int = 0) -> str:
        from rich.cells import cell_len, set_cell_size

        room = max(self.width - spare, 20)
        line = printable(line)
        return line if cell_len(line) <= room else f"{set_cell_size(line, room - 3)}..."

    def _table(
        self, header: Sequence[str], rows: Sequence[Sequence[str]], is_clipped: bool = False
    ) -> list[str]:
        """Less any column without a title or a value. One that is too wide loses its last ones."""
        columns = [each for each in zip(header, *rows, strict=True) if each[0] and any(each[1:])]
        while columns:
            titles, *cells = zip(*columns, strict=True)
            lines = table(titles, cells)
            if is_clipped:
                return list(map(self._clipped, lines))
            if self._is_whole or len(columns) <= 3 or max(map(len, lines)) <= self.width:
                return lines
            columns.pop()
        return []


def _figures(found: Estimate) -> list[str]:
    pearson = found.pearson if isinstance(found, JudgeSummary) else None
    agreement = "" if pearson is None else number(pearson)
    return [number(found.mean), interval(found.ci), f"{found.n:,}", agreement]


def _basis(arm: ArmSummary, summary: Summary) -> str:
    text = f"{arm.scored:,} of {count(arm.planned, 'rollout')} scored"
    text += f", {arm.failed:,} failed" * bool(arm.failed)
    if arm.pending:
        text += f", {arm.pending:,} {summary.pending_as}"
    lead = arm.estimate_of(summary.score)
    if arm.failed and lead and lead.mean_failed_as_zero is not None:
        what = f"{summary.score} " * (summary.score != OFFICIAL)
        errors = " and errors" * bool(isinstance(lead, JudgeSummary) and lead.errors)
        text += f"; {what}{number(lead.mean_failed_as_zero)} with failures{errors} as zero"
    return f"{text}."


def _label(text: str) -> str:
    return one_line(text, 20)
