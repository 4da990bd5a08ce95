"""Checking a completion against a JSON Schema. Nothing is ever fetched."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from jsonschema import Draft202012Validator
from jsonschema.exceptions import SchemaError, best_match
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from synth_ai import jsontext
from synth_ai.errors import ConfigError
from synth_ai.runtime.cpu_worker import Worker
from synth_ai.textfiles import MIB, read_text

CPU_SECONDS = 5
MAX_SCHEMA_BYTES = MIB

_OPTION = "'schema' of the built-in judge 'json_schema'"
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def load_schema(source: dict[str, Any] | str) -> Any:
    """A checked schema from a table, JSON text or a file. Raises ConfigError or DataError."""
    if isinstance(source, dict):
        source = jsontext.dumps(source)
    elif not source.lstrip().startswith("{"):
        source = read_text(Path(source), max_bytes=MAX_SCHEMA_BYTES)
    try:
        schema = jsontext.loads(source)
        if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
            raise ValueError("it must be an object, and its $schema must be text")
        validator_for(schema, Draft202012Validator).check_schema(schema)
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        _resolve_all(root, Registry().resolver_with_root(root))
    except SchemaError as error:
        raise ConfigError(f"{_OPTION} is invalid at {error.json_path}: {error.message}.") from None
    except Unresolvable as error:
        raise ConfigError(
            f"{_OPTION} refers to {error.ref!r}, which is not in the schema."
            " Nothing is fetched, so copy that part into $defs."
        ) from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{_OPTION} cannot be read: {error}.") from None
    return schema


def _resolve_all(resource: Resource[Any], resolver: Any) -> None:
    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(reference := jsontext.mapping(resource.contents).get(keyword), str):
            resolver.lookup(reference)
    for part in resource.subresources():
        _resolve_all(part, resolver.in_subresource(part))


def _problem(schema: Any, text: str) -> str | None:
    fenced = _FENCED.fullmatch(text.strip())
    try:
        value = json.loads(fenced[1] if fenced else text, parse_constant=_refuse)
    except (ValueError, RecursionError) as error:
        return f"Not JSON: {error}"
    # Without a registry of its own, jsonschema downloads what a $ref names.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    fault = best_match(validator.iter_errors(value))
    return None if fault is None else f"{fault.json_path}: {fault.message}"[:500]


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


def _validator() -> Callable[[Any, str], str | None]:
    return _problem


# A schema's `pattern` can backtrack as badly as any regular expression.
validations = Worker(_validator, cpu_seconds=CPU_SECONDS)
