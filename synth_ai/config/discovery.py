"""Finding the config file when none is named."""

import logging
from collections.abc import Iterator
from pathlib import Path

from synth_ai.apps.built_in import BUILT_IN_APPS
from synth_ai.apps.discovery import locate_app, search_roots, walk
from synth_ai.errors import SynthError
from synth_ai.tomlfiles import DEFAULT_CONFIG, eval_table

log = logging.getLogger(__name__)


def discover_config(app: str | None) -> Path | None:
    """The first config that does not name an app other than `app`."""
    for path in _candidates():
        try:
            table = eval_table(path)
        except SynthError as error:
            if path == DEFAULT_CONFIG:
                raise
            log.warning("Skipped a config: %s", error)
            continue
        named = table.get("app_id", next((it.id for it in BUILT_IN_APPS if it.id in table), None))
        if app is not None and named is None and "command" in table:
            continue  # Its program would run in place of the app.
        if app is None or named is None or _same_app(app, str(named)):
            log.info("Using %s", path)
            return path
    return None


def _candidates() -> Iterator[Path]:
    if DEFAULT_CONFIG.is_file():
        yield DEFAULT_CONFIG
    ranked = []
    for root in search_roots():
        for path in walk(root, ".toml"):
            name, folders = path.name.lower(), path.relative_to(root).parts[:-1]
            if "eval" in name:
                rank = ("configs" not in folders, "examples" not in folders, name[:4] != "eval")
                ranked.append((rank, path))
    here = Path.cwd()
    for _, path in sorted(ranked):
        yield path.relative_to(here) if path.is_relative_to(here) else path


def _same_app(one: str, other: str) -> bool:
    if one == other:
        return True
    try:
        first, second = locate_app(one), locate_app(other)
    except SynthError:
        return False
    same_id = first.app_id == second.app_id or None in (first.app_id, second.app_id)
    return same_id and first.path == second.path
