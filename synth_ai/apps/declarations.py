"""Reading which task apps a Python file defines, without running it."""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from synth_ai.textfiles import MIB

MAX_SOURCE_BYTES = 5 * MIB

_CONFIG, _ENTRY, _DECORATOR = "TaskAppConfig", "TaskAppEntry", "task_app"
# Where each call takes its description, if not by keyword.
_DESCRIPTION_AT = {_CONFIG: 2, _ENTRY: 1, _DECORATOR: 99}
_ALIASES_AT = 3


@dataclass
class Declared:
    description: str = ""
    aliases: tuple[str, ...] = ()


@dataclass
class Scan:
    # The key None stands for apps whose id is only known once the file has run.
    apps: dict[str | None, Declared] = field(default_factory=dict)
    # The functions that return a TaskAppConfig, each with the ids that it is seen to build.
    factories: dict[str, set[str]] = field(default_factory=dict)
    syntax_error: str | None = None


def scan(path: Path) -> Scan:
    try:
        source = path.read_bytes() if path.stat().st_size <= MAX_SOURCE_BYTES else b""
        if b"synth_ai" not in source and b"TaskApp" not in source:
            return Scan()
        if not any(name.encode() in source for name in _DESCRIPTION_AT):
            return Scan()
        with warnings.catch_warnings(action="ignore"):
            return _Reader(ast.parse(source)).scan()
    except SyntaxError as error:
        return Scan(syntax_error=f"line {error.lineno}: {error.msg}")
    except (OSError, ValueError, RecursionError, MemoryError):
        return Scan()


class _Reader:
    def __init__(self, module: ast.Module) -> None:
        self._module = module
        self._constants = dict(_assignments(module.body))
        self._renamed = {
            alias.asname: alias.name
            for node in module.body
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
            if alias.asname
        }

    def scan(self) -> Scan:
        found = Scan(factories=self._factories())
        for statement in self._module.body:
            for call in self._declarations(statement):
                app_id = self._text(_argument(call, "app_id", 0))
                if not self._is_reachable(call, statement, found) or (
                    app_id is None and _is_helper(statement, call)
                ):
                    continue
                app, callee = found.apps.setdefault(app_id, Declared()), self._callee(call)
                description = _argument(call, "description", _DESCRIPTION_AT[callee])
                app.description = (
                    app.description or self._text(description) or _docstring(statement, call)
                )
                if callee == _ENTRY:
                    app.aliases += self._texts(_argument(call, "aliases", _ALIASES_AT))
        return found

    def _is_reachable(self, call: ast.Call, statement: ast.stmt, found: Scan) -> bool:
        """Whether loading the file can get at the app. It cannot inside a test function."""
        if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return True
        if call in statement.decorator_list or statement.name in found.factories:
            return True
        names = (node.id for node in ast.walk(self._module) if isinstance(node, ast.Name))
        return self._callee(call) != _DECORATOR and statement.name in names

    def _declarations(self, tree: ast.AST) -> Iterator[ast.Call]:
        for node in ast.walk(tree):
            if not isinstance(node, ast.Call) or self._callee(node) not in _DESCRIPTION_AT:
                continue
            keywords = {keyword.arg for keyword in node.keywords}
            if self._callee(node) != _DECORATOR or keywords & {"tasks", None}:
                yield node

    def _factories(self) -> dict[str, set[str]]:
        functions = [node for node in self._module.body if isinstance(node, ast.FunctionDef)]
        returned = {function.name: self._returned_calls(function) for function in functions}
        factories: dict[str, set[str]] = {}
        # A factory may return the result of another, so repeat until no more turn up.
        while True:
            known = len(factories)
            for function in functions:
                sources = returned[function.name] & {_CONFIG, *factories}
                annotation = ast.unparse(function.returns).strip("'") if function.returns else ""
                if sources or annotation.endswith(_CONFIG):
                    ids = (_argument(call, "app_id", 0) for call in self._declarations(function))
                    own = {text for node in ids if (text := self._text(node))}
                    factories[function.name] = own.union(*(factories.get(s, ()) for s in sources))
            if len(factories) == known:
                return factories

    def _returned_calls(self, function: ast.FunctionDef) -> set[str]:
        nodes = list(ast.walk(function))
        variables = dict(_assignments(nodes))
        values = (node.value for node in nodes if isinstance(node, ast.Return))
        results = (variables.get(v.id) if isinstance(v, ast.Name) else v for v in values)
        return {self._callee(result) for result in results if isinstance(result, ast.Call)}

    def _callee(self, call: ast.Call) -> str:
        if isinstance(call.func, ast.Name):
            return self._renamed.get(call.func.id, call.func.id)
        return call.func.attr if isinstance(call.func, ast.Attribute) else ""

    def _resolved(self, node: ast.expr | None) -> ast.expr | None:
        return self._constants.get(node.id) if isinstance(node, ast.Name) else node

    def _text(self, node: ast.expr | None) -> str | None:
        match self._resolved(node):
            case ast.Constant(value=str(text)):
                return text
        return None

    def _texts(self, node: ast.expr | None) -> tuple[str, ...]:
        match self._resolved(node):
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
                return tuple(filter(None, map(self._text, items)))
        return ()


def _argument(call: ast.Call, name: str, position: int) -> ast.expr | None:
    if position < len(call.args):
        return call.args[position]
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _assignments(nodes: list[ast.stmt] | list[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    for node in nodes:
        match node:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ):
                yield name, value


def _docstring(statement: ast.stmt, call: ast.Call) -> str:
    """The first line of the docstring of the function that the call decorates."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
        text = ast.get_docstring(statement) if call in statement.decorator_list else None
        return (text or "").partition("\n")[0]
    return ""


def _is_helper(statement: ast.stmt, call: ast.Call) -> bool:
    """Whether the call sits in code that builds apps for others, and so is no app itself."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
        takes_input = bool(statement.args.args or statement.args.kwonlyargs or statement.args.kwarg)
        return takes_input and call not in statement.decorator_list
    return isinstance(statement, ast.ClassDef)
