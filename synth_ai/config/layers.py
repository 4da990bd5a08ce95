"""From flags and a TOML file to checked settings: a flag beats the file, the file the default."""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from synth_ai.config.dataset_keys import ARM_KEYS, data_paths, place_wording
from synth_ai.config.grid import expand_grid
from synth_ai.config.models import expand_models, yield_to_given_models
from synth_ai.config.settings import ArmSettings, Settings
from synth_ai.defaults import OFFICIAL
from synth_ai.errors import ConfigError
from synth_ai.jsontext import mapping, sequence
from synth_ai.runtime.programs import with_absolute_paths
from synth_ai.tomlfiles import eval_table, find_path, nearest, read_toml, warn_unknown
from synth_ai.validation import Table, violations

log = logging.getLogger(__name__)

POLICY_KEYS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "max_tokens",
    "reasoning_effort",
    "system_hint",
    "tool_choice",
    "inference_url",
)
KNOWN_KEYS = frozenset({*Settings.model_fields, "judge", "grid", "env", "task_app_url"})
# Files shared with the training scripts of 0.2.17 have these beside [eval].
_TABLES_OF_OTHER_TOOLS = ("model", "policy", "judge")

_SOURCES = ("module", "path", "builtin")
_OWN_KEYS = (*_SOURCES, "name", "callable", "judge_timeout", "api_key_env")


def resolve_settings(
    config_file: Path | None, given: Mapping[str, Any], *, keeps_arms: bool = False
) -> Settings:
    """`given` holds what the user passed as flags or keyword arguments, by TOML key."""
    return check(resolve_table(config_file, given, keeps_arms=keeps_arms), config_file, given)


def resolve_table(
    config_file: Path | None, given: Mapping[str, Any], *, keeps_arms: bool = False
) -> Table:
    """The merged settings in the form that `Settings` takes, not yet checked.

    With `keeps_arms`, the given models are crossed with the file's arms, and do not replace them.
    """
    refuse_unknown(given)
    table = _read_file(config_file) if config_file else {}
    yield_to_given_models(table, dict(given), keeps_arms)
    table = lay_over(table, dict(given))
    table["judges"] = read_judges(table.pop("judge", None), table.get("judges"), config_file)
    table.setdefault("env_name", mapping(table.pop("env", None)).get("env_name"))
    _choose_target(table)
    expand_grid(table, dict(given))
    expand_models(table)
    place_wording(table, config_file)
    return table


def refuse_unknown(given: Iterable[str]) -> None:
    for key in given:
        if key not in KNOWN_KEYS:
            raise ConfigError(f"There is no setting `{key}`.{nearest(key, KNOWN_KEYS)}")


