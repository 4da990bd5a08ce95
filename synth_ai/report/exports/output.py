"""Where an export goes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from synth_ai.errors import DataError
from synth_ai.textfiles import replacing


@contextmanager
def opened(output: str, database: Path | None) -> Iterator[TextIO]:
    """`-` is stdout. A file is replaced only by an export that came to its end."""
    if output == "-":
        with _writer(sys.stdout.fileno()) as file:
            yield file
        return
    path = Path(output).expanduser()
    try:
        if database and path.exists() and path.samefile(database):
            raise DataError(f"{output} is the trace database. Choose another --output.")
        if path.exists() and not path.is_file():
            with _writer(path) as file:
                yield file
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, _writer(draft.fileno()) as file:
            yield file
    except OSError as error:
        raise DataError(f"Cannot write {output}: {error.strerror}.") from None


def _writer(target: Path | int) -> TextIO:
    is_ours = isinstance(target, Path)
    return open(target, "w", encoding="utf-8", errors="replace", newline="", closefd=is_ours)
