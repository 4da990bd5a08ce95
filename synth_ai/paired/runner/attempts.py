"""One attempt: what an adapter's ending means, how it is stored, and the record that it gives."""

from typing import Any, NamedTuple

from synth_ai.jsontext import mapping
from synth_ai.paired import metrics, rules
from synth_ai.paired.documents import Json, explain, parse
from synth_ai.paired.protocol import Protocol, Slot
from synth_ai.paired.records import COMPLETED, REAL, RECORD, blank_record, total_tokens
from synth_ai.paired.rules import BrokenRule
from synth_ai.runtime.children import ProcessResult

# Where a stored reply holds its attempt. The protocol supplies the rest of the record.
ATTEMPT = "paired"

_STATE = "initial_state_sha256"
_OBSERVED = ("acceptance", "retrieval", "token_usage", "cost", "artifacts", "artifact_metrics")
_OUTPUT = rules.fields({}, dict.fromkeys((_STATE, *_OBSERVED), rules.ANYTHING), exact=True)
_OBSERVATIONS = rules.fields({}, {key: RECORD.fields[key] for key in _OBSERVED})
_STATUSES = {
    "launch_failed": "launch_failed",
    "timeout": "timeout",
    "output_limit": "output_limit_exceeded",
    "exited": "nonzero_exit",
}


class AdapterEnding(NamedTuple):
    status: str
    reason: str | None
    output: Json  # What the adapter printed, if that was an object at all.

    @property
    def observed(self) -> Json:
        taken = _OBSERVED if self.status == COMPLETED else ()
        return {key: self.output[key] for key in taken if key in self.output}

    @property
    def spent(self) -> Json:
        """Even a failed attempt may say what it cost."""
        stated = {key: self.output.get(key) for key in ("cost", "token_usage")}
        return {key: value for key, value in stated.items() if value and _is_sound(key, value)}


def read_ending(child: ProcessResult, dataset_sha256: str, *, is_staged: bool) -> AdapterEnding:
    """`is_staged` says that the runner has itself put the dataset in place."""
    output, fault = _parsed(child.stdout)
    if child.problem:
        return AdapterEnding(
            _STATUSES[child.ending], f"the adapter {child.problem}", mapping(output)
        )
    if fault:
        return AdapterEnding("invalid_output", f"the adapter's stdout: {fault}", mapping(output))
    if output.get(_STATE, dataset_sha256 if is_staged else None) != dataset_sha256:
        fault = "not the task's `dataset_sha256`" if _STATE in output else "missing"
        return AdapterEnding("dataset_unverified", f"`{_STATE}` is {fault}", output)
    try:
        _OBSERVATIONS.check(output)
        rules.hashable(output)
    except BrokenRule as error:
        return AdapterEnding("invalid_observations", str(error), output)
    return AdapterEnding(COMPLETED, None, output)


def record_of(protocol: Protocol, slot: Slot, attempt: Json) -> Json:
    record: Json = blank_record(protocol, slot) | attempt["fields"]
    record |= {key: attempt[key] for key in ("run_id", "wall_ms", "runner")}
    record["isolation"] |= {
        "workspace_id": attempt["run_id"],
        "reset_verified": attempt["runner"]["status"] == COMPLETED,
    }
    return record | {"source": REAL} if protocol.is_real else record


def as_reply(task: Json, ending: AdapterEnding) -> Json:
    """The attempt in the form of any app's reply, which is what `compare` and `export` read."""
    status = mapping(ending.observed.get("acceptance")).get("status")
    declared = {metric["id"]: metric for metric in task.get("artifact_metrics", ())}
    measured = {
        each["id"]: each["value"]
        for each in ending.observed.get("artifact_metrics", ())
        if each["id"] in declared
        and metrics.matches(each, declared[each["id"]])
        and each["value"] is not None
    }
    score = {"mean_return": float(status == "passed")} if status in ("passed", "failed") else {}
    return {
        "prompt": task["prompt"],
        "metrics": {**score, "details": {"metrics": measured}},
        "usage": _usage(ending.spent),
    }


def _usage(spent: Json) -> Json:
    tokens, cost = spent.get("token_usage"), mapping(spent.get("cost"))
    counts = {
        key: tokens and total_tokens(tokens, key) for key in ("input_tokens", "output_tokens")
    }
    return {**counts, "cost_usd": cost["amount"] if cost.get("currency") == "USD" else None}


def _parsed(stdout: bytes) -> tuple[Any, str | None]:
    output = None
    try:
        output = parse(stdout.decode("utf-8-sig"))
        _OUTPUT.check(output)
    except BrokenRule as error:
        return output, str(error)
    except UnicodeDecodeError:
        return None, "it is not UTF-8"
    except ValueError as error:
        return None, f"not one JSON object: {explain(error)}"
    return output, None


def _is_sound(key: str, value: Any) -> bool:
    try:
        RECORD.fields[key].check(value)
        rules.hashable(value)
    except BrokenRule:
        return False
    return True
