"""Settings together with the user's code that they name, loaded and ready to run."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from synth_ai import jsontext
from synth_ai.config.arms import resolve_arms
from synth_ai.config.discovery import is_for_dataset
from synth_ai.config.settings import Settings
from synth_ai.judges.loading import Judge, load_judge
from synth_ai.targets.discovery import Choose, locate_app
from synth_ai.targets.envfiles import load_env_files, load_nearest_dotenv
from synth_ai.targets.imports import with_imports
from synth_ai.targets.loading import LoadedApp, load_app
from synth_ai.targets.outcomes import Target

log = logging.getLogger(__name__)

Functions = Mapping[str, Callable[..., Any]]


@dataclass
class Job:
    settings: Settings
    config_file: Path | None = None
    app: LoadedApp | None = None
    judges: dict[str, Judge] = field(default_factory=dict)  # Built-in ones are made later.
    # Targets by arm, for a kind of run that brings its own.
    targets: dict[str, Target] = field(default_factory=dict)
    choose: Choose | None = None  # Asks the user, where there is one to ask.
    # A hash of each of the app's files, by its path from the app's folder.
    modules: dict[str, str] = field(default_factory=dict)

    @property
    def origin(self) -> dict[str, Any]:
        """What `resume` needs to load the same again."""
        env_files = self.app.env_files if self.app else self.settings.env_file
        app = self.app
        return {
            "folder": str(Path.cwd()),
            "config_file": str(self.config_file.absolute()) if self.config_file else None,
            "app": f"{app.path}:{app.config.app_id}" if app and app.path.suffix == ".py" else None,
            "env_files": [str(Path(file).absolute()) for file in env_files],
        }

    @property
    def code_fingerprint(self) -> str | None:
        if self.app is None:
            return None
        files = [file for file in self.app.sources if file.is_file()]
        # By line, so that a checkout with other line ends is the same app.
        return jsontext.fingerprint([file.read_bytes().splitlines() for file in files])


def load_job(
    settings: Settings,
    config_file: Path | None,
    *,
    app: LoadedApp | None = None,
    judges: Functions | None = None,
    choose: Choose | None = None,
) -> Job:
    """Import the app and the judges. Call this on the main thread, outside any event loop."""
    env_files = [Path(file).expanduser() for file in settings.env_file]
    load_nearest_dotenv()
    load_env_files(env_files)
    if app is None and any(arm.is_in_process for arm in resolve_arms(settings)):
        if is_for_dataset(settings.app_id, settings.dataset):
            from synth_ai.config.dataset import load_dataset_app

            app, table = load_dataset_app(settings.dataset or {}, config_file)
            settings = settings.model_copy(update={"dataset": table})
            own_seeds = {str(arm.sampling_seed) for arm in resolve_arms(settings)}
            if table["seed"] is not None and own_seeds - {"None", str(table["seed"])}:
                log.warning("The dataset's `seed` is sent, and the policy config's is not.")
        else:
            app = load_app(locate_app(settings.app_id, choose=choose), env_files=env_files)
    modules = _modules_of(app) if app else {}
    judged = load_judges(settings, judges)
    return Job(settings, config_file, app, judged, choose=choose, modules=modules)


def _modules_of(app: LoadedApp) -> dict[str, str]:
    """Also those that it imports inside a function, or that something else imported first."""
    hashes = {}
    for file in sorted(with_imports(file for file in app.sources if file.is_file())):
        name = "." if file == app.path else os.path.relpath(file, app.path.parent)
        hashes[name] = jsontext.fingerprint(file.read_bytes().splitlines())
    return hashes


def load_judges(settings: Settings, functions: Functions | None = None) -> dict[str, Judge]:
    return {
        judge.name: load_judge(judge, (functions or {}).get(judge.name))
        for judge in settings.judges
        if not judge.builtin
    }
