"""The model's side of an episode: what it is told, and how its actions are read."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from synth_ai import jsontext
from synth_ai.inference.errors import OF_THE_REQUEST
from synth_ai.task.policy import Completion, ModelError, Policy

TOOL, TEXT = "tool", "text"

_ACT = "act"
_HOW = {
    TOOL: f"Take one action in each turn, by calling the tool `{_ACT}`.",
    TEXT: "Take one action in each turn, by replying with one JSON object of this schema:",
}
_NO_TOOLS = "The model's server refused tools, so actions were asked for as JSON in text."
_MOST_BRACES = 200  # Each try may read the whole text.


class Move(NamedTuple):
    action: dict[str, Any] | None  # None if the model's words hold none.
    call_id: str | None = None


class Player:
    def __init__(
        self, policy: Policy, schema: dict[str, Any], instructions: str, form: str | None
    ) -> None:
        """With no `form`, a tool is offered unless the server refuses it."""
        self._policy, self._instructions, self._form = policy, instructions, form
        # Every action inherits `metadata`, which is not the model's to fill.
        fields = {k: v for k, v in schema.get("properties", {}).items() if k != "metadata"}
        self._schema = {**schema, "properties": fields} if fields else schema
        self._messages: list[dict[str, Any]] = []

    def learn_of(self, tools: list[dict[str, Any]]) -> None:
        self._instructions += f"\n\nAn action calls one of these tools:\n{jsontext.dumps(tools)}"

    def tell(self, news: Any, move: Move | None = None) -> None:
        text = news if isinstance(news, str) else jsontext.dumps(news)
        if move and move.call_id is not None:
            self._messages.append({"role": "tool", "tool_call_id": move.call_id, "content": text})
        else:
            self._messages.append({"role": "user", "content": text})

    async def moves(self) -> list[Move]:
        """Of one call. The model must be told the outcome of each."""
        try:
            reply = await self._ask(self._form or TOOL)
        except ModelError as error:
            is_refusal = error.status in (*OF_THE_REQUEST, 500, 501)
            if self._form or not (is_refusal and "tool" in str(error).lower()):
                raise
            self._policy._warnings.append(_NO_TOOLS)
            self._form = TEXT
            reply = await self._ask(TEXT)
        self._form = self._form or TOOL
        self._messages.append(reply.message)
        calls = [Move(it.arguments if it.name == _ACT else None, it.id) for it in reply.tool_calls]
        return calls or [Move([None, *_objects_in(reply.text)][-1])]

    @property
    def reminder(self) -> str:
        return self._how(self._form or TOOL)

    def _how(self, form: str) -> str:
        return _HOW[form] + (f"\n{jsontext.dumps(self._schema)}" if form == TEXT else "")

    async def _ask(self, form: str) -> Completion:
        system = {"role": "system", "content": f"{self._instructions}\n\n{self._how(form)}"}
        function = {"name": _ACT, "description": "Take an action.", "parameters": self._schema}
        tools = [{"type": "function", "function": function}] if form == TOOL else None
        return await self._policy.chat([system, *self._messages], tools=tools)


def _objects_in(text: str) -> Iterator[dict[str, Any]]:
    """The outermost ones, whatever prose or fences stand around them."""
    decoder, start = json.JSONDecoder(), text.find("{")
    for _ in range(_MOST_BRACES):
        if start < 0:
            return
        end = start + 1
        with suppress(ValueError, RecursionError):
            found, end = decoder.raw_decode(text, start)
            yield found
        start = text.find("{", end)
