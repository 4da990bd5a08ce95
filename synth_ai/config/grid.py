"""`[eval.grid]`: an arm for every combination of some settings' values."""

import copy
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from synth_ai import jsontext
from synth_ai.config.dataset_keys import ARM_KEYS
from synth_ai.config.settings import ArmSettings
from synth_ai.defaults import DATASET_APP
from synth_ai.errors import ConfigError
from synth_ai.jsontext import mapping
from synth_ai.tomlfiles import nearest
from synth_ai.validation import Table

MOST_ARMS = 256

_TABLES = ("env_config", "policy", "policy_config", "roles", DATASET_APP)
# Under these, a key is the same setting as it is alone.
_SAME_AS_ALONE = ("policy", "policy_config", DATASET_APP)
_SHORT = re.compile(r"[\w.+-]{1,24}")

Key = tuple[str, ...]


def expand_grid(table: Table, given: Table) -> None:
    """Make arms of the table's `grid`, less what `given` sets in another way."""
    grid = table.pop("grid", None) or {}
    if not isinstance(grid, dict):
        raise ConfigError("`grid` must be a table, as in [eval.grid] with temperature = [0, 1].")
    known = (*ArmSettings.model_fields, *ARM_KEYS)
    for name in grid:
        if name not in known and name.partition(".")[0] in _TABLES:
            raise ConfigError(
                f'`grid`: "{name}" is read as one name. Write it without the quotes, or as nested '
                "tables."
            )
        if name not in known:
            raise ConfigError(f"`grid`: an arm cannot set `{name}`.{nearest(name, known)}")
    fixed = {_setting(key) for key, _ in _leaves(given)}
    axes = {
        key: _named(key, values)
        for key, values in sorted(_leaves(grid), key=lambda leaf: _setting(leaf[0]) == ("model",))
        if _setting(key) not in fixed
    }
    written = table.get("arms") or {"": {}}
    if not (axes and isinstance(written, dict)):
        return
    if (size := len(written) * math.prod(map(len, axes.values()))) > MOST_ARMS:
        raise ConfigError(f"`grid` makes {size:,} arms, and the most is {MOST_ARMS}.")
    table["arms"] = {}
    for name, arm in written.items():
        own = {_setting(key) for key, _ in _leaves(mapping(arm))}
        if both := [key for key in axes if _setting(key) in own]:
            raise ConfigError(f"Arm `{name}` and `grid` both set `{'.'.join(both[0])}`. Keep one.")
        for choice in itertools.product(*(values.items() for values in axes.values())):
            combined = copy.deepcopy(mapping(arm))
            for key, (_, value) in zip(axes, choice, strict=True):
                _put(combined, key, copy.deepcopy(value))
            table["arms"]["/".join(filter(None, [name, *(part for part, _ in choice)]))] = combined
    if len(table["arms"]) < size:
        raise ConfigError("`grid` gives two arms one name. Name the values apart.")


def _leaves(table: Table, above: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in table.items():
        if isinstance(value, dict) and (above or name in _TABLES):
            yield from _leaves(value, (*above, name))
        else:
            yield (*above, name), value


def _setting(key: Key) -> Key:
    return key[1:] if key[0] in _SAME_AS_ALONE else key


def _named(key: Key, values: Any) -> dict[str, Any]:
    """The values by their part of an arm's name."""
    where = f"`grid.{'.'.join(key)}`"
    if not (isinstance(values, list | tuple | dict) and values):
        raise ConfigError(f"{where} must be a list of the values to try, as in [0, 1].")
    if isinstance(values, dict):
        return values
    if len(set(map(jsontext.dumps, values))) < len(values):
        raise ConfigError(f"{where} has a value twice.")
    if _setting(key) == ("model",):
        return {str(model): model for model in values}
    label = "_".join(key[1:]) if key[0] == "roles" else key[-1]
    texts = [value if isinstance(value, str) else jsontext.dumps(value) for value in values]
    if all(map(_SHORT.fullmatch, texts)) and len(set(texts)) == len(texts):
        return {f"{label}={text}": value for text, value in zip(texts, values, strict=True)}
    return {f"{label}#{number}": value for number, value in enumerate(values, 1)}


def _put(table: Table, key: Key, value: Any) -> None:
    for name in key[:-1]:
        table = table.setdefault(name, {})
    table[key[-1]] = value
