"""Writing the training examples that pass a filter. Memory does not grow with their size."""

import random
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from synth_ai import jsontext
from synth_ai.errors import DataError
from synth_ai.export.filter_settings import FilterSettings
from synth_ai.redaction import Redactor
from synth_ai.store.database import open_database
from synth_ai.store.traces.sessions import StoredSession, has_sessions, read_sessions
from synth_ai.textfiles import replacing

_NO_RESPONSE = "[no response recorded]"


async def export_examples(settings: FilterSettings) -> int:
    """Replace the output file, and give its number of lines. A failure leaves it as it was."""
    async with open_database(settings.db, create=False) as database:
        if not await database.read(has_sessions):
            raise DataError(f"{database.name} holds no traces. `synth-ai eval` stores some.")
        try:
            return await database.read(_export, settings)
        except OSError as error:
            raise DataError(f"Cannot write {settings.output}: {error.strerror}.") from None


def _export(connection: Connection, settings: FilterSettings) -> int:
    output = settings.output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    redactor = Redactor.from_environment()
    with closing(read_sessions(connection, settings.accepts)) as sessions:
        lines: Iterable[bytes] = (
            f"{jsontext.dumps(redactor.tree(example))}\n".encode()
            for session in sessions
            for example in examples_of(session)
        )
        if settings.shuffle:
            lines = _shuffled(lines, settings.shuffle_seed, output.parent)
        end = None if settings.limit is None else settings.offset + settings.limit
        with replacing(output) as file:
            count = sum(1 for line in islice(lines, settings.offset, end) if file.write(line))
            if not count:
                raise DataError("No stored conversation passes the filter, so nothing was written.")
    return count


def _shuffled(lines: Iterable[bytes], seed: int | None, folder: Path) -> Iterator[bytes]:
    with tempfile.TemporaryFile(dir=folder) as spool:
        starts = array("q")
        for line in lines:
            starts.append(spool.tell())
            spool.write(line)
        random.Random(seed).shuffle(starts)
        for start in starts:
            spool.seek(start)
            yield spool.readline()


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
