"""A run as `eval` and `show` print it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from synth_ai.report.model import Summary
from synth_ai.report.summary import summarise
from synth_ai.report.terminal import SEED_ROWS, summary_lines
from synth_ai.store.database import Database
from synth_ai.store.runs import Run
from synth_ai.store.slots import positions_by_seed, slots_at


class Overview(NamedTuple):
    summary: Summary
    document: dict[str, Any]  # What `--json` prints.
    lines: list[str]


async def overview(database: Database, run: Run, given: Mapping[str, Any]) -> Overview:
    summary = await summarise(database, run, given)
    positions = await database.read(positions_by_seed, run.id, SEED_ROWS)
    lines = summary_lines(summary, await database.read(slots_at, run.id, positions))
    return Overview(summary, summary.to_dict(), lines)
