"""A run's JSONL file. It is a copy of what the store holds, and replaces nothing else."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from synth_ai.engine.control import Observer
from synth_ai.errors import DataError, SynthError
from synth_ai.jsontext import mapping
from synth_ai.paired.documents import json_line, new_file, sha256, writing
from synth_ai.paired.records import RecordReader
from synth_ai.paired.runner.stored_run import (
    STORED_RUN,
    Experiment,
    protocol_of,
    stored_record,
    stored_records,
)
from synth_ai.store.batches import Attempt, Score
from synth_ai.store.bulk import chunks
from synth_ai.store.database import Database
from synth_ai.store.figures import ArmCounts
from synth_ai.store.record import Run
from synth_ai.store.slots import REPLY_PAGE, OpenSlot, slots_at
from synth_ai.textfiles import replacing

_FOLLOW_SECONDS = 0.25


async def write_records(database: Database, run: Run) -> None:
    """Bring the file up to date. Raises DataError if that would lose anything in it."""
    path = Path(Experiment.of(run).output)
    if not os.path.lexists(path):
        with new_file(path):
            pass
    path = path.resolve()
    with writing(path), replacing(path) as file:
        foreign, torn = _lines_of(path)
        async for record in stored_records(database, run, protocol_of(run)):
            file.write(line := json_line(record))
            foreign.discard(sha256(line))
            torn = b"" if line.startswith(torn) else torn
        if foreign or torn:
            raise DataError(
                f"{path} holds lines that are not those of run {run.id}, and was left as it is. "
                f"Move it away, and `synth-ai resume {run.id}` writes the records again."
            )


class Follower(Observer):
    """Adds each record to the file soon after the store has it, and passes all progress on."""

    def __init__(self, database: Database, observer: Observer) -> None:
        self._database = database
        self._observer = observer
        self._finished: list[int] = []
        self._has_ended = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @property
    def has_begun(self) -> bool:
        return self._task is not None

    def began(self, run: Run, counts: Mapping[str, ArmCounts]) -> None:
        self._task = asyncio.create_task(self._follow(run))
        self._observer.began(run, counts)

    def attempted(self, slot: OpenSlot, attempt: Attempt) -> None:
        self._finished.append(slot.position)
        self._observer.attempted(slot, attempt)

    def judged(self, seed: int, score: Score) -> None:
        self._observer.judged(seed, score)

    def ended(self) -> None:
        self._observer.ended()

    async def aclose(self) -> None:
        self._has_ended.set()
        if self._task:
            await self._task

    async def _follow(self, run: Run) -> None:
        protocol, output = protocol_of(run), Experiment.of(run).output
        # `write_records` makes good whatever is missed here, or says why it cannot.
        with contextlib.suppress(OSError, SynthError):
            while not self._has_ended.is_set():
                for positions in chunks(self._finished[:], REPLY_PAGE):
                    for slot in await self._database.read(slots_at, run.id, positions):
                        if record := stored_record(run, protocol, slot):
                            with open(output, "ab") as file:
                                file.write(json_line(record))
                            self._finished.remove(slot.position)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._has_ended.wait(), _FOLLOW_SECONDS)


def run_named_in(path: Path) -> str | None:
    """The id of the run that wrote the file's first record."""
    with contextlib.suppress(DataError):
        for record in RecordReader(path):
            named = mapping(mapping(record).get("runner")).get(STORED_RUN)
            return named if isinstance(named, str) else None
    return None


def _lines_of(path: Path) -> tuple[set[str], bytes]:
    """The hashes of the whole lines, and what follows the last of them."""
    hashes, torn = set(), b""
    with path.open("rb") as file:
        for line in file:
            if not line.endswith(b"\n"):
                torn = line.strip()
            elif line.strip():
                hashes.add(sha256(line.strip() + b"\n"))
    return hashes, torn
