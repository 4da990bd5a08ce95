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


def redactor_for(settings: Settings) -> Redactor:
    return Redactor.from_environment(*secrets_in(settings.model_dump()))


def without_secrets(value: Any, redactor: Redactor, name: str = "") -> Any:
    """A copy of settings, or of a request, that is safe to store and show."""
    if isinstance(value, dict):
        return {key: without_secrets(item, redactor, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(item, redactor, name) for item in value]
    if not isinstance(value, str) or not value:
        return value
    if is_secret_name(name):
        return MASK
    if "://" in value:
        value = hide_url_secrets(value)
    # Whole keys only: a setting that merely shares a key's first letters must stay usable.
    for secret in sorted(redactor.secrets, key=len, reverse=True):
        value = value.replace(secret, MASK)
    return value


def secret_sources(settings: Settings) -> dict[str, str]:
    """For each setting that holds the value of a key variable, that variable's name."""
    variables = {v: name for name, v in secret_variables().items() if len(v) >= MIN_LENGTH}
    return {
        _dotted(place): name
        for place, text in _texts(settings.model_dump())
        for value, name in variables.items()
        if value in text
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
        fitting = [one for one in candidates if without_secrets(one, redactor, name) == text]
        if not fitting:
            raise ConfigError(
                f"`{_dotted(place)}` held a key, and keys are not stored. Put it back in the "
                f"config file or the environment, or pass --set {_dotted(place)}=VALUE."
            )
        _at(stored, place[:-1])[place[-1]] = fitting[0]
    return stored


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
