"""Finding, choosing and loading apps, and the env files that go with them."""

import json
import os
import sys
from pathlib import Path

import pytest

from synth_ai.apps.discovery import find_apps, locate_app
from synth_ai.apps.loader import import_file, load_app
from synth_ai.apps.modules import forget_imports
from synth_ai.errors import AppError, SynthError
from synth_ai.runtime.envfiles import load_env_files, load_nearest_dotenv
from tests.support import run_cli

HEAD = "import os\nfrom synth_ai.task import *\nfrom synth_ai.task.apps import *\n"


@pytest.fixture(autouse=True)
def clean_imports(isolated, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("HOME", str(tmp_path / ".home"))
    monkeypatch.delenv("SYNTH_TASK_APP_SEARCH_PATH", raising=False)
    yield
    forget_imports()


def put(name, text=""):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def config(app_id, name="''"):
    return f"TaskAppConfig({app_id}, {name}, '', None, dict, list, dict)"


def put_app(file, app_id="app", name="''", before=""):
    return put(file, f"{HEAD}{before}\nconfig = {config(repr(app_id), name)}\n")


def load(name=None, **options):
    return load_app(locate_app(name), **options)


def test_apps_are_listed_in_the_protocols_order_and_not_run(tmp_path):
    files = [
        ".demo/z.py",
        "z_task_app.py",
        "one/b_app.py",
        "task_apps/z.py",
        "a.py",
        "one/two/a_task_app.py",
        ".listed/deep/a.py",
    ]
    skipped = [".hidden/a.py", "build/a.py", "node_modules/a.py", "env311/lib/a.py", "._a.py"]
    for file in files + skipped:
        put_app(file, before="raise SystemExit")
    put("env311/pyvenv.cfg")
    os.mkfifo("pipe.py")
    put(".home/.synth-ai/demo.json", json.dumps({"DEMO_DIR": str(tmp_path / ".demo")}))
    os.environ["SYNTH_TASK_APP_SEARCH_PATH"] = os.pathsep.join([".listed", "one", "missing"])
    assert [app.shown_path for app in find_apps()] == files


def test_every_way_of_declaring_an_app_is_found():
    put("a.py", f"{HEAD}ID: str = 'constant'\nconfig = {config('ID')}")
    put("b.py", f"{HEAD}register_task_app(entry=TaskAppEntry('entry', 'About', f, ['alias']))")
    put(
        "c.py", "import synth_ai\n@synth_ai.task_app('decorated', tasks=[])\ndef f(task, policy): 1"
    )
    put("d.py", f"{HEAD}config = {config('os.name')}")
    put("helper.py", f"{HEAD}def build(name): return {config('name')}")
    put("test_it.py", f"{HEAD}def test_it(): create_task_app({config(repr('local'))})")
    listed = json.loads(run_cli("apps", "--json").stdout)["apps"]
    assert [app["app_id"] for app in listed] == [None, "constant", "decorated", "entry"]
    assert (listed[3]["aliases"], listed[3]["description"]) == (["alias"], "About")
    assert locate_app("alias").app_id == "entry"
    assert load("d.py").config.app_id == load("d.py:posix").config.app_id == "posix"


def test_an_only_app_with_a_computed_id_is_selected_by_it():
    put("app.py", f"{HEAD}def build():\n    made = {config('os.name')}\n    return made")
    assert load("posix").config.app_id == load().config.app_id == "posix"
    with pytest.raises(AppError, match="defines 'posix', not 'other'"):
        load("other")


def test_ambiguity_is_asked_about_or_listed():
    put_app("a.py", "same")
    put_app("b.py", "same")
    with pytest.raises(AppError, match=r"a\.py:same\n  b\.py:same"):
        locate_app("same")
    assert (
        locate_app(None, choose=lambda _, options: options.index("b.py:same")).path.name == "b.py"
    )


def test_an_unknown_name_gets_what_is_known():
    with pytest.raises(AppError, match="synth-ai init"):
        locate_app(None)
    put_app("a.py", "capitals")
    put_app("broken.py", "capitols", before="def (")
    with pytest.raises(AppError, match=r"(?s)Did you mean 'capitals'.*broken\.py, line 4"):
        locate_app("capitols")
    with pytest.raises(AppError, match=r"There is no file .*missing\.py"):
        locate_app("missing.py")


def test_only_the_factory_runs_and_only_once(tiny, monkeypatch):
    monkeypatch.setenv("TINY_LOG", "calls.log")
    loaded = load("tiny-alias")
    assert Path("calls.log").read_text() == '{"kind": "build_config"}\n'
    assert (loaded.env_files, loaded.sources) == ([tiny / "tiny.env"], [tiny / "tiny_app.py"])
    source = f"""{HEAD}
def a_cleanup(): raise SystemExit
def a_main(): run_task_app(lambda: {config(repr("wanted"))}); raise SystemExit
def a_other(): raise SystemExit; return {config(repr("other"))}
def _build(name): return {config(repr("wanted"), "name")}
def build(): return _build("built")
"""
    put("plain.py", source)
    assert load("wanted").config.name == "built"
    with pytest.raises(AppError, match="Name one of them"):
        load("plain.py")


def test_a_decorated_function_loads():
    put(
        "app.py",
        "from synth_ai import task_app\n@task_app('easy', tasks=[{}])\ndef f(task, policy): 1",
    )
    assert load().config.app_id == "easy"


def test_a_file_that_serves_and_parses_arguments_at_import(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["synth-ai", "--unknown"])
    before = "import argparse, uvicorn\nargparse.ArgumentParser().parse_args()\n"
    put_app("app.py", before=before + "uvicorn.run(None)\nrun_task_app(None)")
    assert load().config.app_id == "app" and sys.argv[1:] == ["--unknown"]


@pytest.mark.parametrize("folder", ["game/levels", "my-game", "v1.2", "json", "pytest"])
def test_relative_and_sibling_imports_are_sources(folder):
    sources = [
        put_app(f"{folder}/app.py", name="a.A + b.B", before="from . import a\nimport b, shared"),
        put(f"{folder}/a.py", "A = 'a'"),
        put(f"{folder}/b.py", "B = 'b'"),
        put("shared.py", "import httpx"),
    ]
    for _ in range(2):
        loaded = load()
        assert (loaded.config.name, loaded.sources) == ("ab", [sources[0], *sorted(sources[1:])])


def test_a_package_that_imports_its_app_runs_it_once(capsys):
    put("game/__init__.py", "from . import app\nTITLE = 'Game'")
    put_app("game/app.py", before="print('ran')")
    load()
    assert capsys.readouterr().out == "ran\n"


def test_a_sibling_comes_before_the_root_but_hides_no_package():
    put("helper.py", "NAME = 'root'")
    put("one/helper.py", "NAME = 'sibling'")
    put_app("one/app.py", "one", "NAME", before="from helper import NAME")
    put("game/__init__.py", "NAME = 'package'")
    put_app("game/game.py", "game", "NAME", before="from game import NAME")
    assert [load(name).config.name for name in ("one", "game")] == ["sibling", "package"]


def test_a_broken_package_does_not_stop_an_app_that_needs_none(caplog):
    put("game/__init__.py", "import not_installed")
    put_app("game/app.py")
    assert load().config.app_id == "app" and "not_installed" in caplog.text


def test_relative_imports_work_from_inside_the_package(monkeypatch):
    put("game/__init__.py", "NAME = 'package'")
    put_app("game/app.py", name="NAME", before="from . import NAME")
    monkeypatch.chdir("game")
    assert load().config.name == "package"


def test_files_of_one_name_load_side_by_side():
    for folder in (".one", ".two"):
        put_app(f"{folder}/app.py", name="helper.NAME", before="import helper")
        put(f"{folder}/helper.py", f"NAME = {folder!r}")
        put(f"{folder}/judge.py", "from helper import NAME")
    order = [".one", ".two", ".one"]
    assert [load(f"{folder}/app.py").config.name for folder in order] == order
    assert [import_file(Path(folder, "judge.py")).NAME for folder in order] == order


def test_import_file_runs_again_only_after_an_edit():
    text = "from __future__ import annotations\nimport dataclasses\n@dataclasses.dataclass\n"
    path = put("random.py", text + "class Score:\n    value: int = 1")
    first = import_file(path)
    assert import_file(path) is first and hasattr(sys.modules["random"], "shuffle")
    path.write_text(path.read_text().replace("= 1", "= 2"))
    assert (first.Score().value, import_file(path).Score().value) == (1, 2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import helper", r"helper\.py, line 2: ZeroDivisionError"),
        ("import not_installed", r"(?s)app\.py, line 1: ModuleNotFoundError.*Install it"),
        ("import synth_ai.environments", "--url"),
        ("import sys; sys.exit('no GPU')", "line 1: SystemExit: no GPU"),
        ("x = 1\ndef (", r"app\.py, line 2: SyntaxError"),
        ("x = 1", "defines no task app"),
        (f"{HEAD}def build() -> TaskAppConfig: return {{}}['a']", "line 4: KeyError"),
        (f"{HEAD}def build() -> TaskAppConfig: pass", "gave NoneType"),
    ],
)
def test_a_failure_to_load_names_its_place_and_cause(source, message):
    put("helper.py", "\n1 / 0")
    put("app.py", source)
    with pytest.raises(AppError, match=message):
        load("app.py")


