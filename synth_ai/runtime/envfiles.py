"""Which env files are loaded. They only fill unset or blank variables, so the first one wins."""

import io
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from dotenv.main import resolve_variables
from dotenv.parser import parse_stream

from synth_ai.errors import ConfigError, DataError
from synth_ai.textfiles import MIB, read_text

logger = logging.getLogger(__name__)


def load_env_files(paths: Sequence[Path]) -> None:
    """Load files that the user named. `${NAME}` is not expanded, since keys may hold it."""
    for path in paths:
        if not os.path.exists(path):
            raise ConfigError(f"The env file {path} does not exist. Check --env-file or env_file.")
        load_env_file(path, interpolate=False)


def load_nearest_dotenv() -> Path | None:
    """Load the nearest `.env` at or above the working directory."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if _is_readable(path := folder / ".env"):
            load_env_file(path)
            return path
    return None


def env_files_of(app_file: Path, declared: Iterable[str | Path]) -> list[Path]:
    """The declared files that exist, else the first env file near the app."""
    existing = []
    for name in declared:
        places = (folder / os.path.expanduser(name) for folder in (Path.cwd(), app_file.parent))
        existing += list(filter(_is_readable, places))[:1]
    if existing:
        return existing
    for folder in (*app_file.parents, Path.cwd()):
        for path in filter(_is_readable, (folder / ".env", *sorted(folder.glob("*.env")))):
            return [path]
    return []


def _is_readable(path: Path) -> bool:
    # macOS leaves binary "._name" files beside the real ones on foreign disks.
    return os.path.isfile(path) and os.access(path, os.R_OK) and not path.name.startswith("._")


def load_env_file(path: Path, *, interpolate: bool = True) -> None:
    """Fill the variables that are unset or blank. Messages never quote the file."""
    text = read_text(path, max_bytes=MIB)
    if "\0" in text:
        raise DataError(f"{path} holds NUL characters. Save it as UTF-8.")
    pairs = []
    for binding in parse_stream(io.StringIO(text, newline=None)):
        if binding.error or "=" in (binding.key or ""):
            source = binding.original.string
            line = binding.original.line + source[: -len(source.lstrip())].count("\n")
            logger.warning("%s, line %d is not KEY=VALUE and was skipped.", path, line)
        elif binding.key:
            pairs.append((binding.key, binding.value))
    values = resolve_variables(pairs, override=False) if interpolate else dict(pairs)
    for name, value in values.items():
        if value is not None and not os.environb.get(name.encode(), b"").strip():
            if not interpolate and "${" in value:
                logger.warning("%s: ${...} in %s is kept as written, not expanded.", path, name)
            os.environb[name.encode()] = value.encode(errors="surrogateescape")  # In any locale.
