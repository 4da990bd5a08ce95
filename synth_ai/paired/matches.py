"""Putting records into their slots, and finding the pairs that may be compared."""

import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from synth_ai.jsontext import mapping
from synth_ai.paired.documents import Json, fingerprint, sha256
from synth_ai.paired.protocol import ARMS, Protocol, Slot
from synth_ai.paired.records import REAL, RECORD, validated
from synth_ai.paired.rules import BrokenRule

METHOD_MISMATCH = "acceptance_method_mismatch"
SYNTHETIC_INPUT = "synthetic_or_template_input"
_CONFLICT = "run_id_reused_with_different_content"
_SHARED_WORKSPACE = "workspace_reused_across_runs"
# Of a runner's own fields, those that a report reads.
_RUNNER_FIELDS = (
    *("status", "schedule_position", "reported_cost"),
    *("code_sha256", "timeout_seconds", "concurrency"),
)


@dataclass(slots=True)
class Observation:
    """What a report needs of a kept record."""

    run_id: str
    slot: Slot
    sha256: str
    packed: bytes  # The whole record, only to be compared with another of its id.
    workspace_id: str
    is_real: bool
    reasons: list[str]  # Why it cannot be compared.
    method: str
    status: str
    wall_ms: float | None
    latencies_ms: list[float] | None
    hit: bool | None
    token_usage: Json
    cost: Json | None
    metrics: dict[str, Json] | None
    runner: Json


@dataclass(slots=True)
class Pair:
    task_id: str
    repeat: int
    sides: dict[str, list[Observation]]  # By arm.

    @property
    def is_sound(self) -> bool:
        return all(len(side) == 1 and not side[0].reasons for side in self.sides.values())

    @property
    def is_compatible(self) -> bool:
        return self.is_sound and len({side[0].method for side in self.sides.values()}) == 1


@dataclass
class Matches:
    protocol: Protocol
    input_records: int
    invalid: list[Json]
    duplicates: list[str]
    conflicting: list[str]
    unknown_keys: list[str]
    kept: list[Observation]  # By id.
    uncontested: list[Observation]  # Those whose id no different record shares.
    pairs: list[Pair]  # Every expected one, by task and repeat.
    compatible: list[Pair]

    @cached_property
    def is_complete(self) -> bool:
        has_faults = self.invalid or any(each.reasons for each in self.kept)
        return len(self.compatible) == len(self.pairs) and not has_faults


class Matcher:
    """Takes records one at a time, and keeps only what a report needs of them."""

    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        self._count = 0
        self._invalid: list[Json] = []
        self._kept: dict[str, Observation] = {}
        self._duplicates: set[str] = set()
        self._conflicting: set[str] = set()
        self._unknown_keys: set[str] = set()

    def add(self, record: Any) -> None:
        self._count += 1
        try:
            content = validated(record)
        except BrokenRule as error:
            self._invalid.append({"record": self._count, "reason": str(error)})
            return
        if first := self._kept.get(record["run_id"]):
            # By value and not by hash, since 1 equals 1.0.
            is_same = json.loads(zlib.decompress(first.packed)) == record
            (self._duplicates if is_same else self._conflicting).add(first.run_id)
        else:
            self._kept[record["run_id"]] = self._observe(record, content)
            self._unknown_keys |= record.keys() - RECORD.fields.keys() - {"runner"}

    def finish(self) -> Matches:
        kept = [self._kept[run_id] for run_id in sorted(self._kept)]
        workspaces = Counter(each.workspace_id for each in kept)
        by_slot = defaultdict(list)
        for each in kept:
            by_slot[each.slot].append(each)
            if each.run_id in self._conflicting:
                each.reasons.insert(0, _CONFLICT)
            if workspaces[each.workspace_id] > 1:
                each.reasons.append(_SHARED_WORKSPACE)
            if not (each.is_real and self._protocol.is_real):
                each.reasons.append(SYNTHETIC_INPUT)
        pairs = [
            Pair(task_id, repeat, {arm: by_slot[Slot(task_id, repeat, arm)] for arm in ARMS})
            for task_id in sorted(self._protocol.tasks)
            for repeat in range(1, self._protocol.repeats + 1)
        ]
        return Matches(
            protocol=self._protocol,
            input_records=self._count,
            invalid=self._invalid,
            duplicates=sorted(self._duplicates),
            conflicting=sorted(self._conflicting),
            unknown_keys=sorted(self._unknown_keys),
            kept=kept,
            uncontested=[each for each in kept if each.run_id not in self._conflicting],
            pairs=pairs,
            compatible=[pair for pair in pairs if pair.is_compatible],
        )

    def _observe(self, record: Json, content: bytes) -> Observation:
        slot = Slot(*(record[key] for key in Slot._fields))
        metrics, runner = record.get("artifact_metrics"), mapping(record.get("runner"))
        return Observation(
            run_id=record["run_id"],
            slot=slot,
            sha256=sha256(content),
            packed=zlib.compress(content, 1),
            workspace_id=record["isolation"]["workspace_id"],
            is_real=record["source"] == REAL,
            reasons=list(self._own_faults(record, slot)),
            method=record["acceptance"]["method"],
            status=record["acceptance"]["status"],
            wall_ms=record.get("wall_ms"),
            latencies_ms=record["retrieval"].get("latencies_ms"),
            hit=record["retrieval"].get("hit"),
            token_usage=record["token_usage"],
            cost=record.get("cost"),
            metrics=None if metrics is None else {metric["id"]: metric for metric in metrics},
            runner={key: runner[key] for key in _RUNNER_FIELDS if key in runner},
        )

    def _own_faults(self, record: Json, slot: Slot) -> Iterator[str]:
        protocol, conditions, isolation = self._protocol, record["conditions"], record["isolation"]
        task = protocol.tasks.get(slot.task_id)
        if slot not in protocol.positions:
            yield "outside_predeclared_task_or_repeat"
        if record["protocol_sha256"] != protocol.sha256:
            yield "protocol_fingerprint_mismatch"
        if record["condition_sha256"] != fingerprint(conditions):
            yield "condition_fingerprint_mismatch"
        if task and conditions != protocol.conditions[slot.task_id, slot.variant]:
            yield "model_environment_prompt_dataset_acceptance_or_memory_mismatch"
        if not isolation["reset_verified"]:
            yield "workspace_reset_not_verified"
        if task and isolation["initial_state_sha256"] != task["dataset_sha256"]:
            yield "initial_workspace_state_mismatch"
