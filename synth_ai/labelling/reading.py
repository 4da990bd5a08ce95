"""Reading a file of labels, as a spreadsheet or a script has saved it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection

from synth_ai.datasets.formats.records import (
    RecordError,
    csv_records,
    find_header,
    folded,
    json_records,
)
from synth_ai.datasets.rows import excerpt
from synth_ai.errors import DataError
from synth_ai.export.csv import cell
from synth_ai.labelling.sheets import RUN_PREFIX
from synth_ai.report.blind import LABEL_FORMS, label_in
from synth_ai.store.database import Database
from synth_ai.store.labels import Given, label_history, repeats_of
from synth_ai.store.record import Run
from synth_ai.store.runs import LATEST, find_run
from synth_ai.textfiles import MIB, read_text

MAX_BYTES = 256 * MIB
_COLUMNS = ("run", "run_id", "arm", "seed", "repeat", "label", "by")
_WHOLE = re.compile(r"(-?[0-9]{1,19})([.,]0*)?")
_MOST_PROBLEMS = 10


class Row(NamedTuple):
    place: str
    cells: dict[str, str]  # By folded name, without the empty ones.

    @property
    def run_id(self) -> str | None:
        named = self.cells.get("run") or self.cells.get("run_id")
        return named and named.removeprefix(RUN_PREFIX)


def read_rows(path: Path) -> list[Row]:
    """Raises DataError unless it is a file of labels, which may all be blank."""
    text = re.sub(r"\r\n?", "\n", read_text(path, max_bytes=MAX_BYTES))
    is_json = text.lstrip().startswith(("{", "["))
    rows, names = [], set[str]()
    try:
        for place, record in (
            json_records(text, _COLUMNS)
            if is_json
            else csv_records(text, *find_header(text, _COLUMNS))
        ):
            names.update(map(folded, record))
            rows.append(Row(place, dict(_cells(record))))
    except RecordError as error:
        raise DataError(f"{path}, {error}") from None
    if not rows:
        raise DataError(f"{path} has no rows.")
    for needed in ("seed", "label"):
        if needed not in names:
            found = excerpt(", ".join(sorted(names)))
            raise DataError(f"{path} has no column `{needed}`. It has: {found}.")
    return rows


def run_named_in(path: Path, rows: Sequence[Row]) -> str | None:
    named = sorted({row.run_id for row in rows if row.run_id})
    if len(named) > 1:
        raise DataError(
            f"{path} names several runs, {excerpt(named[0])} and {excerpt(named[1])}. "
            "Import a file for each."
        )
    return next(iter(named), None)


def labels_in(
    connection: Connection, run: Run, path: Path, rows: Sequence[Row], by: str
) -> dict[int, Given]:
    """By position. Raises DataError with the bad rows."""
    labels: dict[int, Given] = {}
    places: dict[int, str] = {}
    problems = []
    for row in (row for row in rows if "label" in row.cells):
        try:
            value, position = label_in(row.cells["label"]), _position(connection, run, row)
            if value is None:
                raise DataError(f"the label {excerpt(row.cells['label'])} is not {LABEL_FORMS}")
            if labels.get(position, (value,))[0] != value:
                raise DataError(f"the same rollout has another label in {places[position]}")
        except DataError as error:
            problems.append(f"{path}, {row.place}: {error}.")
        else:
            labels[position], places[position] = Given(value, row.cells.get("by", by)), row.place
    if problems:
        if (more := len(problems) - _MOST_PROBLEMS) > 0:
            problems[_MOST_PROBLEMS:] = [f"... and {more:,} more."]
        raise DataError("\n".join([*problems, "Nothing was imported."]))
    return labels


async def has_unsaved_labels(database: Database, path: Path) -> bool:
    """Raises if that cannot be told."""
    rows = [row for row in read_rows(path) if "label" in row.cells]
    if not rows:
        return False
    run = await find_run(database, run_named_in(path, rows) or LATEST)
    saved = {(each.position, each.value) for each in await database.read(label_history, run.id)}
    for row in rows:
        position = await database.read(_position, run, row)
        if (position, label_in(row.cells["label"])) not in saved:
            return True
    return False


def _cells(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in record.items():
        if folded(name) in _COLUMNS and value is not None and (text := str(value).strip()):
            yield folded(name), text


def _position(connection: Connection, run: Run, row: Row) -> int:
    arm, seed = _arm(run, row.cells.get("arm")), _whole(row, "seed")
    repeats = repeats_of(connection, run.id, arm, seed) if abs(seed) < 2**63 else {}
    if not repeats:
        raise DataError(f"run {run.id} has no seed {seed}")
    repeat = _whole(row, "repeat") if "repeat" in row.cells or len(repeats) > 1 else 0
    if repeat not in repeats:
        raise DataError(f"seed {seed} has no repeat {repeat}. They count from 0")
    position, status = repeats[repeat]
    if status != "scored":
        raise DataError(f"that rollout of seed {seed} is {status}, and has no reply to label")
    return position


def _arm(run: Run, written: str | None) -> str:
    names = list(run.models)
    if written is None and len(names) == 1:
        return names[0]
    by_spelling = {str(cell(name)): name for name in names} | {name: name for name in names}
    if written not in by_spelling:
        what = "it names no arm" if written is None else f"there is no arm {excerpt(written)}"
        raise DataError(f"{what}. Run {run.id} has {', '.join(names)}")
    return by_spelling[written]


def _whole(row: Row, name: str) -> int:
    if name not in row.cells:
        raise DataError(f"it has no {name}")
    if not (match := _WHOLE.fullmatch(row.cells[name])):
        raise DataError(f"the {name} {excerpt(row.cells[name])} is not a whole number")
    return int(match[1])