def check(table: Table, config_file: Path | None, given: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(table)
    except ValidationError as error:
        violation = violations(error)[0]
    path, message = violation.path, str(violation)
    where = f"{config_file}: " if config_file and not (path and path[0] in given) else ""
    if path[-1:] == ["command"]:
        message += '. No shell is used, so write it as ["./agent", "--flag"]'
    if path[:1] == ["prices"]:
        message += (
            ". Give `input`, `output` and any `cached_input`, "
            'and put a name with a dot in quotes: "gpt-4.1"'
        )
    raise ConfigError(f"{where}{message}.")


def merge(base: Table, over: Table) -> Table:
    """Tables are merged at every depth; any other value is replaced."""
    merged = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both_tables else value
    return merged


def _read_file(path: Path) -> Table:
    document = read_toml(path)
    if list(document) == ["suite"]:
        raise ConfigError(f"{path} is a suite. `synth-ai suite` runs it.")
    written = eval_table(path, document)
    for key in document if written is not document else ():
        if key in KNOWN_KEYS and key not in _TABLES_OF_OTHER_TOOLS:
            log.warning(
                "%s: `%s` is outside [eval], and is ignored. Write eval.%s.", path, key, key
            )
    return read_table(written, path)


def read_table(written: Table, path: Path) -> Table:
    """The known settings of a file's table, with paths that hold from any folder."""
    warn_unknown(written, KNOWN_KEYS, str(path))
    table = {key: value for key, value in written.items() if key in KNOWN_KEYS}
    if files := table.get("env_file"):
        files = files if isinstance(files, list) else [files]
        table["env_file"] = [str(find_path(str(file), path)) for file in files]
    if str(table.get("app_id")).endswith(".py"):
        table["app_id"] = str(find_path(table["app_id"], path))
    if files := mapping(table.get("dataset")).get("path"):
        table["dataset"]["path"] = data_paths(files, path)
    _resolve_readable(table, path)
    for layer in (table, *map(mapping, mapping(table.get("arms")).values())):
        _resolve_command(layer, "command", path)
    commands: Any = mapping(table.get("grid")).get("command")
    for key in commands if isinstance(commands, dict) else range(len(sequence(commands))):
        _resolve_command(commands, key, path)
    for name, arm in mapping(table.get("arms")).items():
        known = (*ArmSettings.model_fields, *ARM_KEYS)
        warn_unknown(mapping(arm), known, f"{path}, arm `{name}`")
        for key in set(mapping(arm)) - set(known):
            del arm[key]
    return table


def _resolve_command(holder: Any, key: str | int, path: Path) -> None:
    argv = sequence(holder.get(key) if isinstance(holder, dict) else holder[key])
    if argv and all(isinstance(argument, str) for argument in argv):
        holder[key] = with_absolute_paths(argv, lambda file: find_path(file, path))


def _resolve_readable(table: Table, config_file: Path | None) -> None:
    if paths := mapping(table.get("sandbox")).get("read"):
        paths = paths if isinstance(paths, list | tuple) else [paths]
        found = [os.path.normpath(find_path(str(path), config_file)) for path in paths]
        table["sandbox"] = {**table["sandbox"], "read": found}


def lay_over(table: Table, given: Table) -> Table:
    """The table with the given settings on top."""
    for layer in (table, given):
        if "metadata" in layer:
            layer["metadata"] = _metadata_table(layer["metadata"])
        if isinstance(layer.get("ray"), str):
            layer["ray"] = {"address": layer["ray"]}
        if isinstance(layer.get("sandbox"), str | bool):
            layer["sandbox"] = {"kind": layer["sandbox"]}
        _resolve_readable(layer, None)
        if isinstance(query := layer.get("metadata_sql"), dict):
            layer["metadata_sql"] = query.get("query") or query.get("sql") or query
    # In a file the inner tables beat these keys, but nothing in a file may beat a flag.
    for inner, keys in (
        ("policy", ("model", *POLICY_KEYS)),
        ("policy_config", ("model", "max_llm_calls", *POLICY_KEYS)),
        ("env_config", ("split",)),
    ):
        for key in given.keys() & keys:
            mapping(table.get(inner)).pop(key, None)
    if "address" in mapping(given.get("ray")) and given["ray"]["address"] != "off":
        table.pop("processes", None)
    elif given.get("processes") and mapping(table.get("ray")).get("address"):
        table["ray"] = {**table["ray"], "address": "off"}
    if "url" in given or "command" in given:
        table = {key: value for key, value in table.items() if key not in ("url", "command")}
    return merge(table, given)


def _metadata_table(written: Any) -> dict[str, str]:
    if isinstance(written, Mapping):
        return {str(key): str(value) for key, value in written.items()}
    table = {}
    for item in written if isinstance(written, list | tuple) else [written]:
        key, equals, value = str(item).partition("=")
        if not equals or not key.strip():
            raise ConfigError(f"`metadata`: `{item}` is not KEY=VALUE, as in difficulty=easy.")
        table[key.strip()] = value.strip()
    return table


def _choose_target(table: Table) -> None:
    remote = table.pop("task_app_url", None)
    if not remote or table.get("url"):
        return
    if table.get("app_id"):
        log.info("Running the app locally. To use `task_app_url`, pass --url or rename it `url`.")
    else:
        table["url"] = remote


def read_judges(judge: Any, judges: Any, config_file: Path | None) -> list[dict[str, Any]]:
    """The fields of a JudgeSettings for each judge under the keys `judge` and `judges`."""
    where = f"{config_file}: " if config_file else ""
    found: dict[str, dict[str, Any]] = {}
    for position, table in enumerate([*_tables(judge), *_tables(judges)], start=1):
        if not isinstance(table, dict):
            raise ConfigError(f"{where}judge {position} must be a table, as in [[eval.judges]].")
        options = dict(table)
        if "function" in options:
            options.setdefault("callable", options.pop("function"))
        fields = {key: options.pop(key) for key in _OWN_KEYS if key in options}
        name = fields["name"] = str(fields.get("name") or f"judge{position}")
        if sum(source in fields for source in _SOURCES) != 1:
            raise ConfigError(
                f"{where}judge `{name}` needs exactly one of `module`, `path` and `builtin`."
            )
        if name in found or name == OFFICIAL:
            raise ConfigError(f"{where}the name `{name}` is taken. Give that judge another.")
        if "path" in fields:
            fields["path"] = str(find_path(str(fields["path"]), config_file))
        found[name] = {**fields, "options": options}
    return list(found.values())


def _tables(written: Any) -> list[Any]:
    if not written:
        return []
    if isinstance(written, list):
        return written
    if isinstance(written, dict) and all(isinstance(item, dict) for item in written.values()):
        return [{"name": name, **table} for name, table in written.items()]
    return [written]
