"""A search finds what a reader sees, and nothing else, in the viewer and in the report."""

import html
import json
import re
from pathlib import Path

import pytest

from synth_ai import evaluate, task_app
from tests.model_server import ModelServer, says
from tests.support import run_cli
from tests.viewer.driving import seeds_of, viewing
from tests.viewer.samples import PIXEL, TOOLS
from tests.viewer.test_browser import watched

ANSWERS = [
    "That is False.",
    "A Cat sat.",
    "Нижний Новгород",
    "ZU\u0308RICH, Große Straße 5",
    "İSTANBUL, ΟΔΟΣ",
    'He said "a\\b"\nand left',
    *["Fine."] * 5,
]
# Each search, with the seeds that it finds and what it marks in them.
SEARCHES = {
    "False": {0: "False"},
    "cat": {1: "Cat"},
    "нижний": {2: "Нижний"},
    "Zürich": {3: "ZÜRICH"},
    "strasse 5": {3: "Straße 5"},
    "istanbul": {4: "İSTANBUL"},
    "οδοσ": {4: "ΟΔΟΣ"},
    '"a\\b" and': {5: '"a\\b"\nand'},
    "malmö": {6: "Malmö"},
    "whispered": {7: "whispered"},
    "too terse": {8: "Too terse"},
    "no opinion": {9: "no opinion"},
    "in picky": {9: "in picky"},
    "last words": {10: "Last words"},
    "on fire": {10: "on fire"},
    "choice 3": {3: "choice 3"},
    **{hidden: {} for hidden in ("iVBORw0", "mean_return", "assistant", "image_url", "object")},
}


@task_app("said", tasks=[{"n": n, "choices": [f"choice {n}"]} for n in range(len(ANSWERS))])
async def said(task, policy):
    image = {"type": "image_url", "image_url": {"url": PIXEL}}
    asked = [{"role": "user", "content": [{"type": "text", "text": f"{task['n']}"}, image]}]
    await policy.chat(asked, tools=[TOOLS[0] | {"strict": False}])
    if task["n"] == 7:
        await policy.chat("A whispered aside")
    if task["n"] == 10:
        await policy.chat("Last words")
        raise RuntimeError("it is on fire")
    return 1


def model(request):
    content = request.body["messages"][0]["content"]
    seed = int(content[0]["text"]) if isinstance(content, list) else -1
    if seed == 6:
        return says(tool_calls=[("go", json.loads('{"to": "Malm\\u00f6"}'))])
    return says(ANSWERS[seed])


def picky(payload):
    if payload["seed"] == 9:
        raise ValueError("no opinion")
    return {"score": 1, "reason": "Too terse.\0" if payload["seed"] == 8 else "Good."}


def run_said(trace_db):
    with ModelServer(model) as server:
        settings = {"model": "m", "inference_url": server.url, "seeds": "all", "retries": 0}
        evaluate(said, judges={"picky": picky}, trace_db=trace_db, **settings)


@pytest.mark.slow
def test_the_viewer_finds_and_marks_what_a_reader_sees(trace_db):
    run_said(trace_db)
    with viewing(trace_db) as viewer:
        for search, expected in SEARCHES.items():
            page = viewer.get("/runs/latest/rollouts", params={"q": search})
            marked = map(html.unescape, re.findall("<mark>([^<]*)", page.text))
            assert dict(zip(seeds_of(page), marked, strict=True)) == expected, search
        assert "<mark>Cat</mark>" in viewer.get("/runs/latest/rollouts/1?q=cat&at=1").text


@pytest.mark.slow
def test_the_report_finds_and_marks_the_same(browser):
    run_said("s.db")
    run_cli("export", "--trace-db", "s.db", "-o", "r.html")
    address = Path("r.html").absolute().as_uri()
    with watched(browser, address) as page:
        page.goto(address)
        for search, expected in SEARCHES.items():
            page.get_by_label("Search the transcripts").fill(search)
            found = {
                int(entry.get_attribute("data-seed")): entry.locator("mark").text_content()
                for entry in page.locator(".entry:not([hidden])").all()
            }
            assert found == {n: text.replace("\n", " ") for n, text in expected.items()}, search
