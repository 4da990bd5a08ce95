"""A changed module is a changed judge or app, and nothing else is."""

import importlib
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from synth_ai import SynthError, evaluate
from synth_ai.config.settings import JudgeSettings
from synth_ai.judges.loader import load_judge
from synth_ai.judges.versions import are_alike
from tests.support import cli_json, run_cli

APP = """
from synth_ai import task_app

@task_app("plain", tasks=["a", "b", "c"])
def plain(task, policy):
    from rules import RIGHT
    return RIGHT
"""
JUDGE = "import helper\ndef judge(payload):\n    return helper.score()\n"
JUDGES = {
    "top": JUDGE,
    "from": "from helper import score\ndef judge(payload):\n    return score()\n",
    "lazy": "def judge(payload):\n    from helper import score\n    return score()\n",
    "by name": "import importlib\njudge = lambda _: importlib.import_module('helper').score()\n",
    "partial": "import functools, helper\njudge = functools.partial(helper.score)\n",
}
RELEASED_VERSION = "be09e7dfde097452"  # What 1.1.0 stored for JUDGE.


@pytest.fixture(autouse=True)
def project(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for name in ("helper", "marking", "rules", "deep", "deep.marks", "deep.values"):
        sys.modules.pop(name, None)
    Path("deep").mkdir()
    Path("deep/marks.py").write_text("from . import values\nMARK = values.MARK\n")
    Path("helper.py").write_text("from deep.marks import MARK\ndef score(*_):\n    return MARK\n")
    Path("marking.py").write_text(JUDGE)
    Path("app.py").write_text(APP)
    Path("rules.py").write_text("RIGHT = 1\n")
    Path("eval.toml").write_text('app_id = "app.py"\nseeds = 0\n[judge.q]\npath = "marking.py"')
    mark(1)
    importlib.invalidate_caches()
    yield
    for name in ("helper", "marking", "rules", "deep", "deep.marks", "deep.values"):
        sys.modules.pop(name, None)


def mark(value):
    Path("deep/values.py").write_text(f"MARK = {value}\n")


def means(summary):
    return {name: judge["mean"] for name, judge in summary["arms"][0]["judges"].items()}


@pytest.mark.parametrize("how", ["path", "module", "given", "given, with no file"])
@pytest.mark.parametrize("form", JUDGES)
def test_a_changed_module_is_loaded_anew_and_changes_the_version(form, how):
    Path("marking.py").write_text(JUDGES[form])
    source = {"path": str(Path("marking.py").absolute())}
    source = {"module": {"module": "marking"}, "given, with no file": {}}.get(how, source)
    function = importlib.import_module("marking").judge if "given" in how else None

    def load():
        judge = load_judge(JudgeSettings(name="q", **source), function)
        return judge.function({}), judge.version

    first = load()
    Path("deep/values.py").write_bytes(b"# The mark.\r\nMARK = 1  # Full.\r\n")
    assert load() == first
    mark(0)
    second = load()
    assert (first[0], second[0]) == (1, 0)
    assert not are_alike(first[1], second[1])
    assert load() == second


def test_a_function_in_a_notebook_covers_the_modules_that_it_names():
    cell = {}
    exec(JUDGES["from"], cell)
    first = evaluate("app.py", seeds=0, judges={"q": cell["judge"]})
    mark(0)
    with pytest.raises(SynthError, match="judge `q` changed"):
        evaluate("app.py", judges={"q": cell["judge"]}, resume=first.run_id)
    assert cell["judge"]({}) == 0


@pytest.mark.slow
def test_rescore_and_resume_notice_a_module_and_force_judges_anew():
    run_cli("eval")
    mark(0)
    assert "judge `q` changed" in run_cli("resume", "--seeds", 1, expect=1).stderr
    assert means(cli_json("rescore")) == {"q": 0, "q@1": 1}
    assert means(cli_json("rescore", "--force")) == {"q": 0, "q@1": 1, "q@2": 0}


@pytest.mark.slow
def test_a_moved_folder_changes_nothing(tmp_path, tmp_path_factory):
    old = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moving") / "old")
    run_cli("eval", cwd=old)
    new = old.rename(old.with_name("new"))
    assert means(cli_json("resume", "--seeds", 1, cwd=new)) == {"q": 1}


@pytest.mark.slow
def test_a_run_of_the_release_goes_on_and_is_covered_from_then():
    run_cli("eval")
    with closing(sqlite3.connect("traces/v3/synth_ai.db")) as store, store:
        store.execute(
            "UPDATE runs SET judges = ?, app_info = json_remove(app_info, '$.modules')",
            [json.dumps({"q": RELEASED_VERSION})],
        )
    assert means(cli_json("resume", "--seeds", 1)) == {"q": 1}
    mark(0)
    assert means(cli_json("rescore")) == {"q": 0, "q@1": 1}


@pytest.mark.slow
def test_a_changed_schema_file_is_a_changed_judge():
    judges = [{"name": "q", "builtin": "json_schema", "schema": "schema.json"}]
    Path("schema.json").write_text('{"type": "object"}')
    evaluate("app.py", seeds=0, judges=judges)
    Path("schema.json").write_text('{\n  "type": "object"\n}')
    evaluate("app.py", resume="latest")
    Path("schema.json").write_text('{"type": "array"}')
    with pytest.raises(SynthError, match="judge `q` changed"):
        evaluate("app.py", resume="latest")


@pytest.mark.slow
@pytest.mark.parametrize("first_line", ["", "import rules"])
def test_an_app_covers_a_module_imported_lazily_or_by_something_else(first_line):
    Path("app.py").write_text(first_line + APP)
    importlib.import_module("rules")
    evaluate("app.py", seeds=0)
    run_cli("resume")
    Path("rules.py").write_text("RIGHT = 0\n")
    with pytest.raises(SynthError, match=r"the app's code \(.*rules.py\) changed"):
        evaluate("app.py", resume="latest")
    assert evaluate("app.py", seeds=0).arms[0].official.mean == 0
