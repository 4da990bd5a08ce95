"""A stored session as training examples: one for each thing that the user said."""

from collections.abc import Iterator
from typing import Any

from synth_ai import jsontext
from synth_ai.store.sessions import StoredSession

_NO_RESPONSE = "[no response recorded]"


def examples_of(session: StoredSession) -> Iterator[dict[str, Any]]:
    stored = session.metadata
    metadata = {
        "session_id": session.session_id,
        "env_name": stored.get("env_name"),
        "policy_name": stored.get("policy_name"),
        "seed": stored.get("seed", stored.get("eval_seed")),
        "total_reward": session.score,
        "achievements_count": session.achievements_count,
        "model": stored.get("model"),
        "created_at": session.created_at,
    }
    for said, answered in _exchanges(session):
        messages = [{"role": "user", "content": said}, {"role": "assistant", "content": answered}]
        yield {"messages": messages, "metadata": metadata}


def _exchanges(session: StoredSession) -> list[tuple[Any, Any]]:
    prompt, completion = session.metadata.get("prompt"), session.metadata.get("completion")
    if not session.messages:
        return [(prompt, completion)] if prompt and completion else []
    exchanges, answer = [], _NO_RESPONSE
    for kind, text in reversed(session.messages):
        # What the eval saw as the prompt or the completion is text, even if it looks like JSON.
        if kind == "assistant":
            answer = text if text == completion else _decoded(text)
        elif kind == "user" and text:
            exchanges.append((text if text == prompt else _decoded(text), answer))
    return exchanges[::-1]


def _decoded(text: str) -> Any:
    """The words, or the list of content parts, in a message that an app recorded as JSON."""
    try:
        value = jsontext.loads(text)
    except (ValueError, TypeError):
        return text
    if not isinstance(value, dict | list):
        return text
    if isinstance(value, dict) and "content" in value:
        value = value["content"]
    candidates = [value]
    if isinstance(value, dict):
        candidates = [jsontext.mapping(value.get("payload")).get("content")]
        candidates += [value.get(key) for key in ("text", "content", "content_text")]
    return next(filter(_is_content, candidates), text)


def _is_content(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(isinstance(part, dict) for part in value)
    return isinstance(value, str)
