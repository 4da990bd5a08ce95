"""Keeping keys and their telling parts out of what is stored or shown, and ordinary words in."""

import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self
from urllib.parse import unquote

from synth_ai import jsontext

MASK = "[redacted]"
# Shorter values are not searched for, so that a key such as `test` cannot mangle a reply.
MIN_LENGTH = 8
# A piece from the middle of a key must be this long before a reply is changed for it.
_MIN_INNER_LENGTH = 15
# And any piece must have this many characters that belong to no word.
_MIN_TELLING = 4
_MAX_WORD_LENGTH = 15

_SECRET_NAME = re.compile(
    r"(?:^|[_-])(?:(?:api|access|secret|private|subscription)[_-]?keys?(?:_aliases)?"
    r"|(?:api|access|auth|bearer|control|session|hf)[_-]?token"
    r"|secret|password|passwd|authorization|cookie)$|^token$",
    re.IGNORECASE,
)
_SECRET_VARIABLE = re.compile(r"_(?:KEY|TOKEN)$|^PGPASSWORD$")
# Other names that end in _KEY or _TOKEN may as well be a column's or a tokenizer's.
_CREDENTIAL_VARIABLE = re.compile(
    r"(?:^|_)(?:ADMIN|APP|AUTH|CLIENT|ENCRYPTION|LICEN[CS]E|MASTER|SERVICE|SIGNING)_(?:KEY|TOKEN)$"
    r"|^PGPASSWORD$"
)
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)([^/\s]+)(?=@)")
# A pasted database password may hold any character.
_POSTGRES_PASSWORD = re.compile(r"^(\s*postgres[\w+]*://[^/:]*:)(.+)(?=@)", re.IGNORECASE)
_URL_TOKEN = re.compile(r"(https?://)([^/:@\s]+)(?=@)")
_URL_PARAMETER = re.compile(
    r"([?&](?:[\w-]*(?:key|token|secret|password)|sig|signature|code)=)([^&#\s]+)", re.IGNORECASE
)
_URL_SECRETS = (_POSTGRES_PASSWORD, _URL_PASSWORD, _URL_TOKEN, _URL_PARAMETER)
# What may stand just before a password: `://user:`, `Bearer `, `--name `, `name=` or `"name": "`.
_BEFORE_PASSWORD = re.compile(
    r"(?:(?P<login>://[^/:@\s]*:)|\bBearer |--(?P<flag>[\w-]+) "
    r"""|(?<![\w-])(?P<name>[\w-]+)[\\"']* ?[=:] ?[\\"']*)\Z"""
)

_SEPARATORS = "-_.,/ "
_SEGMENT = re.compile(r"[^\W_]+")
_CASED_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# As in `top1`, `api03`, `gsm8k`, `70B` and `20240101`.
_NUMBERED = re.compile(r"(\D+)(?:\d{1,4}|\d{1,2}[a-z])|\d{1,4}[a-zA-Z]{1,2}|\d{1,11}")
_ONE_SOUND = re.compile(r"[cgpstw]h|ck|ng|qu|(.)\1")
_UNSPEAKABLE = re.compile(r"[^aeiouy]{5}|q[^lw]|[jv][^aeiouy]{3}|[^aeiouyn][xz][^aeiouy]")
_LONG_WORD = re.compile(r"[a-z]{,17}(?:tion|it(?:y|ie)|ing|ly|ness|ment|ous|ive|al|ic|ed|er)s?")
_VENDOR_PREFIX = re.compile(r"(?:[a-z]{1,10}\d{0,2}[-_])+")
_WEAK_PASSWORD = re.compile(r"[^\W\d_]+(?:[ _-][^\W\d_]+)?|\d+")
# What people put where a client insists on a key and the server wants none.
_PLACEHOLDER_WORD = re.compile(
    r"sk|api|key|token|no|not|none|null|empty|needed|required|necessary|used|unused|set|is|a|any"
    r"|anything|dummy|fake|placeholder|your|goes|here|local|lm|studio|lmstudio|ollama|vllm|openai"
    r"|abc123|(.)\1{2,}",
    re.IGNORECASE,
)


