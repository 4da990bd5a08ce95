"""The paths in a command. It runs in a fresh folder, where no relative one would hold."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

Find = Callable[[str], Path]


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
