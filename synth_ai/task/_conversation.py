"""The record of one rollout's model calls."""

import threading
import time
from typing import Any, NamedTuple

from synth_ai.inference.calls import CHAT, POLICY
from synth_ai.inference.completion import Completion, changed
from synth_ai.inference.threads import Message, Threads, Turn, sent_in, shown_answer
from synth_ai.jsontext import sequence


class Call(NamedTuple):
    model: str | None
    prompt: Message | None
    completion: Completion
    ended_at: float


class Conversation:
    """Every message once, although an app sends the history again with each call."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.tools: list[Any] = []
        self._threads: Threads | None = None
        # Many rollouts make one call, whose turns are known without looking for threads.
        self._first: tuple[dict[str, Any], Completion] | None = None
        self._lock = threading.Lock()

    def add(self, request: dict[str, Any], completion: Completion, dialect: str = CHAT) -> None:
        with self._lock:
            if not self.calls and dialect == CHAT and _is_only_text(request, completion):
                chat = request
                self._first = request, changed(completion, message=dict(completion.message))
            else:
                self._threads = self._threads or Threads(POLICY)
                if self._first:
                    self._threads.add(0, *self._first)
                    self._first = None
                chat = self._threads.add(len(self.calls), request, completion, dialect)
            asked = (each for each in reversed(sent_in(chat)) if each.get("role") == "user")
            self.tools += [tool for tool in sequence(chat.get("tools")) if tool not in self.tools]
            self.calls.append(
                Call(request.get("model"), next(asked, None), completion, time.time())
            )

    def turns(self) -> list[Turn]:
        """Thread after thread. A turn's `call` is a place in `calls`."""
        with self._lock:
            if self._first:
                request, completion = self._first
                answer = Turn(shown_answer(completion), 0, is_answer=True)
                return [*(Turn(message, 0) for message in sent_in(request)), answer]
            threads = self._threads.one_sided() if self._threads else ()
            return [turn for thread in threads for turn in thread.own_turns]


def _is_only_text(request: dict[str, Any], completion: Completion) -> bool:
    """So that the app cannot change it before it is read."""
    messages = (*sent_in(request), completion.message)
    return all(type(value) is str for message in messages for value in message.values())
