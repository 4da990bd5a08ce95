"""Writing rollouts to be labelled, and the labels that they were given."""

import csv
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from synth_ai import jsontext
from synth_ai.export.csv import cell
from synth_ai.report.blind import reading_of
from synth_ai.report.summary import iso_time
from synth_ai.store.bulk import chunks
from synth_ai.store.database import Database
from synth_ai.store.labels import draws_of, label_history
from synth_ai.store.record import Run
from synth_ai.store.slots import REPLY_PAGE, StoredSlot, slots_at

# Without it, a spreadsheet would take an id such as 123456e78901 for a number.
RUN_PREFIX = "run-"

_NAMING = ("run", "arm", "seed", "repeat")


class Sheet:
    """CSV, or else JSONL."""

    def __init__(self, file: TextIO, columns: Sequence[str], *, is_csv: bool) -> None:
        self._file, self._columns = file, columns
        self._rows = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC) if is_csv else None
        if self._rows:
            file.write("\ufeff")
            self._rows.writerow(columns)

    def add(self, values: Iterable[Any]) -> None:
        if self._rows:
            self._rows.writerow(map(cell, values))
        else:
            self._file.write(jsontext.dumps(dict(zip(self._columns, values, strict=True))) + "\n")


async def write_sample(
    database: Database, run: Run, positions: Sequence[int], file: TextIO, *, is_csv: bool
) -> None:
    sheet = Sheet(file, (*_NAMING, "prompt", "conversation", "completion", "label"), is_csv=is_csv)
    for page in chunks(positions, REPLY_PAGE):
        for slot in await database.read(slots_at, run.id, page):
            sheet.add((*_name_of(run, slot), *reading_of(slot), None))


async def write_labels(
    database: Database, run: Run, file: TextIO, *, is_csv: bool, with_history: bool
) -> int:
    labels = await database.read(label_history, run.id)
    drawn = await database.read(draws_of, run.id)
    if not with_history:
        labels = list({label.position: label for label in labels}.values())
    sheet = Sheet(file, (*_NAMING, "label", "by", "at", "drawn"), is_csv=is_csv)
    for page in chunks(labels, REPLY_PAGE):
        slots = await database.read(slots_at, run.id, [label.position for label in page])
        for label, slot in zip(page, slots, strict=True):
            value = int(label.value) if label.value.is_integer() else label.value
            given = (label.given_by, iso_time(label.given_at), label.position in drawn)
            sheet.add((*_name_of(run, slot), value, *given))
    return len(labels)


def _name_of(run: Run, slot: StoredSlot) -> tuple[str, str, int, int]:
    return RUN_PREFIX + run.id, slot.arm, slot.seed, slot.repeat
