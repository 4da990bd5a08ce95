"""Records: what makes one valid, the blank one for a slot, and a file of them."""

import hashlib
import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from synth_ai.errors import DataError
from synth_ai.paired import metrics, rules
from synth_ai.paired.documents import Json, canonical, explain, fingerprint, parse
from synth_ai.paired.protocol import (
    ARMS,
    MODEL,
    MOST_REPEATS,
    MOST_TASKS,
    NAME,
    SYNTHETIC,
    Protocol,
    Slot,
)
from synth_ai.paired.rules import BOOLEAN, NUMBER, SHA, BrokenRule, nullable
from synth_ai.textfiles import MIB

REAL = "real_external"
COMPLETED = "completed"  # The `runner.status` of an attempt that did not fail.
COMPONENTS = ("worker", "admin", "retrieval", "model_other")
COUNTS = ("input_tokens", "output_tokens", "total_tokens")

_ARM = rules.one_of(*ARMS)
_COUNT = nullable(rules.integer(0, 10**12))

MOST_RECORDS = MOST_TASKS * MOST_REPEATS * len(ARMS)
MAX_LINE_BYTES = 32 * MIB


def _check_evidence(acceptance: Json) -> None:
    if acceptance["status"] != "unknown" and acceptance.get("evidence_sha256") is None:
        raise BrokenRule("is required unless the status is `unknown`", "evidence_sha256")


def _check_sums(usage: Json) -> None:
    sent, received, total = counts = [usage[key] for key in COUNTS]
    if None not in counts and sent + received != total:
        raise BrokenRule(f"must be input plus output, {sent + received}", "total_tokens")
    if sent is not None and (usage.get("cached_input_tokens") or 0) > sent:
        raise BrokenRule("must be at most `input_tokens`", "cached_input_tokens")


_CONDITION_HASHES = ("environment_sha256", "prompt_sha256", "dataset_sha256", "acceptance_sha256")
_USAGE = rules.fields(
    dict.fromkeys(COUNTS, _COUNT), {"cached_input_tokens": _COUNT}, exact=True, together=_check_sums
)
COST = rules.fields(
    {
        "amount": NUMBER,
        "currency": rules.pattern("[A-Z]{3}", "three upper-case letters, such as USD"),
        "scope": rules.one_of("all_calls"),
    }
)
RECORD = rules.fields(
    {
        "run_id": NAME,
        "task_id": NAME,
        "repeat": rules.integer(1, MOST_REPEATS),
        "variant": _ARM,
        "source": rules.one_of(REAL, SYNTHETIC),
        "protocol_sha256": SHA,
        "condition_sha256": SHA,
        "conditions": rules.fields(
            {"model": MODEL, **dict.fromkeys(_CONDITION_HASHES, SHA), "memory_mode": _ARM},
            {"knowledge_sha256": nullable(SHA), "artifact_metrics_sha256": SHA},
        ),
        "acceptance": rules.fields(
            {
                "method": rules.one_of("user", "automated"),
                "status": rules.one_of("passed", "failed", "unknown"),
            },
            {"evidence_sha256": nullable(SHA)},
            together=_check_evidence,
        ),
        "retrieval": rules.fields(
            {}, {"latencies_ms": nullable(rules.items(NUMBER, 0, 10_000)), "hit": nullable(BOOLEAN)}
        ),
        "token_usage": rules.fields(dict.fromkeys(COMPONENTS, nullable(_USAGE)), exact=True),
        "isolation": rules.fields(
            {
                "workspace_id": rules.text(500),
                "reset_verified": BOOLEAN,
                "initial_state_sha256": SHA,
            }
        ),
    },
    {
        "wall_ms": nullable(NUMBER),
        "cost": nullable(COST),
        "artifacts": rules.items(rules.fields({"ref": rules.text(2000), "sha256": SHA}), 0, 100),
        "artifact_metrics": metrics.OBSERVATIONS,
    },
)


