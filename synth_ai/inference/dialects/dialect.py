"""What every dialect must say of itself, and what those that are not chat have in common."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

from synth_ai import jsontext
from synth_ai.inference.assembly import Assembly, cut_short, error_text, reported_error
from synth_ai.inference.completion import Completion
from synth_ai.inference.errors import ModelError
from synth_ai.jsontext import mapping

Json = dict[str, Any]

# In a stored document: what its stream said that the document itself cannot.
STREAMED = "synth_ai_streamed"


class Dialect(ABC):
    name: ClassVar[str]
    path: ClassVar[str]  # How its route ends.
    last_line: ClassVar[bytes] = b""  # Of a stream.

    def fault(self, request: Json) -> str | None:
        """Why the request cannot be taken."""
        messages = request.get("messages")
        is_sound = isinstance(messages, list) and all(isinstance(each, dict) for each in messages)
        return None if is_sound else "`messages` must be a list of objects."

    @abstractmethod
    def configured(self, request: Json, sampling: Json, hint: str | None) -> Json:
        """A copy with the run's sampling, which has chat's names, and its system hint."""

    def taken_of(self, extra_body: Mapping[str, Any]) -> Json:
        """Those of the run's own fields that this route takes."""
        return dict(extra_body)

    def headers(self, agents: Mapping[str, str]) -> dict[str, str]:
        """Those to send the server, of the agent's."""
        return {"OpenAI-Beta": agents["OpenAI-Beta"]} if "OpenAI-Beta" in agents else {}

    @abstractmethod
    def assembly(self) -> Assembly:
        """One whose completion has a `document`."""

    @abstractmethod
    def document(self, completion: Completion, request: Json) -> Json:
        """A stored reply, for an agent that does not stream."""

    @abstractmethod
    def events(self, completion: Completion, request: Json) -> Iterator[Json]:
        """The same for one that does."""

    def frame(self, data: bytes, event: Json, request: Json) -> bytes:
        """An event as it goes to the agent who sent `request`."""
        kind = "".join(str(event.get("type")).splitlines()).encode(errors="replace")
        return b"event: %s\ndata: %s\n\n" % (kind, data)

    def error(self, status: int, message: str, details: Json) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None, **details}}

    def error_event(self, status: int, message: str, details: Json) -> Json:
        return self.error(status, message, details)

    def as_chat(self, request: Json, document: Json, on_the_server: dict[str, Any]) -> Json:
        """The request's `messages` and `tools` in chat's form, for transcripts and judges.

        `document` is its reply. `on_the_server` is kept from one call of an attempt to the next.
        """
        return request


class TypedAssembly(Assembly, ABC):
    """Of a stream of typed events. The base class gets only their text, in order to time it."""

    _KEY: ClassVar[str]  # Every reply has it.

    def __init__(self) -> None:
        super().__init__()
        self._document: Json = {}

    def add(self, chunk: Any, at: float) -> None:
        if isinstance(chunk, dict):
            if chunk.get("type") == "error" or chunk.get("error"):
                raise reported_error(chunk)
            self._add_event(chunk, at)

    def add_whole(self, document: Any, at: float) -> None:
        self._add_usage(mapping(document).get("usage"))
        if mapping(document).get("error"):
            raise reported_error({"error": document["error"]})
        if self._KEY not in mapping(document):
            raise ModelError(f"does not answer in the request's dialect: {error_text(document)}")
        self._document = document
        self._finish(at)

    def completion(self, *, streamed: bool) -> Completion:
        if self.finish_reason is None and streamed:
            raise cut_short()
        timed, read = super().completion(streamed=streamed), Assembly()
        read.add({"choices": [{"message": self._answer()}]}, 0)
        said = read.completion(streamed=False)
        return dataclasses.replace(
            timed,
            text=said.text,
            reasoning=said.reasoning,
            tool_calls=said.tool_calls,
            message=said.message,
            document=self._document,
        )

    def _time(self, text: Any, at: float, *, is_reasoning: bool = False) -> None:
        delta = {"reasoning" if is_reasoning else "content": text}
        super().add({"choices": [{"delta": delta}]}, at)

    def _finish(self, at: float) -> None:
        choice: Json = {"delta": {}, "finish_reason": self._ending()}
        super().add({"choices": [choice], "usage": self._document.get("usage")}, at)

    @abstractmethod
    def _add_event(self, event: Json, at: float) -> None: ...

    @abstractmethod
    def _ending(self) -> str | None:
        """The document's finish reason, as chat would spell it."""

    @abstractmethod
    def _answer(self) -> Json:
        """The document's output as one message of a chat."""


def add_to_answer(message: Json, name: str, text: Any) -> None:
    if isinstance(text, str) and text:
        message[name] = (message.get(name) or "") + text


def add_tool_call(message: Json, call_id: Any, name: Any, arguments: Any) -> None:
    text = arguments if isinstance(arguments, str) else jsontext.encode(arguments).decode()
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}
    message.setdefault("tool_calls", []).append(call)


def chat_content(parts: Iterable[Json]) -> str | list[Json]:
    """Plain text, if all of these parts in chat's form are text."""
    parts = list(parts)
    is_plain = all(part.get("type") == "text" for part in parts)
    return "\n".join(str(part.get("text") or "") for part in parts) if is_plain else parts


def chat_tool(tool: Json, schema_key: str) -> Json:
    """One that the vendor runs itself has no schema, and stays as it is."""
    if schema_key not in tool:
        return tool
    described = {name: tool[name] for name in ("name", "description") if tool.get(name)}
    return {"type": "function", "function": {**described, "parameters": tool[schema_key]}}


def take_cap(sampling: Json, name: str) -> None:
    """Give the cap on a reply's length this dialect's name."""
    for spelling in ("max_tokens", "max_completion_tokens"):
        if spelling in sampling:
            sampling[name] = sampling.pop(spelling)
