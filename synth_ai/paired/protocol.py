"""Freezing a spec into a protocol, and verifying that a protocol is still what was frozen."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from synth_ai.errors import DataError
from synth_ai.jsontext import mapping, sequence
from synth_ai.paired import metrics, rules
from synth_ai.paired.documents import MAX_FILE_BYTES, Json, fingerprint, pretty, read_document
from synth_ai.paired.rules import SHA, BrokenRule
from synth_ai.textfiles import MIB
from synth_ai.tomlfiles import nearest, warn_unknown

KIND = "agent_learning.task_evaluation"
NO_MEMORY, WITH_MEMORY = ARMS = ("no_memory", "with_memory")
SYNTHETIC = "synthetic_template"
MOST_TASKS = MOST_REPEATS = 100

NAME = rules.text(200)
MODEL = rules.fields(
    {"provider": NAME, "name": NAME, "version": NAME, "parameters": rules.OBJECT}, exact=True
)
_TASK = rules.fields(
    {
        "id": NAME,
        "prompt": rules.text(100_000),
        "dataset_sha256": SHA,
        "acceptance_criteria": rules.text(100_000),
    },
    {"artifact_metrics": metrics.DECLARATIONS},
)
_SPEC = rules.fields(
    {
        "id": NAME,
        "data_class": rules.one_of("real_protocol", SYNTHETIC),
        "model": MODEL,
        "environment_sha256": SHA,
        "knowledge_sha256": SHA,
        "repeats": rules.integer(2, MOST_REPEATS),
        "seed": rules.integer(0, 2**32 - 1),
        "tasks": rules.items(_TASK, 1, MOST_TASKS, unique="id"),
    }
)
_HEADER = rules.fields(
    {
        "kind": rules.one_of(KIND),
        "version": replace(rules.integer(1, 1), must_be="the integer 1"),
    }
)
_POLICIES = {
    "cost_scope": "all_worker_admin_retrieval_other_model_calls_including_failed_attempts",
    "isolation_policy": "fresh_independent_workspace_per_run_frozen_knowledge_no_baseline_memory",
}


class Slot(NamedTuple):
    task_id: str
    repeat: int  # From 1.
    variant: str


class Protocol:
    """A frozen design. Making one raises BrokenRule if the spec is not valid."""

    def __init__(self, spec: Any) -> None:
        _SPEC.check(spec)
        fields = {key: spec[key] for key in _SPEC.fields}
        fields["tasks"] = [
            {key: task[key] for key in _TASK.fields if key in task} for task in spec["tasks"]
        ]
        rules.hashable(fields)
        self.spec: Json = fields
        self.id: str = spec["id"]
        self.repeats: int = spec["repeats"]
        self.is_real: bool = spec["data_class"] != SYNTHETIC
        self.tasks: dict[str, Json] = {task["id"]: _frozen_task(task) for task in spec["tasks"]}
        self.order = list(execution_order(list(self.tasks), self.repeats, spec["seed"]))
        self.positions = {slot: position for position, slot in enumerate(self.order, start=1)}
        content = {
            "kind": KIND,
            "version": 1,
            **fields,
            "tasks": list(self.tasks.values()),
            "execution_order": [slot._asdict() for slot in self.order],
            **_POLICIES,
        }
        self.sha256 = fingerprint(content)
        self.document: Json = {**content, "protocol_sha256": self.sha256}
        # What a run's conditions must be, by task and arm.
        self.conditions = {
            (task_id, arm): self._conditions(task, arm)
            for task_id, task in self.tasks.items()
            for arm in ARMS
        }

    def select(self, task_id: str | None, repeat: int | None, variant: str | None) -> list[Slot]:
        """The slots with these values, in the order of execution. None fits any."""
        if task_id is not None and task_id not in self.tasks:
            raise DataError(f"The protocol has no task `{task_id}`.{nearest(task_id, self.tasks)}")
        if repeat is not None and not 1 <= repeat <= self.repeats:
            raise DataError(f"The protocol has no repeat {repeat}, only 1 to {self.repeats}.")
        if variant is not None and variant not in ARMS:
            raise DataError(f"There is no variant `{variant}`, only {' and '.join(ARMS)}.")
        wanted = (task_id, repeat, variant)
        return [
            slot
            for slot in self.order
            if all(one in (None, other) for one, other in zip(wanted, slot, strict=True))
        ]

    def _conditions(self, task: Json, arm: str) -> Json:
        conditions = {
            "model": self.spec["model"],
            "environment_sha256": self.spec["environment_sha256"],
            **{key: task[key] for key in ("prompt_sha256", "dataset_sha256", "acceptance_sha256")},
            "memory_mode": arm,
            "knowledge_sha256": self.spec["knowledge_sha256"] if arm == WITH_MEMORY else None,
        }
        if "artifact_metrics" in task:
            conditions["artifact_metrics_sha256"] = fingerprint(task["artifact_metrics"])
        return conditions


def execution_order(task_ids: Sequence[str], repeats: int, seed: int) -> Iterator[Slot]:
    """Pairs are shuffled, and each task's first arm alternates from repeat to repeat."""
    bits = random.Random(seed).getrandbits

    # Spelled out, since Python does not promise that `shuffle` draws alike in every release.
    def below(limit: int) -> int:
        while (drawn := bits(limit.bit_length())) >= limit:
            pass
        return drawn

    coins = {task_id: below(2) for task_id in task_ids}
    pairs = [(task_id, repeat) for task_id in task_ids for repeat in range(1, repeats + 1)]
    for index in range(len(pairs) - 1, 0, -1):
        other = below(index + 1)
        pairs[index], pairs[other] = pairs[other], pairs[index]
    for task_id, repeat in pairs:
        for arm in reversed(ARMS) if (coins[task_id] + repeat) % 2 else ARMS:
            yield Slot(task_id, repeat, arm)


