"""What a worker is told when it starts. It travels in a call, which Ray neither stores nor logs."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from synth_ai.apps.built_in import built_in_app
from synth_ai.apps.discovery import FoundApp, root_of
from synth_ai.config.settings import ArmSettings, JudgeSettings, RoleSettings, Settings
from synth_ai.errors import AppError
from synth_ai.job import Job, private_paths
from synth_ai.redaction import secret_variables
from synth_ai.runtime.tracebacks import describe

Dumps = Callable[[Any], bytes]

APP, JUDGES = "app", "judges"
# A bundled file keeps its whole path, below this folder, so that relative paths still hold.
ROOT = "driver"
# Beside it, the paths of the files that can be run, since Ray unpacks none as such.
PROGRAMS = "programs.json"

# These describe the driver's machine or its shell, and would mislead another.
_MACHINE_VARIABLE = re.compile(
    r"(?:RAY|CUDA|NVIDIA|ROCR|HIP|OMP|LD|DYLD|XDG|SSH|LC|CONDA|KUBERNETES|DBUS|SSL)_.*|PYTHON.*"
    r"|(?i:.*_proxy)|.*_HOME|HOME|PATH|PWD|OLDPWD|TMPDIR|USER|LOGNAME|HOSTNAME|SHELL|LANG"
    r"|DISPLAY|VIRTUAL_ENV"
)


@dataclass(frozen=True)
class Assignment:
    """Paths are the driver's. On a cluster, a worker looks for each in its copy of the bundle."""

    role: str
    settings: Settings
    folder: str
    import_path: list[str]
    variables: dict[str, str]  # For those that the node has not set.
    overrides: dict[str, str]
    app: FoundApp | None  # None for the built-in one, and for one that is in `objects`.
    objects: bytes | None  # The app, or the judges by name, that have no file to be loaded from.
    rubric: dict[str, Any] | None = None
    private: tuple[str, ...] = ()


def assign_app(job: Job, dumps: Dumps) -> Assignment:
    assert job.app is not None
    found = app_file(job)
    is_loadable = found or built_in_app(job.settings.app_id, vars(job.settings))
    objects = None if is_loadable else _pickled("The app", job.app.config, dumps)
    assignment = _assignment(APP, job.settings, found, objects, None)
    return replace(assignment, private=private_paths(job))


def assign_judges(
    job: Job, settings: Settings, rubric: dict[str, Any] | None, dumps: Dumps
) -> Assignment:
    functions = {j.name: job.judges[j.name].function for j in settings.judges if _has_no_file(j)}
    objects = _pickled("A judge", functions, dumps) if functions else None
    return _assignment(JUDGES, settings, None, objects, rubric)


def app_file(job: Job) -> FoundApp | None:
    if job.app is None or job.app.path.suffix != ".py":
        return None
    return FoundApp(job.app.config.app_id, (), job.app.path, root_of(job.app.path))


def _assignment(
    role: str,
    settings: Settings,
    app: FoundApp | None,
    objects: bytes | None,
    rubric: dict[str, Any] | None,
) -> Assignment:
    variables = {k: v for k, v in os.environ.items() if not _MACHINE_VARIABLE.fullmatch(k)}
    arms: list[ArmSettings] = [settings, *settings.arms.values()]
    layers: list[ArmSettings | JudgeSettings | RoleSettings] = [*arms, *settings.judges]
    layers += [role for arm in arms for role in arm.roles.values()]
    keys = {*secret_variables(), *(layer.api_key_env for layer in layers), "INFERENCE_URL"}
    overrides = {k: v for k, v in os.environ.items() if k in keys and not k.startswith("RAY_")}
    if settings.ray and settings.ray.is_local:
        overrides |= {"HOME": str(Path.home())}  # A Ray of our own is started with another.
    return Assignment(
        role,
        settings.model_copy(update={"trace_db": "none"}),
        os.getcwd(),
        [os.path.abspath(entry) for entry in sys.path],
        variables,
        overrides,
        app,
        objects,
        rubric,
    )


def _has_no_file(judge: JudgeSettings) -> bool:
    return not (judge.path or judge.module or judge.builtin)


def _pickled(what: str, value: Any, dumps: Dumps) -> bytes:
    try:
        return dumps(value)
    except Exception as error:
        raise AppError(
            f"{what} has no file, and cannot be sent to another process as it is "
            f"({describe(error)}). Define it at the top level of a .py file."
        ) from None
