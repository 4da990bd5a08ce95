"""A stored run whose folder has been moved or renamed."""

import os
import re
from typing import Any

from synth_ai.store.runs import Run

# Whatever else a setting holds goes into requests, and so must stay as it was.
_PATH_SETTINGS = ("app_id", "env_file", "command", "dataset")


def follow_move(run: Run) -> None:
    """If the run's folder is gone, take the working directory for it. Fingerprints still apply."""
    folder = run.origin["folder"]
    if os.path.isdir(folder):
        return
    here, old = os.getcwd(), re.compile(rf"^(-[^=]*=)?{re.escape(folder)}(?=/|$)")

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {moved(key): moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(moved, value))
        return old.sub(lambda at: (at[1] or "") + here, value) if isinstance(value, str) else value

    run.origin, run.extra, run.app_info = map(moved, (run.origin, run.extra, run.app_info))
    for table in (run.settings, *run.settings["arms"].values()):
        table |= {key: moved(table[key]) for key in _PATH_SETTINGS if key in table}
    for judge in run.settings["judges"]:
        judge["path"] = moved(judge["path"])
