"""The protocol's JSON: read strictly, hashed canonically, and never written over another file."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from synth_ai import textfiles
from synth_ai.errors import DataError
from synth_ai.jsontext import is_too_deep

Json = dict[str, Any]

MAX_FILE_BYTES = 20 * textfiles.MIB
MAX_DEPTH = 100

# By the character at which parsing stopped.
_HINTS = {
    "“”‘’'": 'Use straight double quotes (")',
    "/#": "JSON has no comments",
    "`": "Remove the Markdown fence",
    "\u00a0": "That is a non-breaking space",
    "\0": "Save it as UTF-8",
}

_canonical = json.JSONEncoder(
    sort_keys=True, ensure_ascii=False, allow_nan=False, separators=(",", ":")
)


def canonical(value: Any) -> bytes:
    """Raises ValueError for a number that is not finite, or a lone surrogate."""
    return _canonical.encode(value).encode()


def fingerprint(value: Any) -> str:
    return sha256(canonical(value))


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def json_line(value: Any) -> bytes:
    """In ASCII, since some readers take U+2028 in a string for the end of a line."""
    return json.dumps(value, sort_keys=True, allow_nan=False).encode() + b"\n"


def parse(text: str) -> Any:
    """Raises ValueError, and of that JSONDecodeError only for what is not JSON at all."""
    try:
        value = _decoder.decode(text)
        if text.count("{") + text.count("[") <= MAX_DEPTH or not is_too_deep(value, MAX_DEPTH):
            return value
    except RecursionError:
        pass
    raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")


def explain(error: ValueError) -> str:
    """What `parse` refused, without the line."""
    if not isinstance(error, json.JSONDecodeError):
        return str(error).partition("; use sys")[0]
    if not error.doc.strip():
        return "it is empty"
    found = error.doc[error.pos : error.pos + 1]
    hint = next((hint for marks, hint in _HINTS.items() if found and found in marks), "")
    if found and found in "}]" and error.doc[: error.pos].rstrip().endswith(","):
        hint = "Remove the comma before it"
    return f"{error.msg.removesuffix(' at')} at column {error.colno}" + (hint and f". {hint}")


def read_document(path: Path) -> tuple[Any, str]:
    """The file's value, and its hash."""
    content = textfiles.read_bytes(path, max_bytes=MAX_FILE_BYTES)
    try:
        return parse(textfiles.decode(content, path)), sha256(content)
    except ValueError as error:
        line = f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise DataError(f"{path}{line}: not valid JSON: {explain(error)}.") from None


def pretty(document: Json) -> bytes:
    return json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def write_document(path: Path, document: Json) -> None:
    with new_file(path) as file:
        file.write(pretty(document))


def refuse_existing(path: Path, advice: str = "Give --output a new name") -> None:
    if os.path.lexists(path):
        raise DataError(f"{path} exists, and no output is overwritten. {advice}.")


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """A file that did not exist. It is removed again unless it is written in full."""
    refuse_existing(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("xb")
        try:
            with file:
                yield file
        except BaseException:
            path.unlink()
            raise


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}.") from None


def _without_duplicates(pairs: list[tuple[str, Any]]) -> Json:
    value = dict(pairs)
    if len(value) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key `{key[:80]}` is given twice in one object")
            seen.add(key)
    return value


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number; write null for an unknown value")


_decoder = json.JSONDecoder(object_pairs_hook=_without_duplicates, parse_constant=_refuse_constant)
