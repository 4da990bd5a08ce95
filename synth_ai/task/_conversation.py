"""The record of one rollout's model calls."""

import threading
import time
from collections.abc import Hashable
from typing import Any, NamedTuple

from synth_ai import jsontext
from synth_ai.inference.completion import Completion

Message = dict[str, Any]


class Call(NamedTuple):
    model: str | None
    prompt: Message | None
    completion: Completion
    ended_at: float


class Conversation:
    """Every message once, although an app sends the history again with each call."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.message_times: list[float] = []
        self.calls: list[Call] = []
        self.tools: list[Any] = []
        self._seen: set[Hashable] = set()
        self._lock = threading.Lock()

    def add(
        self, model: str | None, sent: list[Message], tools: list[Any], completion: Completion
    ) -> None:
        now = time.time()
        answer = dict(completion.message)
        if completion.reasoning:
            answer["reasoning"] = completion.reasoning
        prompt = next((each for each in reversed(sent) if each.get("role") == "user"), None)
        with self._lock:
            new = self._unrecorded(sent)
            self.messages += [*new, answer]
            self.message_times += [now - completion.timing.e2el_s] * len(new) + [now]
            self._seen.update(map(_identity, [*new, answer]))
            self.tools += [tool for tool in tools if tool not in self.tools]
            self.calls.append(Call(model, prompt, completion, now))

    def adopt(self, messages: list[Message]) -> None:
        """Take the app's own account of the conversation in place of ours."""
        self.messages, self.message_times = messages, [time.time()] * len(messages)

    def _unrecorded(self, sent: list[Message]) -> list[Message]:
        # What follows the last assistant turn is this call's own, even if it was said before.
        history = _history_length(sent)
        new: list[Message] = []
        follows_new_question = False
        for message in sent[:history]:
            is_new = follows_new_question or _identity(message) not in self._seen
            if is_new:
                new.append(message)
            # A worked example keeps its answer, even if an earlier one had the same.
            follows_new_question = is_new and message.get("role") == "user"
        return new + sent[history:]


def _history_length(sent: list[Message]) -> int:
    roles = [message.get("role") for message in sent]
    if "assistant" in roles:
        return len(roles) - roles[::-1].index("assistant")
    instructions = ("system", "developer")
    return next((at for at, role in enumerate(roles) if role not in instructions), len(roles))


def _identity(message: Message) -> Hashable:
    content = message.get("content") or ""
    calls = message.get("tool_calls")
    return (
        str(message.get("role")),
        content.strip() if isinstance(content, str) else jsontext.dumps(content),
        jsontext.dumps(calls) if calls else None,
    )
