"""A rollout as someone labels it, with no sign of its arm or its scores, and what they may say."""

import math
import re
from typing import NamedTuple

from synth_ai.inference.images import images_in
from synth_ai.report.rollouts import conversation_of, reply_of, said_in, tool_calls_of
from synth_ai.store.slots import StoredSlot
from synth_ai.targets.replies import Message

LABEL_FORMS = "a number, true or false, yes or no, or pass or fail"

_WORDS = dict.fromkeys(("true", "yes", "y", "pass"), 1.0) | dict.fromkeys(
    ("false", "no", "n", "fail"), 0.0
)
# A comma before three digits may be a decimal one or not.
_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|[0-9]+,(?![0-9]{3}$)[0-9]+)")
_LARGEST = 1e100  # Its square is still a float.


class Reading(NamedTuple):
    prompt: str | None
    conversation: str | None  # If there is more to it than the other two.
    completion: str | None


def reading_of(slot: StoredSlot) -> Reading:
    """System messages are left out, since they often tell the arms apart."""
    reply = reply_of(slot)
    said = [message for message in conversation_of(reply) if message.get("role") != "system"]
    is_long = len(said) > 2 or any(each.get("tool_calls") or images_in(each) for each in said)
    conversation = "\n\n".join(map(_turn, said)) if is_long else None
    return Reading(reply.prompt, conversation, reply.completion)


def label_in(text: str) -> float | None:
    text = text.strip().lower()
    if not _NUMBER.fullmatch(text):
        return _WORDS.get(text)
    value = float(text.replace(",", "."))
    return value if math.fabs(value) <= _LARGEST else None


def _turn(message: Message) -> str:
    calls = (f"{call.name}({call.arguments})" for call in tool_calls_of(message))
    parts = filter(None, (said_in(message), *calls))
    return f"{message.get('role')}: " + "\n".join(parts)
