"""Finding a task by its name, and having Inspect build and check it without running a sample."""

import asyncio
import contextlib
import copy
import io
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from inspect_ai import Task, TaskSource, eval_async, task_with
from inspect_ai.dataset import Dataset, Sample
from inspect_ai.log import EvalSpec
from inspect_ai.util import display_type, registry_create, registry_info

from synth_ai.adapters.inspect import models
from synth_ai.apps.dependencies import with_imports
from synth_ai.apps.modules import explained, import_file
from synth_ai.errors import AppError, SynthError
from synth_ai.inference.calls import POLICY
from synth_ai.runtime import janitor
from synth_ai.runtime.host import has_running_loop
from synth_ai.tomlfiles import find_path, nearest

_FORMS = "inspect:FILE.py@TASK, or inspect:PACKAGE/TASK as in inspect:inspect_evals/gsm8k"


@dataclass(frozen=True)
class Recipe:
    """A task's function."""

    address: str  # With a file's path as it is from the working directory.
    name: str
    build: Callable[..., Any]
    file: Path | None = None

    @property
    def sources(self) -> list[Path]:
        return [self.file, *sorted(with_imports([self.file]) - {self.file})] if self.file else []


@dataclass(frozen=True)
class Built:
    task: Task
    spec: EvalSpec
    datasets: list[Dataset]  # One for each load.


def find_task(address: str, config_file: Path | None) -> Recipe:
    written, _, name = address.rpartition("@") if ".py@" in address else (address, "", "")
    if written.endswith(".py"):
        return _in_file(find_path(written, config_file), name)
    if "/" not in address:
        raise AppError(f"`inspect:{address}` names no task. Write {_FORMS}.")
    return Recipe(address, address, partial(_from_package, address))


def _in_file(file: Path, name: str) -> Recipe:
    shown = os.path.relpath(file)
    if not file.is_file():
        raise AppError(f"There is no file {shown}. Write {_FORMS}.")
    with contextlib.chdir(file.parent):
        module = import_file(file)
    found = {}
    for value in list(vars(module).values()):
        with contextlib.suppress(ValueError):
            if callable(value) and (info := registry_info(value)).type == "task":
                found[info.name.rpartition("/")[2]] = value
    if not name and len(found) == 1:
        [name] = found
    if name not in found:
        problem = f"has no task `{name}`" if name else "needs a task's name after an @"
        offer = f"It has: {', '.join(found)}." if found else "No function in it has @task."
        raise AppError(f"{shown} {problem}. {offer}")
    return Recipe(f"{shown}@{name}", registry_info(found[name]).name, found[name], file)


def _from_package(address: str, /, **arguments: Any) -> Any:
    try:
        return registry_create("task", address, **arguments)
    except LookupError as error:
        if getattr(error, "name", None) != address:
            raise
    package, _, name = address.partition("/")
    for entry in metadata.entry_points(group="inspect_ai", name=package):
        raise AppError(f"{package} has no task `{name}`.{nearest(name, dir(entry.load()))}")
    raise AppError(f"No installed package gives Inspect the tasks `{package}/...`. Install it.")


def build(recipe: Recipe, arguments: Mapping[str, Any], cast: models.Cast, loads: int) -> Built:
    """Inside an eval, since a task may ask for a model or a role as it is built."""
    tasks: list[Task] = []
    with contextlib.redirect_stdout(io.StringIO()):  # With its first model, it lists its hooks.
        roles = models.models_for(cast)
    policy = roles.pop(POLICY)

    class Rehearsal(TaskSource):
        def initial_tasks(self) -> list[Task]:
            tasks.extend(_call(recipe, arguments) for _ in range(loads))
            first = tasks[0].dataset[0].model_copy(deep=True)
            _check(tasks[0], recipe.name, cast)
            return [task_with(copy.copy(tasks[0]), dataset=[first], model=policy)]

    with quiet_inspect() as options:
        rehearsal = eval_async(Rehearsal(), policy, model_roles=roles, run_samples=False, **options)
        try:
            [log] = _run(rehearsal)
        except SynthError:
            raise
        except Exception as error:
            raise AppError(f"Inspect cannot run {recipe.name}: {said_by(error)}") from None
    if log.error:
        raise AppError(f"Inspect cannot run {recipe.name}: {log.error.message}")
    models.open_clients(cast)
    return Built(tasks[0], log.eval, [task.dataset for task in tasks])


def _call(recipe: Recipe, arguments: Mapping[str, Any]) -> Task:
    """In its file's folder, as Inspect does it, so that relative paths to data hold."""
    given = f" with {', '.join(arguments)} from env_config" if arguments else ""
    try:
        with (
            contextlib.chdir(recipe.file.parent if recipe.file else "."),
            explained(f"Cannot build the task {recipe.name}{given}"),
        ):
            task = recipe.build(**copy.deepcopy(arguments))
    except AppError as error:
        raise error.__cause__ if isinstance(error.__cause__, AppError) else error from None
    if not isinstance(task, Task):
        raise AppError(f"{recipe.name} gave {type(task).__name__}, not a Task.")
    if task.sample_source is not None:
        raise AppError(f"{recipe.name} makes its samples as it runs, so they cannot be planned.")
    return task


def _check(task: Task, name: str, cast: models.Cast) -> None:
    samples: list[Task | Sample] = [task, *task.dataset]
    needs_docker = any(each.sandbox and each.sandbox.type == "docker" for each in samples)
    if needs_docker and not shutil.which("docker"):
        raise AppError(
            f"The sandbox of {name} needs Docker, and there is no `docker` on PATH. Install it, or "
            "pass the task another sandbox if it has an argument for that."
        )
    for role in (task.model_roles or {}).keys() - cast.keys():
        raise AppError(
            f"{name} names its own model for the role `{role}`, whose calls would pass the gateway "
            f"by. Give the role a `model` in [eval.roles.{role}]."
        )


def _run(coroutine: Any) -> Any:
    if has_running_loop():  # Under `aevaluate`, or in a notebook.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, coroutine).result()
    return asyncio.run(coroutine)


def said_by(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(getattr(error, "message", None) or error).strip() or type(error).__name__


@contextlib.contextmanager
def quiet_inspect() -> Iterator[dict[str, Any]]:
    """Options for `eval_async`, with which it shows nothing, keeps nothing and opens no socket."""
    with contextlib.ExitStack() as undo:
        scratch = tempfile.TemporaryDirectory(prefix="synth-ai-", ignore_cleanup_errors=True)
        janitor.watch(scratch.name)
        undo.callback(janitor.forget, scratch.name)
        undo.enter_context(scratch)
        if "INSPECT_DISPLAY" not in os.environ:
            undo.callback(os.environ.pop, "INSPECT_DISPLAY", None)
            os.environ["INSPECT_DISPLAY"] = "none"
        root = logging.getLogger()  # Inspect takes it over, which would silence our warnings.
        undo.callback(setattr, root, "handlers", list(root.handlers))
        undo.callback(root.setLevel, root.level)
        display_type()  # It settles on one when first asked. `eval_async` would choose `plain`.
        yield {
            "log_level": "error",  # Or each sample's error would be told twice.
            "log_dir": scratch.name,
            "log_samples": False,
            "log_realtime": False,
            "log_model_api": False,
            "score_display": False,
            "ctl_server": False,
            "checkpoint": False,
        }