def validated(record: Any) -> bytes:
    """The record's canonical form. Raises BrokenRule if it is invalid."""
    RECORD.check(record)
    try:
        return canonical(record)
    except ValueError:
        rules.hashable(record)
        raise


def blank_record(protocol: Protocol, slot: Slot) -> Json:
    """It is valid as it is, and claims nothing: every observation is unknown."""
    task = protocol.tasks[slot.task_id]
    conditions = protocol.conditions[slot.task_id, slot.variant]
    record = {
        "run_id": str(uuid.uuid4()),
        **slot._asdict(),
        "source": SYNTHETIC,
        "protocol_sha256": protocol.sha256,
        "conditions": conditions,
        "condition_sha256": fingerprint(conditions),
        "acceptance": {"method": "automated", "status": "unknown", "evidence_sha256": None},
        "wall_ms": None,
        "cost": None,
        "retrieval": {"latencies_ms": None, "hit": None},
        "token_usage": dict.fromkeys(COMPONENTS),
        "artifacts": [],
        "isolation": {
            "workspace_id": "replace-with-a-unique-workspace-id",
            "reset_verified": False,
            "initial_state_sha256": task["dataset_sha256"],
        },
    }
    if declared := task.get("artifact_metrics"):
        record["artifact_metrics"] = list(map(metrics.blank_observation, declared))
    return record


def total_tokens(token_usage: Json, key: str = "total_tokens") -> int | None:
    """One count over all components. Unknown unless each has all three of its counts."""
    if all(map(is_known, token_usage.values())):
        return int(sum(usage[key] for usage in token_usage.values()))
    return None


def is_known(usage: Json | None) -> bool:
    return usage is not None and all(usage[key] is not None for key in COUNTS)


class RecordReader:
    """Gives each line's value. `sha256` and `torn_line` are known once all have been read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._hash = hashlib.sha256()
        # The number of a last line that its writer did not finish.
        self.torn_line: int | None = None

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def __iter__(self) -> Iterator[Any]:
        records = 0
        for number, line in enumerate(self._lines(), start=1):
            if len(line) > MAX_LINE_BYTES:
                raise self._refusal(number, f"over the limit of {MAX_LINE_BYTES // MIB} MiB a line")
            try:
                if not (text := line.decode("utf-8-sig").rstrip()):
                    continue
                value = parse(text)
            except ValueError as error:
                if not _is_torn(line, error):
                    raise self._refusal(number, _cause(error)) from None
                self.torn_line = number
                return
            records += 1
            if records > MOST_RECORDS:
                raise self._refusal(number, f"over the limit of {MOST_RECORDS:,} records")
            yield value

    def _lines(self) -> Iterator[bytes]:
        try:
            with self._path.open("rb") as file:
                while line := file.readline(MAX_LINE_BYTES + 1):
                    self._hash.update(line)
                    yield line
        except OSError as error:
            raise DataError(f"Cannot read {self._path}: {error.strerror}.") from None

    def _refusal(self, number: int, cause: str) -> DataError:
        return DataError(f"{self._path}, line {number}: {cause}.")


def _is_torn(line: bytes, error: ValueError) -> bool:
    if line.endswith(b"\n") or not line.startswith(b"{"):
        return False
    if isinstance(error, UnicodeDecodeError):
        return error.end == len(line)
    # A line that was cut goes wrong only in its last token: a string, or at most `false`.
    return (
        isinstance(error, json.JSONDecodeError)
        and error.msg != "Extra data"
        and (error.msg.startswith("Unterminated") or len(error.doc) - error.pos <= len("false"))
    )


def _cause(error: ValueError) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "the text is not UTF-8. Save it as UTF-8"
    cause = f"not valid JSON: {explain(error)}"
    if isinstance(error, json.JSONDecodeError) and (
        error.msg == "Extra data" or error.doc.strip() in ("{", "[")
    ):
        return f"{cause}. Write one whole record on each line, with LF or CRLF between"
    return cause