def is_secret_name(name: str) -> bool:
    """Whether a setting or header of this name holds a key."""
    return bool(_SECRET_NAME.search(name))


def hide_url_secrets(url: str) -> str:
    """The URL without its password and without the values of key-like parameters."""
    if "@" not in url and "=" not in url:
        return url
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

    def __init__(
        self, secrets: Iterable[str] = (), variables: Mapping[str, str] | None = None
    ) -> None:
        candidates = [(secret, True) for secret in secrets]
        unsplit = []
        for name, value in (variables or {}).items():
            parts, is_credential = [part.strip() for part in value.split(",")], _is_credential(name)
            candidates += [(part, is_credential) for part in parts]
            if not all(_is_key(part, is_credential) for part in parts):
                unsplit.append((value.strip(), is_credential))  # A passphrase may hold commas.
        self.candidates = {value for value, _ in candidates if len(value) >= MIN_LENGTH}
        # Masked wherever they stand.
        self.secrets = tuple({each[0] for each in candidates + unsplit if _is_key(*each)})
        # Ordinary words, so masked only where they stand as a password.
        self.weak_passwords = {
            value
            for value, is_credential in candidates
            if is_credential and len(value) >= MIN_LENGTH and not _is_placeholder(value)
        }.difference(self.secrets)
        # Any long piece of a key holds one of these blocks, so a few searches rule all out.
        self._blocks = self.weak_passwords | {
            secret[start : start + MIN_LENGTH]
            for secret in self.secrets
            for start in (*range(0, len(secret) - MIN_LENGTH, MIN_LENGTH), len(secret) - MIN_LENGTH)
        }
        self._blocks_in_json = [jsontext.encode(block)[1:-1] for block in self._blocks]

    @classmethod
    def from_environment(cls, *more: str) -> Self:
        """For the keys in the environment as it is now, and any others given."""
        return cls(more, secret_variables())

    def suspects(self, text: str) -> bool:
        """A quick test: when false, `text()` changes nothing."""
        return len(text) >= MIN_LENGTH and any(map(text.__contains__, self._blocks))

    def suspects_within(self, value: Any) -> bool:
        """The same of parsed JSON, for `tree()`."""
        if not self._blocks:
            return False
        return any(map(jsontext.encode(value).__contains__, self._blocks_in_json))

    def text(self, text: str) -> str:
        """For results: masks whole keys, their starts and ends, and long inner pieces."""
        return self._mask(text, is_result=True) if self.suspects(text) else text

    def message(self, text: str) -> str:
        """For errors and logs, which no score rests on: every telling piece of 8 or more."""
        return self._mask(text, is_result=False)

    def setting(self, text: str) -> str:
        """Whole keys only: a setting that merely shares a key's first letters must stay usable."""
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, MASK)
        return _masked(text, self._standing_as_passwords(text))

    def is_password(self, name: Any, value: Any) -> bool:
        """Whether this is a weak password under a key-like name."""
        return isinstance(value, str) and value in self.weak_passwords and _is_credential(str(name))

    def tree(self, value: Any) -> Any:
        """A copy of parsed JSON with `text()` applied to every string."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {
                self.tree(key): MASK if self.is_password(key, item) else self.tree(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.tree(item) for item in value]
        return value

    def _mask(self, text: str, *, is_result: bool) -> str:
        pieces = (span for key in self.secrets for span in _pieces(text, key, is_result))
        return _masked(text, [*pieces, *self._standing_as_passwords(text)])

    def _standing_as_passwords(self, text: str) -> Iterator[tuple[int, int]]:
        for password in self.weak_passwords:
            for found in re.finditer(rf"{re.escape(password)}(?![\w-]|://)", text):
                start, end = found.span()
                if not (before := _BEFORE_PASSWORD.search(text, max(start - 100, 0), start)):
                    continue
                if before["login"] and not text.startswith("@", end):
                    continue
                if not (name := before["flag"] or before["name"]) or _is_credential(name):
                    yield start, end


def _masked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    kept, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            kept += [text[position:start], MASK]
        position = max(position, end)
    return "".join(kept) + text[position:]


def _pieces(text: str, secret: str, is_result: bool) -> Iterator[tuple[int, int]]:
    for offset in range(len(secret) - MIN_LENGTH + 1):
        block = secret[offset : offset + MIN_LENGTH]
        start = text.find(block)
        while start >= 0:
            rest = secret[offset:]
            length = MIN_LENGTH
            while length < len(rest) and text.startswith(rest[length], start + length):
                length += 1
            if _gives_away(secret, offset, offset + length, is_result):
                yield start, start + length
            start = text.find(block, start + length)


def _gives_away(secret: str, start: int, end: int, is_result: bool) -> bool:
    length = end - start
    if length == len(secret) or length > max(_MAX_WORD_LENGTH, len(secret) / 2):
        return True
    telling = sum(_telling(secret)[start:end])
    if not is_result:
        return telling > 0
    is_inner = start > 0 and end < len(secret)
    is_number = secret[start:end].strip(_SEPARATORS).isdigit()
    return telling >= _MIN_TELLING and (length >= _MIN_INNER_LENGTH or not (is_inner or is_number))


@functools.lru_cache(maxsize=256)
def _telling(secret: str) -> tuple[bool, ...]:
    """For each character, whether it is outside the key's words and a prefix such as `sk-proj-`."""
    if _is_wording(secret):
        return (False,) * len(secret)
    segments = list(_SEGMENT.finditer(secret))
    # As in `password7Xk29fq`. In a longer segment, a run that can be spoken is likely chance.
    parts = [
        part
        for segment in segments
        if len(segment[0]) <= 20
        for part in _CASED_PART.finditer(secret, *segment.span())
        if len(part[0]) >= MIN_LENGTH - 1
    ]
    words = [each for each in segments + parts if _is_word(each[0])]
    words += filter(None, [_VENDOR_PREFIX.match(secret)])
    plain = {place for word in words for place in range(*word.span())}
    return tuple(at not in plain and each not in _SEPARATORS for at, each in enumerate(secret))


