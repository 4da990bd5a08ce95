"""Keeping keys, and recognisable parts of them, out of whatever is stored or shown."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

MASK = "[redacted]"
# Shorter values are not searched for, so that a key such as `test` cannot mangle a reply.
MIN_LENGTH = 8
# A piece from the middle of a key must be this long before a reply is changed for it.
_MIN_INNER_LENGTH = 15

_SECRET_NAME = re.compile(
    r"(?:^|[_-])(?:(?:api|access|secret|private|subscription)[_-]?keys?(?:_aliases)?"
    r"|(?:api|access|auth|bearer|control|session|hf)[_-]?token"
    r"|secret|password|passwd|authorization|cookie)$|^token$",
    re.IGNORECASE,
)
_SECRET_VARIABLE = re.compile(r"_(?:KEY|TOKEN)$|^PGPASSWORD$")
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)([^/\s]+)(?=@)")
# A pasted database password may hold any character.
_POSTGRES_PASSWORD = re.compile(r"^(\s*postgres[\w+]*://[^/:]*:)(.+)(?=@)", re.IGNORECASE)
_URL_TOKEN = re.compile(r"(https?://)([^/:@\s]+)(?=@)")
_URL_PARAMETER = re.compile(
    r"([?&](?:[\w-]*(?:key|token|secret|password)|sig|signature|code)=)([^&#\s]+)", re.IGNORECASE
)
_URL_SECRETS = (_POSTGRES_PASSWORD, _URL_PASSWORD, _URL_TOKEN, _URL_PARAMETER)


def is_secret_name(name: str) -> bool:
    """Whether a setting or header of this name holds a key."""
    return bool(_SECRET_NAME.search(name))


def hide_url_secrets(url: str) -> str:
    """The URL without its password and without the values of key-like parameters."""
    for pattern in _URL_SECRETS:
        url = pattern.sub(rf"\g<1>{MASK}", url)
    return url


def secret_variables() -> dict[str, str]:
    """The environment variables whose names mark them as keys."""
    return {
        name: value
        for name, value in os.environ.items()
        if is_secret_name(name) or _SECRET_VARIABLE.search(name)
    }


def secrets_in(value: Any, name: str = "") -> Iterator[str]:
    """The keys in a tree of settings: under key-like names, inside URLs, or in `api_key_env`."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from secrets_in(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, name)
        if name == "command":
            yield from _secret_arguments(value)
    elif isinstance(value, str):
        if name == "api_key_env":
            yield os.environ.get(value, "")
        elif is_secret_name(name):
            yield value.removeprefix("Bearer ")
        elif "://" in value:
            for pattern in _URL_SECRETS:
                for match in pattern.finditer(value):
                    yield from (match[2], unquote(match[2]))


def _secret_arguments(argv: Iterable[Any]) -> Iterator[str]:
    """The values in `--api-key KEY` and `--api-key=KEY`."""
    for argument, following in itertools.pairwise([*map(str, argv), ""]):
        flag, equals, value = argument.partition("=")
        if (equals or flag.startswith("-")) and is_secret_name(flag.lstrip("-")):
            yield value if equals else following


class Redactor:
    """Replaces known keys, and the parts of them that servers like to echo, with a mask."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets = tuple({secret for secret in secrets if len(secret) >= MIN_LENGTH})
        # Any long piece of a key holds one of these blocks, so a few searches rule all out.
        self._blocks = {
            secret[start : start + MIN_LENGTH]
            for secret in self.secrets
            for start in (*range(0, len(secret) - MIN_LENGTH, MIN_LENGTH), len(secret) - MIN_LENGTH)
        }

    @classmethod
    def from_environment(cls, *more: str) -> "Redactor":
        """For the keys in the environment as it is now, and any others given."""
        values = secret_variables().values()
        return cls([*more, *(part.strip() for value in values for part in value.split(","))])

    def suspects(self, text: str) -> bool:
        """A quick test: when false, `text()` changes nothing."""
        return any(block in text for block in self._blocks)

    def text(self, text: str) -> str:
        """For results: masks whole keys, their starts and ends, and long inner pieces."""
        return self._mask(text, _MIN_INNER_LENGTH) if self.suspects(text) else text

    def message(self, text: str) -> str:
        """For errors and logs, where masking too much costs nothing: every piece of 8 or more."""
        return self._mask(text, MIN_LENGTH)

    def tree(self, value: Any) -> Any:
        """A copy of parsed JSON with `text()` applied to every string."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.tree(key): self.tree(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.tree(item) for item in value]
        return value

    def _mask(self, text: str, min_inner_length: int) -> str:
        spans = sorted(
            span for secret in self.secrets for span in _pieces(text, secret, min_inner_length)
        )
        kept, position = [], 0
        for start, end in spans:
            if start >= position:
                kept += [text[position:start], MASK]
            position = max(position, end)
        return "".join(kept) + text[position:]


def _pieces(text: str, secret: str, min_inner_length: int) -> Iterator[tuple[int, int]]:
    for offset in range(len(secret) - MIN_LENGTH + 1):
        block = secret[offset : offset + MIN_LENGTH]
        start = text.find(block)
        while start >= 0:
            rest = secret[offset:]
            length = MIN_LENGTH
            while length < len(rest) and text.startswith(rest[length], start + length):
                length += 1
            if offset == 0 or length == len(rest) or length >= min_inner_length:
                yield start, start + length
            start = text.find(block, start + length)
