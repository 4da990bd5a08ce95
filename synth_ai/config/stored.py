"""Settings as they are stored, without their keys, and how the keys are found again."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from synth_ai.config.settings import Settings, Table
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

Place = tuple[str | int, ...]


class _RunRedactor(Redactor):
    """For a run's settings, in which ordinary words stay."""


class _Unmasked(str):
    """A setting in which 1.1.0 masked an ordinary word. It equals what that release stored, too."""

    as_released: str

    def __eq__(self, other: object) -> bool:
        return other in (str(self), self.as_released)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def redactor_for(settings: Settings) -> Redactor:
    return _RunRedactor.from_environment(*secrets_in(settings.model_dump()))


def without_secrets(value: Any, redactor: Redactor, name: str = "", flag: str = "") -> Any:
    """A copy of settings, or of a request, that is safe to store and show.

    With a redactor that is not from `redactor_for`, every candidate is masked, words too, as in
    1.1.0. Judges' stored versions are fingerprints of that form.
    """
    if isinstance(value, dict):
        return {key: without_secrets(item, redactor, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [
            without_secrets(item, redactor, name, _flag_before(value, index))
            for index, item in enumerate(value)
        ]
    if not isinstance(value, str) or not value:
        return value
    if is_secret_name(name):
        return MASK
    if "://" in value:
        value = hide_url_secrets(value)
    as_released = value
    for candidate in sorted(redactor.candidates, key=len, reverse=True):
        as_released = as_released.replace(candidate, MASK)
    if not isinstance(redactor, _RunRedactor):
        return as_released
    hidden = MASK if redactor.is_password(flag or name, value) else redactor.setting(value)
    if hidden == as_released:
        return hidden
    unmasked = _Unmasked(hidden)
    unmasked.as_released = as_released
    return unmasked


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
    redactor = _RunRedactor.from_environment(*secrets_in(originals))
    for place, text in list(_texts(stored)):
        if MASK not in text or place == ("trace_db",):
            continue
        candidates = [_at(original, place) for original in originals]
        if value := os.environ.get(sources.get(_dotted(place), "")):
            candidates.append(text.replace(MASK, value))
        name = next(part for part in reversed(place) if isinstance(part, str))
        flag = _flag_before(_at(stored, place[:-1]), place[-1])
        fitting = [one for one in candidates if without_secrets(one, redactor, name, flag) == text]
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
