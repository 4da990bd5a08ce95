"""The figures of large runs, kept so that reading them again is quick.

A command that works on a run keeps them in the store. The viewer, which writes nothing, keeps them
in its memory. They are used only where the code, the question and the runs' records are the same:
whatever changes a result changes the record.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection

from synth_ai import jsontext
from synth_ai.errors import StoreError
from synth_ai.store import kept
from synth_ai.store.database import Database
from synth_ai.store.record import Run

T = TypeVar("T")

LEAST_SLOTS = 10_000  # Fewer are as quick to work out as to load.
_MOST_IN_MEMORY = 500
_LOADED_AT = time.time()


@functools.cache
def _hash_of_code() -> str:
    """One that nothing matches, if the package was upgraded while this process was under way."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    with contextlib.suppress(OSError):
        digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
        if all(file.stat().st_ctime < _LOADED_AT for file in files):
            return digest
    return uuid.uuid4().hex


class Keeper:
    """The last of the `runs` is the one that the figures are kept with."""

    def __init__(self, connection: Connection, memory: Mapping[str, str]) -> None:
        self.connection, self._memory = connection, memory
        self.new = defaultdict[str, list[kept.Kept]](list)  # By the id of the run.

    def find(self, runs: Sequence[Run], question: Any, kind: type[T]) -> T | None:
        stamp = stamp_of(runs, question)
        body = self._memory.get(stamp) or kept.kept_body(self.connection, runs[-1].id, stamp)
        if body is None:
            return None
        from pydantic import TypeAdapter

        return TypeAdapter(kind).validate_python(json.loads(body))

    def get(self, runs: Sequence[Run], question: Any, kind: type[T], make: Callable[[], T]) -> T:
        is_changing = any(run.status == "running" for run in runs)
        if is_changing or kept.slot_count(self.connection, runs[-1].id) < LEAST_SLOTS:
            return make()
        if (figures := self.find(runs, question, kind)) is None:
            figures = make()
            body = json.dumps(figures, default=vars)
            self.new[runs[-1].id].append(kept.Kept(stamp_of(runs, question), body))
        return figures


async def read_figures(database: Database, read: Callable[[Keeper], T]) -> T:
    """From one consistent view of the database."""

    def with_keeper(connection: Connection) -> tuple[T, Keeper]:
        keeper = Keeper(connection, database.memory or {})
        return read(keeper), keeper

    result, keeper = await database.read(with_keeper)
    if database.is_for_work:
        # The figures are still to be shown if the disk has just filled up.
        with contextlib.suppress(StoreError):
            for run_id, new in keeper.new.items():
                await database.write(kept.keep, run_id, new)
    elif (memory := database.memory) is not None:
        memory.update(each for new in keeper.new.values() for each in new)
        for stamp in list(memory)[:-_MOST_IN_MEMORY]:
            del memory[stamp]
    return result


def stamp_of(runs: Sequence[Run], question: Any) -> str:
    rows = [dataclasses.replace(run, end_gates=None).as_row() for run in runs]
    return jsontext.fingerprint([_hash_of_code(), rows, question])
