"""The policy's conversations, one for each thread, in OpenAI's fine-tuning form."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, TextIO

from synth_ai import jsontext
from synth_ai.errors import DataError
from synth_ai.export.request import Export
from synth_ai.inference.calls import POLICY
from synth_ai.inference.threads import Thread
from synth_ai.report.plain import count
from synth_ai.report.rollouts import as_text, conversation_of, reply_of, tool_calls_of
from synth_ai.report.transcript import Transcript
from synth_ai.store.calls import has_calls, logs_at
from synth_ai.store.slots import StoredSlot, attempts_of
from synth_ai.targets.replies import Message

_ROLES = ("system", "developer", "user", "assistant", "tool")
# No tokenizer takes half a surrogate pair. The group is what must be stepped over and kept.
_HALF_A_CHARACTER = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..")

log = logging.getLogger(__name__)


async def write(export: Export, file: TextIO) -> None:
    run = export.run
    models = run.models
    written, left_out = 0, Counter[str]()
    is_logged = await export.database.read(has_calls, run.id)
    async for slot, score in export.scored_slots():
        if slot.status != "scored":
            left_out[slot.status] += 1
        elif not export.reaches_minimum(score):
            left_out["with no score" if score is None else "under --min-score"] += 1
        elif not (examples := await _examples(export, slot, is_logged)):
            left_out["with no answer recorded"] += 1
        else:
            metadata = {
                "run_id": run.id,
                "arm": slot.arm,
                "model": models[slot.arm],
                "seed": slot.seed,
                "repeat": slot.repeat,
                "score": score,
            }
            for thread, example in examples.items():
                example["metadata"] = metadata | ({"thread": thread} if len(examples) > 1 else {})
                file.write(_HALF_A_CHARACTER.sub(_mended, jsontext.dumps(example)) + "\n")
            written += len(examples)
    reasons = ", ".join(f"{amount:,} {reason}" for reason, amount in left_out.items())
    if not written:
        raise DataError(f"Run {run.id} has no conversation to export: {reasons}.")
    if reasons:
        log.info("Exported %s. Left out: %s.", count(written, "conversation"), reasons)


async def _examples(export: Export, slot: StoredSlot, is_logged: bool) -> dict[int, dict[str, Any]]:
    """By the number of their thread."""
    reply = reply_of(slot)
    found = [(conversation_of(reply), reply.tools)]
    # The reply holds all of a single call, which spares most runs two queries for each rollout.
    if is_logged and len(reply.calls) != 1:
        read, run_id = export.database.read, export.run.id
        logs = (await read(logs_at, run_id, [slot.position]))[slot.position]
        transcript = Transcript(slot, reply, await read(attempts_of, run_id, slot.position), logs)
        if transcript.has_policy:
            found = [(_answered(t), t.tools) for t in transcript.threads if t.role == POLICY]
    return {
        number: {"messages": messages, **({"tools": tools} if tools else {})}
        for number, (conversation, tools) in enumerate(found, 1)
        if (messages := training_messages(conversation))
    }


def _answered(thread: Thread) -> list[Message]:
    """Up to the model's last answer, so that a worked example never stands in for one."""
    turns = [turn for turn in thread.turns if turn.message]
    while turns and not turns[-1].is_answer:
        turns.pop()
    return [turn.message for turn in turns]


def training_messages(conversation: Iterable[Message]) -> list[Message]:
    """Only the keys that a trainer takes, up to the last thing that the assistant did."""
    messages: list[Message] = []
    unanswered: list[str] = []
    for place, recorded in enumerate(conversation):
        role = recorded["role"] if recorded.get("role") in _ROLES else "user"
        message: Message = {"role": role, "content": _content(recorded.get("content"))}
        if role == "assistant" and (calls := tool_calls_of(recorded)):
            unanswered = [call.id or f"call_{place}_{n}" for n, call in enumerate(calls)]
            message["content"] = message["content"] or None
            message["tool_calls"] = [
                {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
                for id_, (_, name, arguments) in zip(unanswered, calls, strict=True)
            ]
        elif role == "tool" and unanswered:
            stated = recorded.get("tool_call_id")
            answered = unanswered.index(stated) if stated in unanswered else 0
            message["tool_call_id"] = unanswered.pop(answered)
        elif role == "tool":
            message["role"] = "user"  # Trainers refuse a result that answers no call.
        if message["role"] != "tool" and isinstance(recorded.get("name"), str):
            message["name"] = recorded["name"]
        messages.append(message)
    while messages and not _is_answer(messages[-1]):
        messages.pop()
    return messages


def _mended(match: re.Match[str]) -> str:
    return match[1] or "\\ufffd"


def _content(content: Any) -> Any:
    is_parts = isinstance(content, list) and all(isinstance(part, dict) for part in content)
    return content if is_parts and content else "" if content in (None, []) else as_text(content)


def _is_answer(message: Message) -> bool:
    return message["role"] == "assistant" and bool(message["content"] or "tool_calls" in message)
