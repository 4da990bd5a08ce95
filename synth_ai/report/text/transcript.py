"""One rollout in full, for the terminal."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

from synth_ai import jsontext
from synth_ai.jsontext import mapping, sequence
from synth_ai.report.plain import cause, count, duration, number, one_line, printable
from synth_ai.report.rollouts import as_text, info_fields, rollout_record, said_in, task_fields
from synth_ai.report.transcript import NumberedCall, ShownThread, ShownTurn, Transcript
from synth_ai.store.record import Run
from synth_ai.store.slots import StoredSlot
from synth_ai.targets.replies import Message, text_of


def detailed_record(
    run: Run, slot: StoredSlot, attempts: list[dict[str, Any]], transcript: Transcript
) -> dict[str, Any]:
    reply = transcript.reply
    durations = {score.name: score.duration_s for score in slot.scores if not score.is_metric}
    return {
        **rollout_record(run, slot, reply),
        "judge_durations_s": durations,
        **transcript.records(),
        "step_rewards": [mapping(step).get("reward") for step in reply.steps],
        "notes": list(transcript.notes()),
        "attempt_log": attempts,
        "reply": reply.data if slot.reply else None,
    }


def call_record(slot: StoredSlot, each: NumberedCall) -> dict[str, Any]:
    call = {**each.record(), "request": each.call.request, "answer": each.answer}
    return {"arm": slot.arm, "seed": slot.seed, "repeat": slot.repeat, "call": call}


def transcript_lines(record: dict[str, Any], transcript: Transcript) -> Iterator[str]:
    return map(printable, _lines(record, transcript))


def call_lines(slot: StoredSlot, each: NumberedCall) -> Iterator[str]:
    call = each.call
    lines = [
        f"Seed {slot.seed}, repeat {slot.repeat}, arm {slot.arm}: call {each.number}, by "
        f"{each.speaker} ({duration(call.duration_s)}{', replayed' * call.is_replayed})",
        "\nRequest:",
        _as_json(call.request),
        "\nAnswer:" if each.answer else "\nNo answer:",
        _as_json(each.answer) if each.answer else _indented(call.error or ""),
    ]
    return map(printable, lines)


def _as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _lines(record: dict[str, Any], transcript: Transcript) -> Iterator[str]:
    yield (
        f"Seed {record['seed']}, repeat {record['repeat']}, arm {record['arm']} "
        f"(model {record['model'] or '-'}): {record['status']}"
    )
    reply = transcript.reply
    for title, fields in (
        ("Task", task_fields(transcript.slot, reply)),
        ("Info", info_fields(reply)),
    ):
        if fields:
            pairs = (f"{key}={one_line(as_text(value), 60)}" for key, value in fields.items())
            yield f"{title}: {', '.join(pairs)}"
    messages = [] if transcript.has_policy else record["messages"]
    for message in messages:
        yield ""
        yield from _message(message)
    threads = [thread for thread in transcript.shown() if not thread.is_judge]
    for thread in threads:
        yield from _thread(thread, is_alone=len(threads) == 1 and transcript.has_policy)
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
        yield f"[{name}] {result} ({duration(seconds)}){_calls_of(name, transcript)}"
        if reason := record["judge_reasons"].get(name):
            yield _indented(reason)
    if any(tokens := (record["input_tokens"], record["output_tokens"])):
        yield "Tokens: {} in, {} out".format(*("unknown" if n is None else n for n in tokens))
    for attempt in record["attempt_log"]:
        result = cause(attempt["error_kind"], attempt["error"]) if attempt["error_kind"] else "ok"
        yield f"Attempt {attempt['number']} ({duration(attempt['latency_s'])}): {result}"
    details = [attempt["detail"] for attempt in record["attempt_log"] if attempt["detail"]]
    if details and record["status"] != "scored":
        yield _indented(details[-1])


def _calls_of(judge: str, transcript: Transcript) -> str:
    own = [each for each in transcript.calls if each.judge == judge]
    return "".join(f", call {each.number}{' (replayed)' * each.call.is_replayed}" for each in own)


def _thread(thread: ShownThread, is_alone: bool) -> Iterator[str]:
    if not is_alone:
        after = f", after {count(thread.repeated, 'message')} from above" * bool(thread.repeated)
        yield f"\n--- Thread {thread.number}: {one_line(thread.speaker, 40)}{after} ---"
    for turn in thread.turns:
        yield ""
        heading, *body = _message(turn.message)
        yield heading + _marks(turn)
        if turn.remark:
            yield _indented(f"({turn.remark})")
        yield from body
        if turn.answers and turn.answers.call.error:
            yield _indented(f"(no answer) {turn.answers.call.error}")


def _marks(turn: ShownTurn) -> str:
    if turn.answers is None:
        return ""
    marks = [f"call {turn.answers.number}", *["replayed"] * turn.answers.call.is_replayed]
    marks += ["cut off at the token limit"] * turn.answers.is_cut_off
    marks += [f"reward {number(reward, 2)}" for reward in turn.rewards]
    return f" [{', '.join(marks)}]"


def _message(message: Message) -> Iterator[str]:
    yield f"{one_line(str(message.get('role')), 40)}:"
    if reasoning := message.get("reasoning"):
        yield _indented(f"(thinking) {text_of(reasoning)}")
    if content := said_in(message):
        yield _indented(content)
    for call in sequence(message.get("tool_calls")):
        function = mapping(mapping(call).get("function"))
        yield _indented(f"-> {function.get('name')}({text_of(function.get('arguments'))})")


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")
