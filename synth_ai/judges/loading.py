"""From a judge's settings to its function and its version."""

import ast
import importlib
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synth_ai import jsontext
from synth_ai.config.files import nearest
from synth_ai.config.settings import JudgeSettings
from synth_ai.config.stored import without_secrets
from synth_ai.errors import ConfigError
from synth_ai.judges.context import JudgeContext
from synth_ai.redaction import Redactor
from synth_ai.targets.importing import explained, import_file


@dataclass(frozen=True)
class Judge:
    name: str
    function: Callable[..., Any]
    options: dict[str, Any]
    timeout: float
    version: str  # Changes with the judge's code or options.
    is_paid: bool = False  # It calls a model, so a budget applies to it.


def load_judge(settings: JudgeSettings, function: Callable[..., Any] | None = None) -> Judge:
    """A user's judge. Call this on the main thread, since importing it may set signal handlers."""
    function = function or _import_function(settings)
    try:
        inspect.signature(function).bind({}, **settings.options)
    except TypeError as error:
        raise ConfigError(
            f"Judge `{settings.name}` cannot be called with a payload and the other keys of its "
            f"table: {error}."
        ) from None
    except ValueError:
        pass  # It has no signature to check.
    version = _version(settings, _code_of(function))
    return Judge(settings.name, function, settings.options, settings.judge_timeout, version)


def load_builtin(settings: JudgeSettings, context: JudgeContext) -> Judge:
    from synth_ai.judges.builtin import make_builtin

    assert settings.builtin is not None
    try:
        function = make_builtin(settings.builtin, settings.options, context)
    except ConfigError as error:
        raise ConfigError(f"Judge `{settings.name}`: {error}") from None
    is_paid = settings.builtin == "llm"
    model = is_paid and settings.options.get("model", context.model)
    version = _version(settings, [settings.builtin, model])
    return Judge(settings.name, function, {}, settings.judge_timeout, version, is_paid)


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


def _version(settings: JudgeSettings, code: Any) -> str:
    # Without keys, so that a rotated key is not a changed judge.
    options = without_secrets(settings.options, Redactor.from_environment())
    return jsontext.fingerprint([code, options])


def _code_of(function: Callable[..., Any]) -> list[str]:
    """The judge's file, less its comments and the functions that the judge does not use."""
    name = getattr(function, "__name__", type(function).__name__)
    with suppress(OSError, TypeError, SyntaxError):
        defined = function if inspect.isroutine(function) else type(function)
        file = Path(inspect.getsourcefile(inspect.unwrap(defined)) or "")
        if not file.is_file():
            return [name, inspect.getsource(defined)]
        return [name, *_used_statements(ast.parse(file.read_bytes()), name)]
    return [name]


def _used_statements(module: ast.Module, name: str) -> list[str]:
    unused = {
        node.name: node
        for node in module.body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and not node.decorator_list
        and node.name != name
    }
    used = [node for node in module.body if node not in unused.values()]
    for statement in used:  # The list grows as more functions turn out to be used.
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id in unused:
                used.append(unused.pop(node.id))
    return [ast.unparse(statement) for statement in used]
