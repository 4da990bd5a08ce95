"""Importing a user's Python file, with its siblings and its package."""

import importlib
import importlib.util
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from synth_ai import jsontext
from synth_ai.apps.dependencies import is_users, with_imports
from synth_ai.apps.discovery import root_of
from synth_ai.errors import AppError

logger = logging.getLogger(__name__)

# The user's modules that were imported through here, by name.
_imported: dict[str, ModuleType] = {}
# The source that each named file had when it was run.
_ran: dict[Path, tuple[bytes, ModuleType]] = {}
# The source that each file had when it was last about to be used, and the files used with it.
_watched: dict[Path, tuple[bytes, set[Path]]] = {}
_forgotten: set[Path] = set()


def import_file(path: Path) -> ModuleType:
    """The file as a module. It runs once, and again only after it or its imports changed."""
    path = Path(os.path.abspath(path))
    root = root_of(path)
    with explained(f"Cannot import {path}"), importing_from(path, root):
        forget_changed(with_imports([path]))
        source, module = _ran.get(path, (None, None))
        return module if module and source == path.read_bytes() else run_file(path, root)


def forget_changed(files: set[Path]) -> bool:
    """If one of these files was edited, make it and those used with it run afresh on import.

    Gives whether any of them has ever been forgotten, so that older objects may hold old code.
    """
    outdated: set[Path] = set()
    for file in files:
        source, had_old_bytecode = file.read_bytes(), _drop_old_bytecode(file)
        before, others = _watched.get(file, (None, set()))
        _watched[file] = source, others | files
        if before is None:  # Something else may have imported it, before an edit.
            was_edited = had_old_bytecode and file in map(_place, list(sys.modules.values()))
        else:
            was_edited = source != before
        if was_edited:
            outdated |= others | files
    if outdated:
        _forget_files(outdated)
    return not _forgotten.isdisjoint(files)


def _forget_files(outdated: set[Path]) -> None:
    _forgotten.update(outdated)
    for file in outdated:
        _ran.pop(file, None)
    for name, module in list(sys.modules.items()):
        if name != "__main__" and _place(module) in outdated:
            del sys.modules[name]
            _imported.pop(name, None)
            package, _, last = name.rpartition(".")
            if getattr(sys.modules.get(package), "__dict__", {}).get(last) is module:
                delattr(sys.modules[package], last)  # Or `from package import last` finds it.


def _drop_old_bytecode(file: Path) -> bool:
    """Python's own check misses an edit made within a second. Gives whether there was any."""
    with suppress(OSError):
        cached = Path(importlib.util.cache_from_source(str(file)))
        if cached.stat().st_mtime_ns < file.stat().st_mtime_ns:
            cached.unlink()
            return True
    return False


def forget_imports() -> None:
    """Make the user's modules run afresh when they are next imported."""
    for name in list(_imported):
        _forget(name)
    _ran.clear()


@contextmanager
def importing_from(path: Path, root: Path) -> Iterator[list[Path]]:
    """Put the file's folder and its root first. Gives the user's files imported meanwhile."""
    importlib.invalidate_caches()
    folders = list(dict.fromkeys([str(path.parent), str(root)]))
    if PathFinder.find_spec(path.relative_to(root).parts[0], folders[:1]):
        folders.reverse()  # Or game/game.py would hide the package game.
    _forget_shadowed(folders)
    before, argv = dict(sys.modules), sys.argv
    sys.path[:0], sys.argv = folders, [str(path)]
    files: list[Path] = []
    try:
        yield files
    finally:
        sys.argv = argv
        for folder in folders:
            if folder in sys.path:
                sys.path.remove(folder)
            if folder not in sys.path:
                sys.path.append(folder)  # For imports inside functions. Last, to hide nothing.
        for name, module in list(sys.modules.items()):
            place = None if before.get(name) is module else _place(module)
            if place and place.is_relative_to(root) and is_users(place):
                if place.suffix == ".py":
                    files.append(place)
                if place.suffix == ".py" or place.is_dir():
                    _imported[name] = module


