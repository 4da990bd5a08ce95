"""Reading a file of records, one line at a time."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from synth_ai.errors import DataError
from synth_ai.paired.documents import explain, parse
from synth_ai.paired.protocol import ARMS, MOST_REPEATS, MOST_TASKS
from synth_ai.textfiles import MIB

MOST_RECORDS = MOST_TASKS * MOST_REPEATS * len(ARMS)
MAX_LINE_BYTES = 32 * MIB


class RecordReader:
    """Gives each line's value. `sha256` and `torn_line` are known once all have been read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._hash = hashlib.sha256()
        # The number of a last line that its writer did not finish.
        self.torn_line: int | None = None

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def __iter__(self) -> Iterator[Any]:
        records = 0
        for number, line in enumerate(self._lines(), start=1):
            if len(line) > MAX_LINE_BYTES:
                raise self._refusal(number, f"over the limit of {MAX_LINE_BYTES // MIB} MiB a line")
            try:
                if not (text := line.decode("utf-8-sig").rstrip()):
                    continue
                value = parse(text)
            except ValueError as error:
                if not _is_torn(line, error):
                    raise self._refusal(number, _cause(error)) from None
                self.torn_line = number
                return
            records += 1
            if records > MOST_RECORDS:
                raise self._refusal(number, f"over the limit of {MOST_RECORDS:,} records")
            yield value

    def _lines(self) -> Iterator[bytes]:
        try:
            with self._path.open("rb") as file:
                while line := file.readline(MAX_LINE_BYTES + 1):
                    self._hash.update(line)
                    yield line
        except OSError as error:
            raise DataError(f"Cannot read {self._path}: {error.strerror}.") from None

    def _refusal(self, number: int, cause: str) -> DataError:
        return DataError(f"{self._path}, line {number}: {cause}.")


def _is_torn(line: bytes, error: ValueError) -> bool:
    if line.endswith(b"\n") or not line.startswith(b"{"):
        return False
    if isinstance(error, UnicodeDecodeError):
        return error.end == len(line)
    # A line that was cut goes wrong only in its last token: a string, or at most `false`.
    return (
        isinstance(error, json.JSONDecodeError)
        and error.msg != "Extra data"
        and (error.msg.startswith("Unterminated") or len(error.doc) - error.pos <= len("false"))
    )


def _cause(error: ValueError) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "the text is not UTF-8. Save it as UTF-8"
    cause = f"not valid JSON: {explain(error)}"
    if isinstance(error, json.JSONDecodeError) and (
        error.msg == "Extra data" or error.doc.strip() in ("{", "[")
    ):
        return f"{cause}. Write one whole record on each line, with LF or CRLF between"
    return cause
