"""Reading TOML files, and the paths and keys in them."""

import difflib
import logging
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import tomli

from synth_ai.defaults import TRACE_DB
from synth_ai.errors import ConfigError
from synth_ai.textfiles import MIB, read_text

log = logging.getLogger(__name__)

DEFAULT_CONFIG = Path("eval.toml")
MAX_TOML_BYTES = 8 * MIB


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, max_bytes=MAX_TOML_BYTES)
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        line = "".join(text.split("\n")[error.lineno - 1 : error.lineno])
        raise ConfigError(f"{path} is not valid TOML: {error}.{_hint(line)}") from None
    except (RecursionError, ValueError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None


def eval_table(path: Path, document: dict[str, Any] | None = None) -> dict[str, Any]:
    """The file's `[eval]` table, or its top level if it has none."""
    document = read_toml(path) if document is None else document
    table = document.get("eval", document)
    if not isinstance(table, dict):
        raise ConfigError(f"{path}: `eval` must be one table, written [eval].")
    return table


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known name, or nothing."""
    close = difflib.get_close_matches(name.lower().replace("-", "_"), list(known), n=1)
    return f" Did you mean `{close[0]}`?" if close else ""


def warn_unknown(keys: Iterable[str], known: Collection[str], where: str) -> None:
    for key in keys:
        if key not in known:
            log.warning("%s: unknown key `%s` is ignored.%s", where, key, nearest(key, known))


def find_path(written: str, config_file: Path | None) -> Path:
    """A path from a config: tried from the working directory, then from the file's folder."""
    path = Path(written).expanduser()
    if config_file and not path.exists() and (config_file.parent / path).exists():
        path = config_file.parent / path
    return path.absolute()


def trace_db_location(flag: str | None) -> str:
    """The database for a command that has no config: the one that a bare `eval` would use."""
    if flag is not None:
        return flag
    if DEFAULT_CONFIG.is_file():
        return str(eval_table(DEFAULT_CONFIG).get("trace_db", TRACE_DB))
    return TRACE_DB


def _hint(line: str) -> str:
    if any(quote in line for quote in "“”‘’"):
        return ' That line has curly quotes; use straight ones (").'
    if line.startswith("```"):
        return " Remove the lines with ```, which came from Markdown."
    if "\\" in line:
        return " Put text with backslashes in single quotes, or use forward slashes in a path."
    if "\u00a0" in line:
        return " That line has a non-breaking space; use an ordinary one."
    if line.rstrip().endswith(("True", "False")):
        return " Write true and false in lower case."
    return ""