def test_env_files_are_given_or_declared_or_found():
    factory = "lambda: " + config("'app'", "(EARLY, os.environ.pop('WHICH'))")
    entry = f"TaskAppEntry('app', '', {factory}, env_files=['missing.env', 'declared.env'])"
    put("sub/app.py", f"{HEAD}EARLY = os.getenv('WHICH')\nregister_task_app(entry={entry})")
    for name in ("given.env", "sub/declared.env", "sub/z.env", ".env"):
        put(name, f"WHICH={name}")
    assert load(env_files=[Path("given.env")]).config.name == ("given.env", "given.env")
    assert load().config.name == (None, "sub/declared.env")
    Path("sub/declared.env").unlink()
    assert load().config.name == (None, "sub/z.env")


def test_env_file_syntax_and_precedence(caplog):
    os.environ.update(T_SHELL="shell", T_BLANK=" ")
    lines = [
        "\ufeffT_SHELL=file",
        "T_BLANK = 'filled'",
        "export T_A=a=b#c",
        "",
        "some words",
        "T_RAW=$x${HOME}",
    ]
    load_env_files([put("a.env", "\r\n".join(lines)), put("b.env", "T_A=later\nT_B=b # note")])
    assert {name: value for name, value in os.environ.items() if name.startswith("T_")} == {
        "T_SHELL": "shell",
        "T_BLANK": "filled",
        "T_A": "a=b#c",
        "T_RAW": "$x${HOME}",
        "T_B": "b",
    }
    assert "a.env, line 5" in caplog.text and "some words" not in caplog.text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", None])
def test_an_unusable_env_file_is_named(encoding):
    if encoding:
        Path("keys.env").write_text("A=b", encoding=encoding)
    with pytest.raises(SynthError, match=r"keys\.env"):
        load_env_files([Path("keys.env")])


def test_the_nearest_dotenv_is_loaded_with_interpolation(monkeypatch):
    put(".env", "T_FAR=1")
    nearest = put("a/.env", "T_A=x\nT_B=${T_A}y")
    put("a/b/.env/pyvenv.cfg")
    monkeypatch.chdir("a/b")
    assert load_nearest_dotenv() == nearest
    assert (os.environ["T_B"], os.getenv("T_FAR")) == ("xy", None)