def freeze_file(path: Path) -> Protocol:
    spec, _ = read_document(path)
    with rules.in_file(path):
        protocol = Protocol(spec)
    warn_unknown(spec, protocol.document, str(path))
    for index, task in enumerate(spec["tasks"]):
        known = {*_TASK.fields, *protocol.tasks[task["id"]]}
        warn_unknown(task, known, f"{path}, tasks[{index}]")
    if len(pretty(protocol.document)) > MAX_FILE_BYTES:
        raise DataError(
            f"{path} would freeze to more than the limit of {MAX_FILE_BYTES // MIB} MiB. "
            "Move long texts into the tasks' datasets."
        )
    return protocol


def load_protocol(path: Path) -> tuple[Protocol, str]:
    """The verified protocol, and the file's hash."""
    document, file_hash = read_document(path)
    if "tasks" in mapping(document) and not document.keys() & {"kind", "protocol_sha256"}:
        raise DataError(f"{path} is not frozen. Pass it to `synth-ai paired freeze --spec` first.")
    with rules.in_file(path):
        return verify(document), file_hash


def verify(document: Any) -> Protocol:
    _HEADER.check(document)
    protocol = Protocol(document)
    if document != protocol.document:
        place = _difference(document, protocol.document)
        raise BrokenRule("is not what freezing gives, so the protocol has been changed", *place)
    return protocol


def _frozen_task(task: Json) -> Json:
    frozen = {
        "id": task["id"],
        "prompt": task["prompt"],
        "prompt_sha256": fingerprint(task["prompt"]),
        "dataset_sha256": task["dataset_sha256"],
        "acceptance_criteria": task["acceptance_criteria"],
        "acceptance_sha256": fingerprint(task["acceptance_criteria"]),
    }
    if "artifact_metrics" in task:
        frozen["artifact_metrics"] = list(map(metrics.frozen_metric, task["artifact_metrics"]))
    return frozen


def _difference(found: Any, expected: Any) -> list[str | int]:
    """The way to the first place where two unequal values differ."""
    if isinstance(found, dict) and isinstance(expected, dict):
        for key in expected | found:
            if key not in found or key not in expected:
                return [key]
            if found[key] != expected[key]:
                return [key, *_difference(found[key], expected[key])]
    for index, (one, other) in enumerate(zip(sequence(found), sequence(expected), strict=False)):
        if one != other:
            return [index, *_difference(one, other)]
    return []
