"""A paired run in the store: its protocol, its records and its report."""

import dataclasses
import hashlib
import os
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Self

from synth_ai import jsontext
from synth_ai.paired.documents import Json, canonical, json_line, parse
from synth_ai.paired.matches import Matcher
from synth_ai.paired.protocol import Protocol
from synth_ai.paired.report import build_report
from synth_ai.paired.runner.adapter import ADAPTER_FILE, Adapter
from synth_ai.paired.runner.attempts import ATTEMPT, record_of
from synth_ai.store.database import Database
from synth_ai.store.record import Run, typed_from
from synth_ai.store.slots import StoredSlot, each_slot

KIND = "paired"
# The field of a record's `runner` that names its run in the store.
STORED_RUN = "stored_run"


@dataclasses.dataclass(frozen=True)
class Experiment:
    """What a paired run stores beside its settings. Its paths are absolute."""

    spec: str  # As text, so that every number keeps the very form that was hashed.
    protocol_sha256: str
    protocol_file_sha256: str
    adapter: str
    synthetic: bool
    output: str

    @classmethod
    def new(cls, protocol: Protocol, file_sha256: str, adapter: Adapter, output: Path) -> Self:
        return cls(
            spec=canonical(protocol.spec).decode(),
            protocol_sha256=protocol.sha256,
            protocol_file_sha256=file_sha256,
            adapter=str(adapter.path),
            synthetic=not protocol.is_real,
            output=os.path.abspath(output),
        )

    @classmethod
    def of(cls, run: Run) -> Self:
        return typed_from(cls, run.extra)

    def as_extra(self) -> Json:
        """For `Run.extra`."""
        return dataclasses.asdict(self)


def protocol_of(run: Run) -> Protocol:
    return Protocol(parse(Experiment.of(run).spec))


def stored_record(run: Run, protocol: Protocol, slot: StoredSlot) -> Json | None:
    """None for a slot that is still empty."""
    if slot.reply is None:
        return None
    record = record_of(protocol, protocol.order[slot.position], jsontext.loads(slot.reply)[ATTEMPT])
    record["runner"][STORED_RUN] = run.id
    return record


async def stored_records(database: Database, run: Run, protocol: Protocol) -> AsyncIterator[Json]:
    """In the order of execution."""
    async for slot in each_slot(database, run.id):
        if record := stored_record(run, protocol, slot):
            yield record


async def stored_report(database: Database, run: Run) -> Json:
    """What `paired report` gives for the run's files, and how they were made."""
    protocol = protocol_of(run)
    matcher, records_hash, outcomes = Matcher(protocol), hashlib.sha256(), Counter[str]()
    async for record in stored_records(database, run, protocol):
        matcher.add(record)
        records_hash.update(json_line(record))
        outcomes[record["runner"]["status"]] += 1
    files = dict(run.app_info.files)
    adapter_hash = files.pop(ADAPTER_FILE)
    return build_report(matcher.finish()) | {
        "input_file_sha256": {
            "protocol": Experiment.of(run).protocol_file_sha256,
            "records": records_hash.hexdigest(),
            "adapter": adapter_hash,
        },
        "runner": {
            STORED_RUN: run.id,
            "adapter_sha256": adapter_hash,
            "file_sha256": files,
            "knowledge_sha256": protocol.spec["knowledge_sha256"],
            "outcomes": dict(sorted(outcomes.items())),
            "timeout_seconds": run.terms.timeout,
            "sittings": run.sittings,
            "homes": "independent_temporary_workspace_ALP_HOME_CODEX_HOME_HOME",
            "limitation": "Fresh folders separate the runs' inputs. They are no sandbox.",
        },
    }
