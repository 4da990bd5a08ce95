"""The APIs that the gateway speaks. Each is read into our messages, and never translated."""

from typing import Any

from synth_ai.inference.dialects.chat import Chat, RawPrompts
from synth_ai.inference.dialects.dialect import Dialect, Json
from synth_ai.inference.dialects.errands import Embeddings, MessagesCount, ResponsesCount
from synth_ai.inference.dialects.messages import Messages
from synth_ai.inference.dialects.responses import Responses

DIALECTS: tuple[Dialect, ...] = (
    *(Chat(), RawPrompts(), Responses(), Messages()),
    *(Embeddings(), ResponsesCount(Responses()), MessagesCount(Messages())),
)


def as_chat(name: str, request: Json, document: Json, on_the_server: dict[str, Any]) -> Json:
    """See `Dialect.as_chat`."""
    dialect = next((each for each in DIALECTS if each.name == name), DIALECTS[0])
    return dialect.as_chat(request, document, on_the_server)
