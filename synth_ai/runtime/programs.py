"""A program that a user names: finding it and its files, and reading its last words."""

import hashlib
import os
import shutil
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

from synth_ai.errors import AppError, DataError
from synth_ai.runtime.children import STDERR_TAIL_BYTES, ProcessResult

_LINE_WIDTH = 300

Find = Callable[[str], Path]


def find_program(name: str) -> str:
    """Its absolute path. Links stay, or a virtual environment's Python would not be that."""
    if found := shutil.which(name):
        return str(Path(found).absolute())
    if os.path.isfile(name) and "/" in name:
        cause = f"it is not executable. Run `chmod +x {name}`, or put its interpreter first"
    elif os.path.isfile(name):
        cause = f"it is not on PATH. For the file in this folder, write ./{name}"
    elif " " in name.strip() and not os.path.exists(name):
        cause = "there is no such program. No shell is used, so give each word as its own item"
    else:
        cause = "there is no such file" if "/" in name else "it is not on PATH"
    raise AppError(f"Cannot run `{name}`: {cause}.")


def file_sha256(path: Path | str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None


def stderr_end(child: ProcessResult) -> str:
    """It starts at a whole word, since the stump of a key could not be recognised and masked."""
    tail = child.stderr_tail
    if child.stderr_bytes > STDERR_TAIL_BYTES:
        tail = "".join(("_" + tail).split(maxsplit=1)[1:])
    return tail.strip()


def with_last_line(problem: str, stderr: str) -> str:
    """A program's last line on stderr is most often the cause."""
    line = textwrap.shorten(
        stderr.rpartition("\n")[2],
        _LINE_WIDTH,
        placeholder=" ...",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return f"{problem}: {line}" if line else problem


def _from_here(written: str) -> Path:
    return Path(written).expanduser().absolute()


def with_absolute_paths(argv: Sequence[str], find: Find = _from_here) -> list[str]:
    program, *arguments = argv
    return [
        _found(program, find) if "/" in program else program,
        *(_absolute(argument, find) for argument in arguments),
    ]


def named_files(arguments: Sequence[str]) -> list[str]:
    """The files among arguments that `with_absolute_paths` gave."""
    values = (_split(argument)[1] for argument in arguments)
    return [value for value in values if os.path.isabs(value) and os.path.isfile(value)]


def _absolute(argument: str, find: Find) -> str:
    """Only what looks like a path counts, so that a word such as `test` stays a word."""
    flag, value = _split(argument)
    if os.path.isabs(value) or not ("/" in value or "." in value):
        return argument
    path = _found(value, find)
    is_explicit = value.startswith(("./", "../", "~/"))
    return flag + path if (os.path.exists if is_explicit else os.path.isfile)(path) else argument


def _found(value: str, find: Find) -> str:
    try:
        return str(find(value))
    except (OSError, RuntimeError):  # Too long for a path, or the home of no user.
        return value


def _split(argument: str) -> tuple[str, str]:
    """`--config=a.json` as its flag and its value."""
    flag, equals, value = argument.partition("=")
    return (flag + equals, value) if equals and flag.startswith("-") else ("", argument)
