"""Loading a found app: its file, its env files and its config. Only its own factory is called."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from synth_ai.apps import modules
from synth_ai.apps.declarations import scan
from synth_ai.apps.dependencies import with_imports
from synth_ai.apps.discovery import FoundApp
from synth_ai.apps.modules import import_file
from synth_ai.errors import AppError
from synth_ai.runtime.envfiles import env_files_of, load_env_files
from synth_ai.task._config import TaskAppConfig
from synth_ai.task.apps import registry

__all__ = ["LoadedApp", "import_file", "load_app"]


@dataclass(frozen=True)
class LoadedApp:
    config: TaskAppConfig
    path: Path
    env_files: list[Path]
    sources: list[Path]  # The app's file, then the user's modules that loading it imported.


@dataclass(frozen=True)
class _Offer:
    """One way in which a module provides an app."""

    names: Sequence[str]  # The id and its aliases. Empty if only building the app tells.
    build: Callable[[], Any]
    env_files: Sequence[str | Path] = ()


def load_app(found: FoundApp, *, env_files: Sequence[Path] = ()) -> LoadedApp:
    """Given env files load before the import; without any, the app's own load after it."""
    load_env_files(env_files)
    modules.forget_imports()
    registry.clear()
    action = f"Cannot load {found.shown_path}"
    with modules.importing_from(found.path, found.root) as imported:
        with modules.explained(action), _servers_disabled(found.path):
            modules.forget_changed(with_imports([found.path]))
            module = modules.run_file(found.path, found.root)
        offer = _choose(list(_offers(module, found.path)), found)
        if not env_files:
            declared = offer.env_files or vars(module).get("ENV_FILES") or ()
            if isinstance(declared, str | Path):
                declared = [declared]
            env_files = env_files_of(found.path, declared)
            load_env_files(env_files)
        with modules.explained(action):
            config = offer.build()
    if not isinstance(config, TaskAppConfig):
        raise AppError(f"{action}: its factory gave {type(config).__name__}, not a TaskAppConfig.")
    if found.app_id not in (None, config.app_id, *offer.names):
        raise AppError(f"{found.shown_path} defines {config.app_id!r}, not {found.app_id!r}.")
    sources = [found.path, *sorted(set(imported) - {found.path})]
    return LoadedApp(config, found.path, list(env_files), sources)


def _offers(module: ModuleType, path: Path) -> Iterator[_Offer]:
    entries = {entry.app_id: entry for entry in registry}
    for value in list(vars(module).values()):
        # Judged by `type`, since a module may hold proxies that fail when they are touched.
        config: Any = vars(value).get("task_app_config") if type(value) is FunctionType else value
        if issubclass(type(config), TaskAppConfig):
            entry = entries.get(config.app_id)
            aliases, files = (entry.aliases, entry.env_files) if entry else ((), ())
            yield _Offer([config.app_id, *aliases], config.clone, files)
    for entry in entries.values():
        yield _Offer([entry.app_id, *entry.aliases], entry.config_factory, entry.env_files)
    factories = scan(path).factories
    for name in sorted(factories, key=lambda name: (name.startswith("_"), name)):
        factory: Any = vars(module).get(name)
        if _needs_no_arguments(factory):
            yield _Offer(sorted(factories[name]), factory)


def _choose(offers: list[_Offer], found: FoundApp) -> _Offer:
    ids = list(dict.fromkeys(offer.names[0] for offer in offers if offer.names))
    if found.app_id is None and len(ids) > 1:
        choices = "".join(f"\n  {found.shown_path}:{app_id}" for app_id in ids)
        raise AppError(f"{found.shown_path} defines several apps. Name one of them:{choices}")
    named = [offer for offer in offers if found.app_id in offer.names]
    for offer in named or [offer for offer in offers if not (found.app_id and offer.names)]:
        return offer
    if ids:
        defined = ", ".join(map(repr, ids))
        raise AppError(f"{found.shown_path} defines {defined}, not {found.app_id!r}.")
    raise AppError(
        f"{found.shown_path} defines no task app. At its top level it needs a @task_app function, "
        "a TaskAppConfig, a function without arguments that returns one, or register_task_app()."
    )


def _needs_no_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return False
    return True


@contextmanager
def _servers_disabled(path: Path) -> Iterator[None]:
    """Some apps start their server at the top level, with no check for `__main__`."""
    with ExitStack() as undo:
        launchers = [("synth_ai.task.server", "run_task_app")]
        if "uvicorn" in sys.modules or b"uvicorn" in path.read_bytes():
            launchers.append(("uvicorn", "run"))
        for module_name, function in launchers:
            module = import_module(module_name)
            undo.callback(setattr, module, function, getattr(module, function))
            setattr(module, function, lambda *_, **__: None)
        yield
