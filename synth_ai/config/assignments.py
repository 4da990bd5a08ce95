"""Reading `--set KEY=VALUE`."""

import ast
import json
import logging
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import tomli

from synth_ai import jsontext
from synth_ai.config.layers import merge
from synth_ai.errors import ConfigError
from synth_ai.validation import Table

log = logging.getLogger(__name__)

# Not `none`, which is a value of `tool_choice`, `reasoning_effort` and `trace_db`.
_WORDS = {"True": True, "TRUE": True, "False": False, "FALSE": False, "None": None, "null": None}
_DECIMAL = re.compile(r"[+-]?(\.\d+|\d+\.)([eE][+-]?\d{1,2})?", re.ASCII)
# Names and prompts, for which `None` and `.5` are words like any other.
_TEXT_KEYS = frozenset(
    {
        *("name", "model", "split", "score", "app_id", "env_name", "policy_name", "system_hint"),
        *("trace_db", "env_file", "path", "text_field", "answer_field", "cluster_field"),
        *("choices_field", "template", "system"),
    }
)


def parse_assignments(assignments: Iterable[str]) -> Table:
    """`--set a.b=1` options as a table."""
    table: Table = {}
    seen = set()
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise ConfigError("--set takes KEY=VALUE, as in --set policy_config.temperature=0.")
        parts = _key_parts(key.strip().removeprefix("eval."))
        value = _value(parts, text)
        if parts in seen and not isinstance(value, dict):
            log.warning("--set %s is given more than once. Only the last counts.", key.strip())
        seen.add(parts)
        for part in reversed(parts):
            value = {part: value}
        table = merge(table, value)
    return table


def _value(key: tuple[str, ...], text: str) -> Any:
    if key[-1] in _TEXT_KEYS or (key[0] == "metadata" and len(key) > 1):
        value = _read(text, _toml)
        return text if len(key) == 1 and isinstance(value, int | float) else value
    word = text.strip()
    if word in _WORDS:
        return _WORDS[word]
    if _DECIMAL.fullmatch(word):
        return float(word)
    if not word.startswith(("{", "[")):
        return _read(text, _toml)
    value = _read(text, _toml, jsontext.loads, _python)
    if isinstance(value, str) and re.match(r"""[{\[]\s*["']|\{\s*\w+\s*:""", word):
        log.warning("--set %s: the value is not valid JSON, so it is taken as text.", ".".join(key))
    return value


def _read(text: str, *readers: Callable[[str], Any]) -> Any:
    for reader in readers:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(value := reader(text), str | int | float | list | dict):
                return value
    return text


def _toml(text: str) -> Any:
    return tomli.loads(f"value = {text}")["value"]


def _python(text: str) -> Any:
    """A dict or a list as Python prints it."""
    return jsontext.loads(json.dumps(ast.literal_eval(text.strip())))


def _key_parts(key: str) -> tuple[str, ...]:
    try:
        nested: Any = tomli.loads(f"{key} = 0")
    except (ValueError, RecursionError):
        return tuple(key.split("."))
    parts = []
    while isinstance(nested, dict) and nested:
        part, nested = next(iter(nested.items()))
        parts.append(part)
    return tuple(parts) or (key,)
