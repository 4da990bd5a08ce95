"""A large run's figures are kept by the command that worked on it, so that reading them is quick.

They are used only where working them out again would give the same: by the same code, for the same
question, on runs whose records are as they were. Whatever changes a result changes the record.
"""

import contextlib
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection

from synth_ai import jsontext
from synth_ai.errors import StoreError
from synth_ai.store import kept
from synth_ai.store.database import Database
from synth_ai.store.runs import Run

T = TypeVar("T")

LEAST_SLOTS = 10_000  # Fewer are as quick to work out as to load.


def _hash_of_code() -> str:
    package = Path(__file__).parents[1]
    files = sorted(package.glob("*/*.py")) + sorted(package.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


# Now, since the package may be upgraded while a long run is under way.
_CODE = _hash_of_code()


class Keeper:
    """The last of the `runs` is the one that the figures are kept with."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.new = defaultdict[str, list[kept.Kept]](list)  # By the id of the run.

    def find(self, runs: Sequence[Run], question: Any, kind: type[T]) -> T | None:
        body = kept.kept_body(self.connection, runs[-1].id, _stamp(runs, question))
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
            self.new[runs[-1].id].append(kept.Kept(_stamp(runs, question), body))
        return figures


async def read_figures(database: Database, read: Callable[[Keeper], T]) -> T:
    """From one consistent view of the database."""

    def with_keeper(connection: Connection) -> tuple[T, Keeper]:
        keeper = Keeper(connection)
        return read(keeper), keeper

    result, keeper = await database.read_aside(with_keeper)
    if database.is_for_work:
        # The figures are still to be shown if the disk has just filled up.
        with contextlib.suppress(StoreError):
            for run_id, figures in keeper.new.items():
                await database.write(kept.keep, run_id, figures)
    return result


def _stamp(runs: Sequence[Run], question: Any) -> str:
    return jsontext.fingerprint([_CODE, [vars(run) for run in runs], question])
