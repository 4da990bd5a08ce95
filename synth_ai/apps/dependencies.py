"""Which of the user's own modules some code imports, found by reading it and running nothing."""

import ast
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

_OWN_PACKAGE = Path(__file__).parent.parent
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def is_users(path: Path) -> bool:
    installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return not (
        installed or path.is_relative_to(_OWN_PACKAGE) or path.is_relative_to(_STANDARD_LIBRARY)
    )


def statements_of(file: Path) -> list[ast.stmt]:
    """Empty for a file that does not parse, since importing it will say why."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        return ast.parse(file.read_bytes(), file).body
    return []


def imported_by(code: Iterable[ast.AST], file: Path | None) -> set[Path]:
    """The user's files that this code of `file` imports, inside functions and indirectly too."""
    return with_imports(_direct_imports(code, file))


def with_imports(files: Iterable[Path]) -> set[Path]:
    found: set[Path] = set()
    waiting = list(files)
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += _direct_imports(statements_of(file), file)
    return found


def _direct_imports(code: Iterable[ast.AST], file: Path | None) -> Iterator[Path]:
    for level, name in {each for tree in code for node in ast.walk(tree) for each in _names(node)}:
        parts = name.split(".") if name else []
        if not level and parts:
            yield from _absolute(parts)
        elif file and 0 < level <= len(file.parents):
            yield from _within([str(file.parents[level - 1])], parts or ["__init__"])


def _names(node: ast.AST) -> list[tuple[int, str]]:
    """What may be a module, with the number of dots before it."""
    match node:
        case ast.Import(names):
            return [(0, alias.name) for alias in names]
        case ast.ImportFrom(module, names, level):
            inner = [f"{module}.{alias.name}" if module else alias.name for alias in names]
            return [(level, name) for name in (module or "", *inner)]
        case ast.Call(
            ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
            [ast.Constant(str(name)), *_],
        ):
            return [(len(name) - len(name.lstrip(".")), name.lstrip("."))]
    return []


def _absolute(parts: Sequence[str]) -> Iterator[Path]:
    if parts[0] == "__main__":
        return
    try:
        spec = importlib.util.find_spec(parts[0])
    except (ImportError, ValueError, AttributeError):  # Something in sys.modules that has no spec.
        spec = PathFinder.find_spec(parts[0], sys.path)
    if spec:
        yield from _users_file(spec.origin)
        yield from _within(list(spec.submodule_search_locations or ()), parts[1:])


def _within(folders: list[str], parts: Sequence[str]) -> Iterator[Path]:
    for part in parts:
        places = [Path(folder, part) for folder in folders if is_users(Path(folder))]
        files = (file for at in places for file in (at / "__init__.py", Path(f"{at}.py")))
        yield from _users_file(next((str(file) for file in files if file.is_file()), None))
        folders = [str(place) for place in places if place.is_dir()]


def _users_file(origin: str | None) -> list[Path]:
    file = Path(origin or "").absolute()
    return [file] if file.suffix == ".py" and is_users(file) and file.is_file() else []
