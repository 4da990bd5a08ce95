"""One rollout in full, for the terminal."""

import textwrap
from collections.abc import Iterator
from typing import Any

from synth_ai import jsontext
from synth_ai.jsontext import mapping, sequence
from synth_ai.report.notes import remark_notes
from synth_ai.report.plain import cause, duration, number, one_line, printable
from synth_ai.report.rollouts import reply_of, rollout_record
from synth_ai.store.record import Run
from synth_ai.store.slots import StoredSlot
from synth_ai.targets.replies import Message, text_of


def detailed_record(run: Run, slot: StoredSlot, attempts: list[dict[str, Any]]) -> dict[str, Any]:
    reply = reply_of(slot)
    durations = {score.name: score.duration_s for score in slot.scores if not score.is_metric}
    return {
        **rollout_record(run, slot, reply),
        "judge_durations_s": durations,
        "messages": reply.messages,
        "step_rewards": [mapping(step).get("reward") for step in reply.steps],
        "notes": list(remark_notes(slot.remarks or {})),
        "attempt_log": attempts,
        "reply": reply.data if slot.reply else None,
    }


def transcript_lines(record: dict[str, Any]) -> Iterator[str]:
    return map(printable, _lines(record))


def _lines(record: dict[str, Any]) -> Iterator[str]:
    yield (
        f"Seed {record['seed']}, repeat {record['repeat']}, arm {record['arm']} "
        f"(model {record['model'] or '-'}): {record['status']}"
    )
    if record["metadata"]:
        pairs = (f"{key}={one_line(text_of(v), 60)}" for key, v in record["metadata"].items())
        yield f"Task: {', '.join(pairs)}"
    for message in record["messages"]:
        yield ""
        yield from _message(message)
    yield ""
    yield from (f"Note: {note}" for note in record["notes"])
    if record["status"] == "scored":
        yield f"Official score: {number(record['official_score'])}"
    if len(rewards := record["step_rewards"]) > 1:
        yield f"Rewards by step: {', '.join(number(jsontext.finite(r), 2) for r in rewards)}"
    for name, value in record["metrics"].items():
        yield f"[{name}] {number(value)}"
    for name, seconds in record["judge_durations_s"].items():
        value = record["judge_scores"].get(name)
        error = record["judge_errors"].get(name)
        result = f"error: {error}" if error else number(value)
        yield f"[{name}] {result} ({duration(seconds)})"
        if reason := record["judge_reasons"].get(name):
            yield _indented(reason)
    if record["input_tokens"] or record["output_tokens"]:
        yield f"Tokens: {record['input_tokens']} in, {record['output_tokens']} out"
    for attempt in record["attempt_log"]:
        result = cause(attempt["error_kind"], attempt["error"]) if attempt["error_kind"] else "ok"
        yield f"Attempt {attempt['number']} ({duration(attempt['latency_s'])}): {result}"
    details = [attempt["detail"] for attempt in record["attempt_log"] if attempt["detail"]]
    if details and record["status"] != "scored":
        yield _indented(details[-1])


def _message(message: Message) -> Iterator[str]:
    yield f"{one_line(str(message.get('role')), 40)}:"
    if reasoning := message.get("reasoning"):
        yield _indented(f"(thinking) {text_of(reasoning)}")
    if content := text_of(message.get("content")):
        yield _indented(content)
    for call in sequence(message.get("tool_calls")):
        function = mapping(mapping(call).get("function"))
        yield _indented(f"-> {function.get('name')}({text_of(function.get('arguments'))})")


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")