def run_file(path: Path, root: Path) -> ModuleType:
    """Run the file under its dotted name, so that relative imports work."""
    name = _module_name(path, root)
    package, _, last = name.rpartition(".")
    earlier = sys.modules.get(name)
    try:
        parent = importlib.import_module(package) if package else None
    except Exception as error:
        logger.warning("Loading %s without its package, which fails to import: %r", path, error)
        return run_file(path, path.parent)
    source = path.read_bytes()
    module = sys.modules.get(name)
    # Its package, or the app, may have imported it just now. Anything older may be out of date.
    if module is earlier and (name not in _imported or path in _ran):
        module = None
    if module is None:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None:
            raise ImportError("it is not a .py file")
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            # Not through the loader, whose bytecode cache misses an edit made within a second.
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            sys.modules.pop(name, None)
            raise
        if parent:
            setattr(parent, last, module)
    _ran[path] = source, module
    return module


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn a failure of the user's code into a message with its file, line and cause."""
    try:
        yield
    except SyntaxError as error:
        where = f"{error.filename}, line {error.lineno}"
        raise AppError(f"{action}: {where}: {type(error).__name__}: {error.msg}") from error
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if f.filename[:1] != "<" and is_users(Path(f.filename))]
        where = f"{own[-1].filename}, line {own[-1].lineno}: " if own else ""
        raise AppError(f"{action}: {where}{type(error).__name__}: {error}{_hint(error)}") from error


def _hint(error: BaseException) -> str:
    if not isinstance(error, ImportError) or not error.name:
        return ""
    if error.name.startswith("synth_ai"):
        return "\nThis package lacks that part of 0.2.17. Serve the app with 0.2.17 and use --url."
    if isinstance(error, ModuleNotFoundError):
        return f"\nInstall it for {sys.executable}."
    return ""


def _module_name(path: Path, root: Path) -> str:
    *folders, _ = path.relative_to(root).parts
    stem = path.stem.replace(".", "_")
    if has_dots := any("." in folder for folder in folders):
        root, folders = path.parent, []
    parts = [*folders] if folders and stem == "__init__" else [*folders, stem]
    if has_dots or stem == "__main__" or not _leads_into(parts[0], root):
        # The plain name cannot be used, so the root becomes a package with a name of its own.
        parts.insert(0, f"_synth_{jsontext.fingerprint(str(root))}")
        spec = ModuleSpec(parts[0], None, is_package=True)
        spec.submodule_search_locations = [str(root)]
        sys.modules.setdefault(parts[0], importlib.util.module_from_spec(spec))
    return ".".join(parts)


def _leads_into(name: str, root: Path) -> bool:
    """Whether `import name` gives the file or folder of that name in `root`, and hides nothing."""
    if name in sys.stdlib_module_names:
        return False
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:
        return False
    places = (spec.submodule_search_locations or [str(spec.origin)]) if spec else []
    return next(iter(places), None) in (str(root / name), str(root / f"{name}.py"))


def _forget_shadowed(folders: list[str]) -> None:
    """Drop earlier imports from elsewhere that would hide modules in these folders."""
    for top in [name for name in _imported if "." not in name]:
        spec, place = PathFinder.find_spec(top, folders), _place(_imported[top])
        if spec and str(place) not in (spec.origin, *(spec.submodule_search_locations or ())):
            for name in [name for name in _imported if name.partition(".")[0] == top]:
                _forget(name)


def _forget(name: str) -> None:
    if sys.modules.get(name) is _imported.pop(name):
        del sys.modules[name]


def _place(module: ModuleType) -> Path | None:
    """A module's file, or the folder of a package that has none."""
    # Read from its dict, since asking a lazy module for an attribute may run any code.
    attributes = getattr(module, "__dict__", {})
    try:
        place = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), None)
    except KeyError:  # A namespace package whose parent has been forgotten.
        return None
    return Path(place) if isinstance(place, str) else None
