"""Inspect AI, through its public API. Importing this package checks that a fit one is installed."""

import re
from importlib import metadata

from synth_ai.errors import ConfigError

# The first is the oldest that was tried. Before 1.0, a new minor version may change anything.
_OLDEST, _TOO_NEW = (0, 3, 298), (0, 4)
_INSTALL = 'In your clone, run: pip install ".[inspect]"'


def _check_installation() -> None:
    try:
        version, _ = metadata.version("inspect-ai"), metadata.version("openai")
    except metadata.PackageNotFoundError:
        raise ConfigError(
            f"Inspect's tasks and logs need the `inspect` extra. {_INSTALL}"
        ) from None
    if not _OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:3])) < _TOO_NEW:
        oldest, too_new = (".".join(map(str, each)) for each in (_OLDEST, _TOO_NEW))
        raise ConfigError(
            f"inspect-ai {version} is installed, and only {oldest} up to {too_new} is supported. "
            + _INSTALL
        )


_check_installation()
