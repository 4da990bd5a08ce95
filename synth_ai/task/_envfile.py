"""Reading a dotenv file into the environment."""

import io
import logging
import os
from pathlib import Path

from dotenv.main import resolve_variables
from dotenv.parser import parse_stream

from synth_ai.errors import DataError
from synth_ai.textfiles import MIB, read_text

logger = logging.getLogger(__name__)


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
