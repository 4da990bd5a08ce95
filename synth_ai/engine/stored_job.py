"""Loading a stored run's job again, with its keys read anew from where they came."""

import contextlib
import copy
import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from synth_ai.apps.built_in import built_in_app
from synth_ai.apps.discovery import locate_app
from synth_ai.apps.loader import LoadedApp, load_app
from synth_ai.config.arms import resolve_arms
from synth_ai.config.layers import check, lay_over, read_judges, refuse_unknown, resolve_table
from synth_ai.config.models import expand_models
from synth_ai.config.secrets import with_secrets
from synth_ai.config.settings import Settings
from synth_ai.defaults import FIRST_SCORER_VERSION
from synth_ai.errors import AppError, ConfigError, SynthError
from synth_ai.job import Functions, Job, load_job, load_judges
from synth_ai.jsontext import dumps
from synth_ai.redaction import MASK
from synth_ai.runtime.envfiles import load_env_files, load_nearest_dotenv
from synth_ai.runtime.watch import exits_replaced
from synth_ai.store.record import REPORTING, AppInfo, Origin, Run

log = logging.getLogger(__name__)

_FOR_JUDGING = ("judges", "env_file", "prices")
_FOR_ROLLOUTS = frozenset(
    {
        *("app_id", "dataset", "url", "command", "seeds", "split", "metadata", "metadata_sql"),
        *("limit", "sample", "repeats", "env_config", "name", "timeout", "stop_when_decided"),
        *("temperature", "top_p", "top_k", "min_p", "max_tokens", "system_hint", "max_turns"),
    }
)

# Whatever else a setting holds goes into requests, and so must stay as it was.
_PATH_SETTINGS = ("app_id", "env_file", "command", "dataset", "sandbox")


@contextlib.contextmanager
def in_folder_of(run: Run) -> Iterator[None]:
    """The app and the judges may open files by relative paths."""
    follow_move(run)
    with contextlib.chdir(run.origin.folder):
        yield


@exits_replaced()
def restore_job(
    run: Run,
    given: Mapping[str, Any],
    *,
    app: LoadedApp | None = None,
    judges: Functions | None = None,
) -> Job:
    """`given` is laid over the stored settings."""
    settings = restore_settings(run, given)
    needs_app = app is None and any(arm.is_in_process for arm in resolve_arms(settings))
    if needs_app and not built_in_app(settings.app_id, vars(settings)):
        if not run.origin.app:
            raise AppError(
                f"The app of run {run.id} was a function given to evaluate(), and has no file to "
                f"be loaded from. Call evaluate() with it again, and with resume={run.id!r}."
            )
        app = load_app(locate_app(run.origin.app), env_files=_env_files(run))
    elif needs_app and settings.dataset:
        table = {"scorer_version": FIRST_SCORER_VERSION} | settings.dataset
        settings = settings.model_copy(update={"dataset": table})
    config_file = run.origin.config_file
    return load_job(settings, Path(config_file) if config_file else None, app=app, judges=judges)


def restore_judges(run: Run, config_file: Path | None, given: Mapping[str, Any]) -> Job:
    """A job with no app: the run's own judges, or those of `config_file` with what they need."""
    if idle := sorted(given.keys() & _FOR_ROLLOUTS):
        log.warning("`rescore` runs no rollout, so this has no effect: %s.", ", ".join(idle))
    if config_file:
        table = resolve_table(config_file, {})
        if not table["judges"]:
            raise ConfigError(f"{config_file} has no judges.")
        written = check(table, config_file, {}).model_dump(exclude_unset=True)
        others = [key for key in (*REPORTING, "baseline") if key in written and key not in given]
        if unused := [key for key in others if dumps(written[key]) != dumps(run.settings.get(key))]:
            log.warning(
                "%s: `rescore` takes only the judges from a file, and the run keeps its own %s. "
                "--set KEY=VALUE changes one.",
                *(config_file, ", ".join(unused)),
            )
        given = {key: written[key] for key in _FOR_JUDGING if key in written} | dict(given)
    settings = restore_settings(run, given)
    with contextlib.nullcontext() if config_file else in_folder_of(run):
        return Job(settings, config_file, judges=load_judges(settings))


def as_stored(given: dict[str, Any]) -> dict[str, Any]:
    """Flags in the form of stored settings, with paths that hold in the run's own folder too."""
    given = dict(given)
    if files := given.get("env_file"):
        files = files if isinstance(files, list) else [files]
        given["env_file"] = [os.path.abspath(os.path.expanduser(str(file))) for file in files]
    if given.keys() & {"judge", "judges"}:
        given["judges"] = read_judges(given.pop("judge", None), given.get("judges"), None)
    return given


def restore_settings(run: Run, given: Mapping[str, Any]) -> Settings:
    refuse_unknown(given)
    follow_move(run)
    load_env_files([Path(file) for file in given.get("env_file", ())])
    load_nearest_dotenv()
    load_env_files(_env_files(run))
    table = copy.deepcopy(run.settings) | {"env_file": list(map(str, _env_files(run)))}
    given = dict(given)
    expand_models(given)
    table = lay_over(table, given)
    originals = []
    if MASK in repr(table) and run.origin.config_file:
        with contextlib.suppress(SynthError):
            originals.append(resolve_table(Path(run.origin.config_file), {}))
    settings = check(with_secrets(table, run.origin.secrets, originals), None, given)
    if [arm.name for arm in resolve_arms(settings)] != [arm.name for arm in run.arms]:
        raise ConfigError(
            "A run's arms cannot change. Start a new run, with --baseline if you like."
        )
    return settings


def _env_files(run: Run) -> list[Path]:
    """One that is gone is no error here, since its keys may be in the environment by now."""
    return [Path(file) for file in run.origin.env_files if os.path.isfile(file)]


def follow_move(run: Run) -> None:
    """If the run's folder is gone, take the working directory for it. Fingerprints still apply."""
    folder = run.origin.folder
    if os.path.isdir(folder):
        return
    here, old = os.getcwd(), re.compile(rf"^(-[^=]*=)?{re.escape(folder)}(?=/|$)")

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {moved(key): moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(moved, value))
        return old.sub(lambda at: (at[1] or "") + here, value) if isinstance(value, str) else value

    run.origin, run.app_info = (
        Origin(**moved(vars(run.origin))),
        AppInfo(**moved(vars(run.app_info))),
    )
    run.extra = moved(run.extra)
    for table in (run.settings, *run.settings["arms"].values()):
        table |= {key: moved(table[key]) for key in _PATH_SETTINGS if key in table}
    for judge in run.settings["judges"]:
        judge["path"] = moved(judge["path"])
