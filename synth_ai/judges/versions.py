"""A judge's version: a hash of its own file and options, then `+` and one of all else it uses."""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from synth_ai import jsontext
from synth_ai.apps.dependencies import imported_by, is_users, statements_of, with_imports
from synth_ai.config.secrets import without_candidates
from synth_ai.config.settings import JudgeSettings
from synth_ai.redaction import Redactor

Function = Callable[..., Any]


class Reach(NamedTuple):
    """What a judge uses beyond `own_code`."""

    code: list[str]
    files: set[Path]

    def contents(self) -> list[Any]:
        """Without folders, comments or line ends."""
        modules = ([file.name, *map(ast.unparse, statements_of(file))] for file in self.files)
        return [*self.code, *sorted(modules)]


def are_alike(one: str | None, other: str | None) -> bool:
    """Whether nothing tells two versions apart. Up to 1.1.0, a version had only its first part."""
    if one is None or other is None:
        return True
    return all(a == b for a, b in zip(one.split("+"), other.split("+"), strict=False))


def version_of(settings: JudgeSettings, code: Any, beyond: Any = None) -> str:
    # Without keys, so that a rotated key is not a changed judge.
    options = without_candidates(settings.options, Redactor.from_environment())
    own = jsontext.fingerprint([code, options])
    return f"{own}+{jsontext.fingerprint(beyond)}" if beyond else own


def own_code(function: Function) -> list[str]:
    """The judge's file, less its comments and the functions that the judge does not use.

    Stored versions hold a hash of this, so whatever else is to count belongs in `reach_of`.
    """
    name = getattr(function, "__name__", type(function).__name__)
    with suppress(OSError, TypeError, SyntaxError):
        defined = function if inspect.isroutine(function) else type(function)
        file = Path(inspect.getsourcefile(inspect.unwrap(defined)) or "")
        if not file.is_file():
            return [name, inspect.getsource(defined)]
        return [name, *map(ast.unparse, _used(ast.parse(file.read_bytes()).body, name))]
    return [name]


def reach_of(function: Function, named_in: Path | None, name: str) -> Reach:
    """`named_in` is the file that offers the judge as `name`, if one does."""
    inner = innermost(function)
    file = file_of(inner)
    statements = statements_of(file) if file else []
    if file and inner is inspect.unwrap(function) and inner.__qualname__.isidentifier():
        return Reach([], imported_by(_used(statements, inner.__name__), file))
    # A closure, a lambda, a partial, an object, or a function in a notebook.
    code = _used([*statements, *_definition(inner, statements)], getattr(inner, "__name__", ""))
    modules = (file_of(value) for value in _values_used(inner))
    files = imported_by(code, file) | with_imports(m for m in modules if m and m != file)
    if named_in:
        making = _used(statements_of(named_in), name)
        code, files = code + making, files | imported_by(making, named_in)
    return Reach(list(map(ast.unparse, code)), files)


def innermost(function: Function) -> Any:
    """The function or class that does the work."""
    inner: Any = inspect.unwrap(function)
    while isinstance(inner, functools.partial):
        inner = inspect.unwrap(inner.func)
    return getattr(inner, "__func__", inner) if inspect.isroutine(inner) else type(inner)


def file_of(value: Any) -> Path | None:
    """The user's file that defines a module, a function or a class."""
    with suppress(OSError, TypeError):
        file = Path(inspect.getsourcefile(value) or "").absolute()
        return file if file.is_file() and is_users(file) else None
    return None


def _definition(function: Any, statements: list[ast.stmt]) -> list[ast.stmt]:
    """The source of a function that is not at the top of a file."""
    if isinstance(function, FunctionType) and not (
        statements and function.__qualname__.isidentifier()
    ):
        with suppress(OSError, SyntaxError):
            return ast.parse(textwrap.dedent(inspect.getsource(function))).body
    return []


def _values_used(function: Any) -> Iterator[Any]:
    """The modules, functions and classes that it names, also through its neighbours."""
    functions = [function] if isinstance(function, FunctionType) else []
    for each in functions:
        codes = [each.__code__]
        values: list[Any] = []
        for code in codes:
            codes += filter(inspect.iscode, code.co_consts)
            values += [each.__globals__.get(name) for name in code.co_names]
        for cell in each.__closure__ or ():
            with suppress(ValueError):  # It is still empty.
                values.append(cell.cell_contents)
        for value in values:
            if not (type(value) is FunctionType and value.__globals__ is each.__globals__):
                yield value if type(value) in (ModuleType, FunctionType, type) else type(value)
            elif value not in functions:
                functions.append(value)


def _used(statements: list[ast.stmt], name: str) -> list[ast.stmt]:
    unused = {
        node.name: node
        for node in statements
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and not node.decorator_list
        and node.name != name
    }
    used = [node for node in statements if node not in unused.values()]
    for statement in used:  # The list grows as more functions turn out to be used.
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id in unused:
                used.append(unused.pop(node.id))
    return used
