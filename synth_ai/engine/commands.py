"""Commands for the user to type next."""

import json
import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from synth_ai.config.layers import resolve_settings
from synth_ai.config.settings import Settings
from synth_ai.errors import SynthError
from synth_ai.redaction import MASK
from synth_ai.store.database import Database
from synth_ai.store.location import parse_location
from synth_ai.store.record import Run
from synth_ai.tomlfiles import trace_db_location

_NOT_REPEATED = ("app_id", "name", "replay", "replay_only", "trace_db")


def command_on(database: Database, *words: str) -> str:
    """It names the database, unless that is the default one."""
    with suppress(SynthError):
        if parse_location(trace_db_location(None)) == database.place:
            return shlex.join(["synth-ai", *words])
    return shlex.join(["synth-ai", *words, "--trace-db", database.name])


def replay_command(database: Database, run: Run) -> str:
    """The `eval` that starts the run anew, with its calls answered from the store."""
    config_file, written = run.origin.config_file, {}
    words = [run.origin.app or run.settings["app_id"]] if run.settings["app_id"] else []
    if config_file and os.path.isfile(config_file):
        words += ["--config", config_file]
        with suppress(SynthError):
            written = _set_in(resolve_settings(Path(config_file), {}))
    for key, value in _set_in(Settings.model_validate(run.settings)).items():
        text = value if key == "seeds" else json.dumps(value, ensure_ascii=False)
        # A masked value is one that the file or the environment must give again.
        if key not in _NOT_REPEATED and value != written.get(key) and MASK not in text:
            words += ["--set", f"{key}={text}"]
    command = command_on(database, "eval", *words, "--replay", run.id)
    if run.origin.folder == os.getcwd():
        return command
    return f"cd {shlex.quote(run.origin.folder)} && {command}"


def _set_in(settings: Settings) -> dict[str, Any]:
    """What differs from the defaults, as a file would have it."""
    table = settings.model_dump(mode="json", exclude_defaults=True)
    for judge in table.get("judges", ()):
        judge |= judge.pop("options", {})
    return table
