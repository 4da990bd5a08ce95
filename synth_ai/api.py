"""Running an eval from Python."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synth_ai.apps.loader import LoadedApp
from synth_ai.config.layers import check, resolve_table
from synth_ai.engine.control import Observer
from synth_ai.engine.resume import resume_run
from synth_ai.engine.run import Work
from synth_ai.engine.stored_job import restore_job
from synth_ai.errors import AppError, ConfigError
from synth_ai.evaluation import Evaluation
from synth_ai.job import Functions, Job, load_job
from synth_ai.report.summary import summarise
from synth_ai.runtime.host import Host, arun_hosted, run_hosted
from synth_ai.store.database import open_database
from synth_ai.store.runs import find_run
from synth_ai.suites.last import start_eval
from synth_ai.task.server import TaskAppConfig
from synth_ai.validation import Table

App = str | os.PathLike[str] | Callable[..., Any] | TaskAppConfig | None
Config = str | os.PathLike[str] | None


def evaluate(
    app: App = None,
    *,
    config: Config = None,
    judges: Functions | list[Table] | None = None,
    resume: str | None = None,
    **settings: Any,
) -> Evaluation:
    """Run an eval, store it, and return its summary. It works in a notebook too.

    `app` is a `@task_app` function, a TaskAppConfig, an id or a file. `settings` are the TOML
    keys, and beat those in `config`. `judges` maps names to functions. `resume` names a stored
    run to go on with. Raises SynthError for whatever makes `synth-ai eval` exit with 1.
    """
    return run_hosted(_prepare(app, config, judges, resume, settings))


async def aevaluate(
    app: App = None,
    *,
    config: Config = None,
    judges: Functions | list[Table] | None = None,
    resume: str | None = None,
    **settings: Any,
) -> Evaluation:
    """`evaluate` for async code. The app runs on the caller's event loop."""
    return await arun_hosted(_prepare(app, config, judges, resume, settings))


def _prepare(
    app: App,
    config: Config,
    judges: Functions | list[Table] | None,
    resume: str | None,
    settings: Table,
) -> Callable[[Host], Awaitable[Evaluation]]:
    given = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in settings.items()
        if value is not None
    }
    loaded, functions = None, {}
    if isinstance(app, str | os.PathLike):
        given["app_id"] = os.fspath(app)
    elif app is not None:
        loaded = _as_loaded(app)
        given["app_id"] = loaded.config.app_id
    if isinstance(judges, list):
        given["judges"] = judges
    elif judges:
        functions = dict(judges)
    file = Path(config).expanduser() if config else None
    table = resolve_table(file, given)
    kept = [judge for judge in table["judges"] if judge["name"] not in functions]
    table["judges"] = kept + [_judge_table(name, judge) for name, judge in functions.items()]
    checked = check(table, file, given)
    if resume is None:
        job = load_job(checked, file, app=loaded, judges=functions)
        return _Call(job, start_eval, checked.trace_db)

    async def find(_: Host) -> Any:
        async with open_database(checked.trace_db, create=False) as database:
            return await find_run(database, resume)

    run = run_hosted(find)
    if run.kind != "eval":
        raise ConfigError(f"Run {run.id} is a {run.kind} run. Use `synth-ai resume {run.id}`.")
    if functions or "judges" in given:
        given["judges"] = table["judges"]
    given.pop("app_id", None)
    job = restore_job(run, given, app=loaded, judges=functions)
    return _Call(job, resume_run(run.id), checked.trace_db)


@dataclass(frozen=True)
class _Call:
    job: Job
    work: Work
    location: str

    async def __call__(self, host: Host) -> Evaluation:
        async with open_database(self.location) as database:
            run, error = await self.work(self.job, database, host, Observer())
            if error:
                raise error
            if run.status == "interrupted":
                raise asyncio.CancelledError  # The caller sees its KeyboardInterrupt.
            return Evaluation.of(await summarise(database, run), database, self.location)


def _as_loaded(app: Callable[..., Any] | TaskAppConfig) -> LoadedApp:
    config = getattr(app, "task_app_config", app)
    if not isinstance(config, TaskAppConfig):
        raise AppError(f"{app!r} is not a task app. Decorate it with @task_app.")
    file = _file_of(config.rollout if app is config else app)
    return LoadedApp(config, file or Path(), [], [file] if file else [])


def _judge_table(name: str, function: Callable[..., Any]) -> Table:
    if not callable(function) or name == "official":
        raise ConfigError(f"Judge `{name}` must be a function, with a name other than `official`.")
    file = _file_of(function)
    found_at = {"path": str(file), "callable": function.__name__} if file else {}
    return {"name": name, **found_at}


def _file_of(function: Any) -> Path | None:
    """The file from which `synth-ai resume` can load this function again, if there is one."""
    module = inspect.getmodule(function)
    file = Path(getattr(module, "__file__", None) or "")
    if getattr(module, getattr(function, "__name__", ""), None) is not function:
        return None
    if file.suffix != ".py" or not file.is_file():
        return None
    # Importing a script that has no guard would start its eval all over again.
    is_unguarded = function.__module__ == "__main__" and b"__main__" not in file.read_bytes()
    return None if is_unguarded else file.absolute()
