"""The manual is true: its examples run, its links lead somewhere, and its reference is current.

A page's blocks run in order, in a folder that `synth-ai init` made, against a scripted model. A
block whose first line is `# NAME.EXT`, or that follows `<!-- file: NAME -->`, is saved as that
file. One that follows `<!-- not run: WHY -->` is left out.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from docs import generate_commands
from synth_ai.config.layers import resolve_settings
from synth_ai.config.settings import ArmSettings, Settings
from tests.gateway.vendor import Adder, speaks
from tests.model_server import ModelServer, document, usage
from tests.sandbox.driving import need_bubblewrap
from tests.support import ROOT, need, query, run_cli

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"(?:<!-- (.*?) -->\n+)?^```(\w+)\n((?s:.*?))^```", re.MULTILINE)
FIRST_PAGE = ROOT / "docs/getting-started.md"
RUNNABLE = ("sh", "python", "toml", "sql")


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_of(page):
    return [
        (note, language, text)
        for note, language, text in BLOCK.findall(page.read_text(encoding="utf-8"))
        if note.startswith("file: ") or (language in RUNNABLE and not note.startswith("not run: "))
    ]


def answer(request):
    whole = {**usage(10, 1), "choices": [{"message": {"role": "assistant", "content": "positive"}}]}
    return "Surely positive" if request.body.get("stream") else document(whole)


def execute(*command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path}
    result = subprocess.run(
        command, env=environment, input="", capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, f"{command[-1]}\n{result.stdout}\n{result.stderr[-2000:]}"
    assert "unknown key" not in result.stderr
    return result.stdout


def follow(page, model, caplog):
    """Does what the page says, and returns what its commands printed."""
    printed = ""
    with ModelServer(model) as server:
        for note, language, written in blocks_of(page):
            text = written.replace("http://127.0.0.1:8000/v1", server.url)
            if "examples/" in text and not Path("examples").exists():
                shutil.copytree(ROOT / "examples", "examples")
            if named := re.match(r"file: (\S+)", note) or re.match(r"# (\S+\.\w+)\n", text):
                Path(named[1]).write_text(text, encoding="utf-8")
            elif language == "sh":
                assert not re.search(r"\b(ray|pip)\b", text), "this would reach the network"
                printed += execute("bash", "-euo", "pipefail", "-c", text)
            elif language == "python":
                Path("example.py").write_text(text, encoding="utf-8")
                execute(sys.executable, "example.py")
            elif language == "sql":
                run_cli("eval")
                assert query(text)
            elif "eval" in tomllib.loads(text):
                Path("example.toml").write_text(text, encoding="utf-8")
                resolve_settings(Path("example.toml"), {})
                assert "unknown key" not in caplog.text
    return printed


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks_of(page) and page != FIRST_PAGE], ids=name_of
)
def test_examples_run(page, caplog):
    if page.name == "sandbox.md":
        need_bubblewrap()
    run_cli("init")
    follow(page, answer, caplog)


@pytest.mark.slow
def test_the_first_page_leads_from_an_empty_folder_to_the_verdict_that_it_shows(caplog):
    need(importlib.util.find_spec("openai"), "needs the `openai` package")
    adder = Adder()

    def model(request):
        number = int(re.search(r"\d+", request.body["messages"][0]["content"])[0])
        is_wrong = request.body["model"] == "small" and number % 3 == 0
        return speaks("No idea.") if is_wrong else adder(request)

    blocks = BLOCK.findall(FIRST_PAGE.read_text(encoding="utf-8"))
    (verdict,) = (text for _, language, text in blocks if language == "text")
    assert verdict in follow(FIRST_PAGE, model, caplog)


def anchors_of(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    headings = re.findall(r"^#+ (.*)", re.sub(r"\]\(.*?\)", "", prose), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`.*?`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [name_of(page) for page in PAGES[1:] if f"({name_of(page)})" not in readme] == []


def test_the_command_reference_is_current():
    assert generate_commands.PAGE.read_text(encoding="utf-8") == generate_commands.reference()


def test_the_command_reference_has_every_option_of_every_command():
    sections = generate_commands.reference().split("\n## `")[1:]
    for context in generate_commands.contexts():
        name = context.command_path.removeprefix("synth-ai ")
        for flag in re.findall(r"^  (?:-\w, )?(--[\w-]+)", context.get_help(), re.MULTILINE):
            if flag != "--help":
                section = next(each for each in sections if re.match(rf"{name}( [^a-z]|`)", each))
                assert re.search(rf"{flag}(?![\w-])", section), (name, flag)


def test_every_setting_is_listed_and_marked_if_an_arm_takes_it():
    page = (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8")
    keys = " ".join(re.findall(r"^\| (`.*?) \|", page, re.MULTILINE))
    unstored = ("grid", "judge", "task_app_url")
    assert set(re.findall(r"`(\w+)`", keys)) == {*Settings.model_fields, *unstored}
    assert set(re.findall(r"`(\w+)` \*", keys)) == set(ArmSettings.model_fields)