def _is_credential(name: str) -> bool:
    return is_secret_name(name) or bool(_CREDENTIAL_VARIABLE.search(name))


def _is_key(value: str, is_credential: bool) -> bool:
    """Whether it is random or, under a name that leaves no doubt, more than a word or two."""
    if len(value) < MIN_LENGTH or _is_placeholder(value):
        return False
    if not _is_wording(value):
        return True
    is_short = len(value) <= _MAX_WORD_LENGTH or _LONG_WORD.fullmatch(value)
    return is_credential and not (is_short and _WEAK_PASSWORD.fullmatch(value))


def _is_placeholder(value: str) -> bool:
    segments = _SEGMENT.findall(value)
    return all(map(_PLACEHOLDER_WORD.fullmatch, segments)) and (
        bool(segments) or len(set(value)) == 1
    )


def _is_wording(value: str) -> bool:
    """Whether it is only words and small numbers, as a name, a path or a phrase is."""
    return all(
        _is_word(numbered[1] or "a") if (numbered := _NUMBERED.fullmatch(each)) else _is_word(each)
        for each in _SEGMENT.findall(value)
    )


def _is_word(segment: str) -> bool:
    """Whether it can be spoken, alone or in camelCase. There is no dictionary to ask."""
    if not segment.isalpha():
        return False
    if not segment.isascii():
        return True
    parts = _CASED_PART.findall(segment)
    if len(parts) == 1:
        return len(segment) <= 4 or _can_be_spoken(segment.lower())
    return len(segment) >= 3 * len(parts) and all(_can_be_spoken(part.lower()) for part in parts)


def _can_be_spoken(word: str) -> bool:
    sounds = _ONE_SOUND.sub(lambda sound: sound[1] or "t", word)
    has_vowel = not set(word).isdisjoint("aeiouy")
    fits = len(word) <= _MAX_WORD_LENGTH or bool(_LONG_WORD.fullmatch(word))
    return has_vowel and fits and not _UNSPEAKABLE.search(sounds)
