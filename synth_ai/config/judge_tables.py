"""The three TOML forms of a judge, read into one."""

from pathlib import Path
from typing import Any

from synth_ai.config.files import find_path
from synth_ai.defaults import OFFICIAL
from synth_ai.errors import ConfigError

_SOURCES = ("module", "path", "builtin")
_OWN_KEYS = (*_SOURCES, "name", "callable", "judge_timeout", "api_key_env")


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
