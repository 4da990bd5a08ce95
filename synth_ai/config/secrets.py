"""Settings as they are stored, without their keys, and how the keys are found again."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from synth_ai.config.settings import Settings
from synth_ai.errors import ConfigError
from synth_ai.redaction import (
    MASK,
    MIN_LENGTH,
    Redactor,
    hide_url_secrets,
    is_secret_name,
    secret_variables,
    secrets_in,
)
from synth_ai.validation import Table

Place = tuple[str | int, ...]


def redactor_for(settings: Settings) -> Redactor:
    return Redactor.from_environment(*secrets_in(settings.model_dump()))


def without_secrets(value: Any, redactor: Redactor, name: str = "", flag: str = "") -> Any:
    """A copy of settings, or of a request, that is safe to store and show."""

    def hide(text: str, name: str) -> str:
        return MASK if redactor.is_password(name, text) else redactor.setting(text)

    return _masked(value, hide, name, flag)


def without_candidates(value: Any, redactor: Redactor, name: str = "") -> Any:
    """The same with ordinary words masked too, as 1.1.0 stored them and as judges' versions do."""

    def hide(text: str, _: str) -> str:
        for candidate in sorted(redactor.candidates, key=len, reverse=True):
            text = text.replace(candidate, MASK)
        return text

    return _masked(value, hide, name, "")


def _masked(value: Any, hide: Callable[[str, str], str], name: str, flag: str) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item, hide, str(key), "") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(item, hide, name, _flag_before(value, at)) for at, item in enumerate(value)]
    if not isinstance(value, str) or not value:
        return value
    if is_secret_name(name):
        return MASK
    return hide(hide_url_secrets(value) if "://" in value else value, flag or name)


def secret_sources(settings: Settings) -> dict[str, str]:
    """For each setting in which the value of a key variable is masked, that variable's name."""
    variables = {v: name for name, v in secret_variables().items() if len(v) >= MIN_LENGTH}
    table = settings.model_dump()
    stored = without_secrets(table, redactor_for(settings))
    return {
        _dotted(place): name
        for place, text in _texts(table)
        for value, name in variables.items()
        if text.count(value) > _at(stored, place).count(value)
    }


def with_secrets(stored: Table, sources: dict[str, str], originals: Sequence[Table]) -> Table:
    """Fill the masks in place, from the variables or from config tables as they are now."""
    redactor = Redactor.from_environment(*secrets_in(originals))
    for place, text in list(_texts(stored)):
        if MASK not in text or place == ("trace_db",):
            continue
        candidates = [_at(original, place) for original in originals]
        if value := os.environ.get(sources.get(_dotted(place), "")):
            candidates.append(text.replace(MASK, value))
        name = next(part for part in reversed(place) if isinstance(part, str))
        flag = _flag_before(_at(stored, place[:-1]), place[-1])
        fitting = [
            one
            for one in candidates
            if text
            in (without_secrets(one, redactor, name, flag), without_candidates(one, redactor, name))
        ]
        if not fitting:
            raise ConfigError(
                f"`{_dotted(place)}` held a key, and keys are not stored. Put it back in the "
                f"config file or the environment, or pass --set {_dotted(place)}=VALUE."
            )
        _at(stored, place[:-1])[place[-1]] = fitting[0]
    return stored


def _flag_before(items: Any, index: str | int) -> str:
    """In a command's arguments, the name of the flag whose value this is."""
    before = items[index - 1] if isinstance(index, int) and index else None
    return before.lstrip("-") if isinstance(before, str) and before.startswith("-") else ""


def _texts(value: Any, place: Place = ()) -> Iterator[tuple[Place, str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, (*place, key))


def _at(value: Any, place: Place) -> Any:
    try:
        for part in place:
            value = value[part]
    except (LookupError, TypeError):
        return None
    return value


def _dotted(place: Place) -> str:
    return ".".join(map(str, place))
