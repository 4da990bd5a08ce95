"""Progress on stderr: a live bar on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, TextIO

from synth_ai.engine.control import Observer
from synth_ai.jsontext import mapping, sequence
from synth_ai.report.plain import cause, count, duration, number, one_line
from synth_ai.store.batches import Attempt, Score
from synth_ai.store.figures import ArmCounts
from synth_ai.store.record import Run
from synth_ai.store.slots import OpenSlot
from synth_ai.targets.replies import Reply

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

_LINE_PER_SEED_UP_TO = 100
_PROBLEMS_SHOWN = 10
_SECONDS_BETWEEN_LINES = 10


class Progress(Observer):
    def __init__(self, stream: TextIO, *, verbose: bool, only_judges: bool = False) -> None:
        self._stream = stream
        self._is_verbose = verbose
        self._only_judges = only_judges
        self._live: Live | None = None
        self._planned = self._done = self._done_before = self._failed = self._problems = 0
        self._has_arms = self._shows_each = False
        self._totals: dict[str, tuple[int, float]] = {}
        self._began_at = self._last_line_at = time.monotonic()
        self._waits: dict[str, str] = {}  # Replaced whole, since the bar's thread reads it.
        self._wait_said_at: dict[str, float] = {}

    def began(self, run: Run, counts: Mapping[str, ArmCounts]) -> None:
        self._planned = sum(arm.planned for arm in counts.values())
        self._failed = sum(arm.failed for arm in counts.values())
        self._done = self._done_before = self._failed + sum(arm.scored for arm in counts.values())
        self._totals = {
            arm.name: (each.with_score, each.total_score or 0)
            for arm in run.arms
            for each in [counts[arm.name]]
        }
        self._has_arms = len(counts) > 1
        self._began_at = self._last_line_at = time.monotonic()
        to_do = self._planned - self._done
        if self._only_judges:
            self._say(
                f"Run {run.id}: judging {count(self._done - self._failed, 'stored rollout')}."
            )
        else:
            self._say(f"Run {run.id}: {count(to_do, 'rollout')} to do, of {self._planned:,}.")
        is_terminal = self._stream.isatty()
        self._shows_each = self._is_verbose or (
            not is_terminal and to_do <= _LINE_PER_SEED_UP_TO and not self._only_judges
        )
        if is_terminal:
            from rich.console import Console
            from rich.live import Live

            console = Console(file=self._stream)
            self._live = Live(console=console, get_renderable=self._bar, transient=True)
            self._live.start()

    def attempted(self, slot: OpenSlot, attempt: Attempt) -> None:
        self._done += attempt.status != "pending"
        self._failed += attempt.status == "failed"
        if attempt.score is not None:
            results, total = self._totals[slot.arm]
            self._totals[slot.arm] = results + 1, total + attempt.score
        if attempt.status == "failed" or (attempt.error and self._is_verbose):
            again = " (will be retried)" * (attempt.status == "pending")
            problem = one_line(cause(attempt.error_kind or "", attempt.error or ""), 300)
            self._say_problem(f"{self._name(slot)} error={problem}{again}")
        elif attempt.status == "scored" and self._shows_each and self._live:
            took = duration(attempt.latency_s)
            self._say(f"{self._name(slot)} score={number(attempt.score)} in {took}")
        elif attempt.status == "scored" and self._shows_each:
            steps = Reply.parse(attempt.reply or "{}").steps
            calls = len(sequence(mapping(steps[0]).get("tool_calls"))) if steps else None
            facts = {"mean_return": attempt.score, "outcome": attempt.outcome, "tool_calls": calls}
            known = "".join(f" {key}={value}" for key, value in facts.items() if value is not None)
            task = f" task_id={one_line(attempt.task_id, 80)}" if attempt.task_id else ""
            self._say(f"{self._name(slot)} status=200{known}{task}")
        if not self._live and time.monotonic() - self._last_line_at > _SECONDS_BETWEEN_LINES:
            self._last_line_at = time.monotonic()
            self._say(self._status())

    def judged(self, seed: int, score: Score) -> None:
        if score.error:
            self._say_problem(one_line(f"seed={seed} judge[{score.name}]_error={score.error}", 300))

    def waiting(self, server: str, why: str | None) -> None:
        others = {name: line for name, line in self._waits.items() if name != server}
        if why is None:
            self._waits = others
            return
        line, now = f"Waiting: {one_line(why, 300)}", time.monotonic()
        self._waits = {**others, server: line}
        said_at = self._wait_said_at.get(server)
        if not self._live and (said_at is None or now - said_at > _SECONDS_BETWEEN_LINES):
            self._wait_said_at[server] = now
            self._say(line)

    def ended(self) -> None:
        if self._live:
            self._live.stop()

    def _name(self, slot: OpenSlot) -> str:
        arm = f" arm={one_line(slot.arm, 80)}" if self._has_arms else ""
        return f"seed={slot.seed}{arm}" + (f" repeat={slot.repeat}" if slot.repeat else "")

    def _status(self) -> str:
        means = " / ".join(f"{total / n:.3f}" if n else "-" for n, total in self._totals.values())
        text = f"{self._done:,}/{self._planned:,} done, mean {means}, {self._failed:,} failed"
        if done_now := self._done - self._done_before:
            seconds_each = (time.monotonic() - self._began_at) / done_now
            left = (self._planned - self._done) * seconds_each
            text += f", {duration(max(left, 1))} left" if left else ", judging"
        return text

    def _bar(self) -> "Table":
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        row = Table.grid(padding=(0, 1))
        text = "\n".join([self._status(), *self._waits.values()])
        row.add_row(ProgressBar(self._planned, self._done, width=24), Text(text))
        return row

    def _say_problem(self, line: str) -> None:
        self._problems += 1
        if self._shows_each or self._problems <= _PROBLEMS_SHOWN:
            self._say(line)
        elif self._problems == _PROBLEMS_SHOWN + 1:
            self._say("Further errors are only counted. --verbose shows each.")

    def _say(self, line: str) -> None:
        if self._live:
            self._live.console.out(line, highlight=False)
        else:
            print(line, file=self._stream, flush=True)
