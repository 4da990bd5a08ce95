"""A row for each rollout, in a file that a spreadsheet opens without running any of it."""

import csv
import re
from typing import Any, TextIO

from synth_ai.export.request import MOST_NAMES, Export
from synth_ai.report.plain import printable
from synth_ai.report.rollouts import as_text, reply_of, rollout_record
from synth_ai.store.search import metadata_keys, metric_names

# Excel's limit is 32,767 UTF-16 units. What is beyond it spills into cells of its own.
MAX_CELL = 32_000

_FIRST = ("run_id", "arm", "model", "seed", "repeat", "status", "attempts", "official_score")
_LAST = (
    *("latency_s", "input_tokens", "output_tokens", "cost_usd"),
    *("error_kind", "error", "prompt", "completion"),
)
_JUDGE_PARTS = (("judge", "judge_scores"), ("reason", "judge_reasons"), ("error", "judge_errors"))
_FORMULA = re.compile(r"[\s\ufeff]*[-=+@－＝＋＠]|\t")
# Excel ignores our quotes where its separator is a semicolon, so there a cell can start within
# ours. Only what calls a function or a program is marked there, since lists start with - too.
_INNER_FORMULA = re.compile(r'(?<=[;\n])(?=[ \t"]*[-=+@][^;\n]*?(?:\w\(|\|))')
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


async def write(export: Export, file: TextIO) -> None:
    run = export.run
    metrics = await export.database.read(metric_names, run.id, MOST_NAMES)
    keys = await export.database.read(metadata_keys, run.id, MOST_NAMES)
    # Each column's heading, and where a record holds its value.
    columns: list[tuple[str, str, str | None]] = [
        *((name, name, None) for name in _FIRST),
        *((f"{word}.{name}", part, name) for name in run.judges for word, part in _JUDGE_PARTS),
        *((f"metric.{name}", "metrics", name) for name in metrics),
        *((name, name, None) for name in _LAST),
        *((f"metadata.{key}", "metadata", key) for key in keys),
    ]
    file.write("\ufeff")  # Without the mark, Excel does not take the file for UTF-8.
    rows = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    rows.writerow(cell(heading) for heading, _, _ in columns)
    async for slot, score in export.scored_slots():
        if export.reaches_minimum(score):
            record = rollout_record(run, slot, reply_of(slot))
            rows.writerow(
                cell(record[part] if key is None else record[part].get(key))
                for _, part, key in columns
            )


def cell(value: Any) -> str | float | None:
    if value is None or isinstance(value, int | float):
        return value
    # Twice the room, since a CR LF becomes one character.
    text = _INNER_FORMULA.sub("'", printable(as_text(value)[: 2 * MAX_CELL + 2]))
    if len(text) > MAX_CELL // 2 and len(units := text.encode("utf-16-le")) > 2 * MAX_CELL:
        text = units[: 2 * MAX_CELL].decode("utf-16-le", "ignore") + " [cut]"
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
