"""Finding task apps on disk, and choosing one by name. No code of theirs runs here."""

import difflib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from synth_ai import jsontext
from synth_ai.apps.declarations import Scan, scan
from synth_ai.errors import AppError, DataError
from synth_ai.textfiles import MIB, read_text

Choose = Callable[[str, list[str]], int]

_SKIPPED = {"__pycache__", "node_modules", "venv", "build", "dist", "site-packages"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_OWN_PACKAGE = str(Path(__file__).resolve().parent.parent)
_DATA_SUFFIXES = (".csv", ".json", ".jsonl", ".parquet", ".gz")
_FLAG_BY_SUFFIX = {".toml": "--config"} | dict.fromkeys(_DATA_SUFFIXES, "--dataset")
_MOST_LISTED = 20


@dataclass(frozen=True)
class FoundApp:
    app_id: str | None  # None if the file computes it.
    aliases: tuple[str, ...]
    path: Path
    root: Path
    description: str = ""

    @property
    def shown_path(self) -> str:
        with suppress(ValueError):
            return str(self.path.relative_to(Path.cwd()))
        return str(self.path)

    @property
    def selector(self) -> str:
        """A name that selects this app and no other."""
        return f"{self.shown_path}:{self.app_id}" if self.app_id else self.shown_path


def search_roots() -> list[Path]:
    """The demo folder, the entries of SYNTH_TASK_APP_SEARCH_PATH and the working directory."""
    listed = os.environ.get("SYNTH_TASK_APP_SEARCH_PATH", "").split(os.pathsep)
    roots = [_demo_folder(), *(_absolute(name) for name in listed if name), Path.cwd()]
    return list(dict.fromkeys(root for root in roots if root and os.path.isdir(root)))


def walk(root: Path, suffix: str) -> Iterator[Path]:
    """The files below `root` with this ending, less hidden, generated and installed ones."""
    for folder, folders, files in os.walk(root):
        is_environment = not _ENVIRONMENT_MARKS.isdisjoint((*files, *folders))
        if folder == _OWN_PACKAGE or (is_environment and folder != str(root)):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _SKIPPED)
        for name in sorted(files):
            if name.endswith(suffix) and name[0] != "." and (path := Path(folder, name)).is_file():
                yield path


def find_apps() -> list[FoundApp]:
    """Every app under the search roots, the likeliest first."""
    return _search()[0]


def locate_app(name: str | None, *, choose: Choose | None = None) -> FoundApp:
    """The app that an id, an alias, `file.py` or `file.py:id` names; with no name, the only one."""
    if name and (name.endswith(".py") or ".py:" in name):
        file, _, app_id = (name, "", "") if name.endswith(".py") else name.partition(".py:")
        return _locate_in_file(_absolute(file.removesuffix(".py") + ".py"), app_id, choose)

    apps, unreadable = _search()
    computed = [app for app in apps if app.app_id is None]
    if not name:
        candidates = [app for app in apps if app.app_id] or computed
        problem = "No task app was found here. Run `synth-ai init`, or name the app's .py file."
    else:
        candidates = _named(apps, name)
        if not candidates and len(computed) == len(apps) == 1:
            candidates = [replace(computed[0], app_id=name)]  # Loading it will tell.
        problem = _unknown(name, apps)
    if not candidates:
        raise AppError("\n".join([problem, *unreadable[:_MOST_LISTED]]))
    return _pick(candidates, choose)


def root_of(path: Path) -> Path:
    """The folder from which the file's dotted module name starts."""
    for root in search_roots():
        if root in path.parent.parents:
            return root
    root = path.parent
    while root != root.parent and (root / "__init__.py").is_file():
        root = root.parent
    return root


def _search() -> tuple[list[FoundApp], list[str]]:
    """The apps, and a line for each file that may hold one but does not parse."""
    apps: list[FoundApp] = []
    unreadable = []
    seen = set()
    for root in search_roots():
        for path in walk(root, ".py"):
            found = scan(path)
            if not (found.apps or found.syntax_error) or path.resolve() in seen:
                continue
            seen.add(path.resolve())
            apps += _apps_of(path, found)
            if found.syntax_error:
                unreadable.append(f"Skipped {path}, {found.syntax_error}")
    demo = _demo_folder()
    return sorted(apps, key=lambda app: _rank(app, demo)), unreadable


def _apps_of(path: Path, found: Scan) -> list[FoundApp]:
    ids: list[str | None] = [app_id for app_id in found.apps if app_id] or list(found.apps)
    return [
        FoundApp(app_id, app.aliases, path, root_of(path), app.description)
        for app_id in ids
        for app in [found.apps[app_id]]
    ]


def _locate_in_file(path: Path, name: str, choose: Choose | None) -> FoundApp:
    if not os.path.isfile(path):
        raise AppError(f"There is no file {path}.")
    apps = _apps_of(path, scan(path))
    candidates = _named(apps, name) if name else apps
    return _pick(candidates or [FoundApp(name or None, (), path, root_of(path))], choose)


def _named(apps: list[FoundApp], name: str) -> list[FoundApp]:
    by_id = [app for app in apps if app.app_id == name]
    return by_id or [app for app in apps if name in app.aliases]


def _pick(candidates: list[FoundApp], choose: Choose | None) -> FoundApp:
    if len(candidates) == 1:
        return candidates[0]
    options = [app.selector for app in candidates]
    if choose:
        return candidates[choose("Which task app?", options)]
    raise AppError(f"Several task apps fit. Name one of them:{_listed(options)}")


def _unknown(name: str, apps: list[FoundApp]) -> str:
    message = f"No task app is called {name!r}."
    if flag := _FLAG_BY_SUFFIX.get(Path(name).suffix.lower()):
        return f"{message} Give such a file with {flag}."
    if not apps:
        return f"{message} None was found under {Path.cwd()}. Name the app's .py file."
    names = [each for app in apps for each in (app.app_id, *app.aliases) if each]
    for close in difflib.get_close_matches(name, names, n=1):
        message += f" Did you mean {close!r}?"
    known = [app.app_id or f"{app.shown_path} (computes its id, so name the file)" for app in apps]
    return f"{message} These were found:{_listed(list(dict.fromkeys(known)))}"


def _listed(lines: list[str]) -> str:
    if len(lines) > _MOST_LISTED:
        lines = [*lines[:_MOST_LISTED], "... (`synth-ai apps` lists them all)"]
    return "".join(f"\n  {line}" for line in lines)


def _rank(app: FoundApp, demo: Path | None) -> tuple[bool | str | Path, ...]:
    name = app.path.name
    return (
        not (demo and app.path.is_relative_to(demo)),
        Path.cwd() not in app.path.parents[:2],
        not name.endswith("task_app.py"),
        not (name.endswith("_app.py") or "task_app" in name),
        app.path.parent.name not in ("task_app", "task_apps"),
        app.app_id or "",
        app.path,
    )


def _demo_folder() -> Path | None:
    with suppress(DataError, ValueError):
        settings = jsontext.loads(read_text(_absolute("~/.synth-ai/demo.json"), max_bytes=MIB))
        if (folder := jsontext.mapping(settings).get("DEMO_DIR")) and isinstance(folder, str):
            return _absolute(folder)
    return None


def _absolute(name: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(name)))
