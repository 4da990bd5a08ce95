"""Writing the examples that pass a filter. Memory does not grow with their size."""

import random
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from sqlalchemy import Connection

from synth_ai import jsontext
from synth_ai.errors import DataError
from synth_ai.redaction import Redactor
from synth_ai.report.filter_examples import examples_of
from synth_ai.report.filter_settings import FilterSettings
from synth_ai.store.database import open_database
from synth_ai.store.sessions import has_sessions, read_sessions
from synth_ai.textfiles import replacing


async def export_examples(settings: FilterSettings) -> int:
    """Replace the output file, and give its number of lines. A failure leaves it as it was."""
    async with open_database(settings.db, create=False) as database:
        if not await database.read(has_sessions):
            raise DataError(f"{database.name} holds no traces. `synth-ai eval` stores some.")
        try:
            return await database.read(_export, settings)
        except OSError as error:
            raise DataError(f"Cannot write {settings.output}: {error.strerror}.") from None


def _export(connection: Connection, settings: FilterSettings) -> int:
    output = settings.output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    redactor = Redactor.from_environment()
    with closing(read_sessions(connection, settings.accepts)) as sessions:
        lines: Iterable[bytes] = (
            f"{jsontext.dumps(redactor.tree(example))}\n".encode()
            for session in sessions
            for example in examples_of(session)
        )
        if settings.shuffle:
            lines = _shuffled(lines, settings.shuffle_seed, output.parent)
        end = None if settings.limit is None else settings.offset + settings.limit
        with replacing(output) as file:
            count = sum(1 for line in islice(lines, settings.offset, end) if file.write(line))
            if not count:
                raise DataError("No stored conversation passes the filter, so nothing was written.")
    return count


def _shuffled(lines: Iterable[bytes], seed: int | None, folder: Path) -> Iterator[bytes]:
    with tempfile.TemporaryFile(dir=folder) as spool:
        starts = array("q")
        for line in lines:
            starts.append(spool.tell())
            spool.write(line)
        random.Random(seed).shuffle(starts)
        for start in starts:
            spool.seek(start)
            yield spool.readline()
