"""From a judge's settings to its function and its version."""

import ast
import importlib
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from synth_ai.apps.dependencies import imported_by, statements_of
from synth_ai.apps.modules import explained, forget_changed, import_file
from synth_ai.config.settings import JudgeSettings
from synth_ai.defaults import PAIRWISE
from synth_ai.errors import ConfigError
from synth_ai.judges.inputs import JudgeContext
from synth_ai.judges.versions import (
    Function,
    Reach,
    file_of,
    innermost,
    own_code,
    reach_of,
    version_of,
)
from synth_ai.tomlfiles import nearest

# The sources of the modules that each function given to evaluate() was made with.
_made_with: WeakKeyDictionary[Function, dict[Path, bytes]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Judge:
    name: str
    function: Callable[..., Any]
    options: dict[str, Any]
    timeout: float
    version: str  # Changes with the judge's code, its modules or its options.
    is_paid: bool = False  # It calls a model, through the desk that follows its payload.
    is_pairwise: bool = False  # Its payload has the baseline's, as `rival`.


def load_judge(settings: JudgeSettings, function: Callable[..., Any] | None = None) -> Judge:
    """A user's judge. Call this on the main thread, since importing it may set signal handlers."""
    function = _as_on_disk(settings, function) if function else _import_function(settings)
    try:
        inspect.signature(function).bind({}, **settings.options)
    except TypeError as error:
        raise ConfigError(
            f"Judge `{settings.name}` cannot be called with a payload and the other keys of its "
            f"table: {error}."
        ) from None
    except ValueError:
        pass  # It has no signature to check.
    version = version_of(settings, own_code(function), _reach(settings, function).contents())
    return Judge(settings.name, function, settings.options, settings.judge_timeout, version)


def load_builtin(settings: JudgeSettings, context: JudgeContext) -> Judge:
    from synth_ai.judges.builtin import make_builtin

    assert settings.builtin is not None
    try:
        function = make_builtin(settings.builtin, settings.options, context)
    except ConfigError as error:
        raise ConfigError(f"Judge `{settings.name}`: {error}") from None
    is_pairwise = settings.builtin == PAIRWISE
    is_paid = is_pairwise or settings.builtin == "llm"
    model = is_paid and settings.options.get("model", context.model)
    beyond: Any = is_pairwise and [context.baseline]
    if settings.builtin == "json_schema":
        from synth_ai.judges.schema import load_schema

        beyond = [load_schema(settings.options["schema"])]  # The option may only name its file.
    version = version_of(settings, [settings.builtin, model], beyond)
    return Judge(settings.name, function, {}, settings.judge_timeout, version, is_paid, is_pairwise)


def _import_function(settings: JudgeSettings) -> Callable[..., Any]:
    if settings.path:
        if not Path(settings.path).is_file():
            raise ConfigError(f"Judge `{settings.name}`: there is no file {settings.path}.")
        module = import_file(Path(settings.path))
    elif settings.module:
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        importlib.invalidate_caches()
        with explained(f"Judge `{settings.name}`: cannot import {settings.module}"):
            forget_changed(imported_by([ast.Import([ast.alias(settings.module)])], None))
            module = importlib.import_module(settings.module)
    else:
        raise ConfigError(
            f"Judge `{settings.name}` was a function given to evaluate(), and has no file to be "
            "loaded from. Call evaluate() again with the same app and judges, and resume=RUN."
        )
    function = getattr(module, settings.callable, None)
    if not callable(function):
        raise ConfigError(
            f"Judge `{settings.name}`: {settings.path or settings.module} has no function "
            f"`{settings.callable}`.{nearest(settings.callable, vars(module))} "
            "Name it with `function`."
        )
    return function  # type: ignore[no-any-return]


def _as_on_disk(settings: JudgeSettings, function: Function) -> Function:
    """A function given to evaluate(), with its modules loaded anew if they were edited since."""
    files = _reach(settings, function).files
    may_be_old = forget_changed(files)
    sources = {file: file.read_bytes() for file in files}
    inner = innermost(function)
    inner = inner.__call__ if inspect.isclass(inner) else inner
    if not isinstance(inner, FunctionType):
        return function
    if _made_with.setdefault(inner, {} if may_be_old else sources) == sources:
        return function
    if settings.path:
        _made_with[inner] = {}  # It holds the old modules for good.
        return _import_function(settings)
    with explained(f"Judge `{settings.name}`: cannot import its changed modules"):
        _renew_imports(inner, files)
    _made_with[inner] = sources
    return function


def _renew_imports(function: FunctionType, files: set[Path]) -> None:
    """For a function that cannot be loaded again, such as a closure or one in a notebook."""
    names, file = function.__globals__, file_of(function)
    names.update({name: _renewed(value, files) for name, value in list(names.items())})
    for statement in statements_of(file) if file else ():  # A constant does not know its module.
        if isinstance(statement, ast.ImportFrom) and imported_by([statement], file):
            exec(compile(ast.Module([statement], []), str(file), "exec"), names)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is still empty.
            cell.cell_contents = _renewed(cell.cell_contents, files)


def _renewed(value: Any, files: set[Path]) -> Any:
    """A module of these files, or a function or class of one, as an import gives it now."""
    if type(value) not in (ModuleType, FunctionType, type) or file_of(value) not in files:
        return value
    if isinstance(value, ModuleType):
        return importlib.import_module(value.__name__)
    return getattr(importlib.import_module(value.__module__), value.__qualname__, value)


def _reach(settings: JudgeSettings, function: Function) -> Reach:
    named_in = file_of(sys.modules.get(settings.module)) if settings.module else settings.path
    return reach_of(function, Path(named_in) if named_in else None, settings.callable)
