"""What a rollout's page makes of the conversations that agents really have."""

import html
import json
import re

import pytest

from synth_ai import evaluate, task_app
from tests.app_server import AppServer, scored
from tests.support import cli_json, run_cli
from tests.viewer.driving import text_of, viewing
from tests.viewer.samples import PIXEL, run_replies


def pages():
    """The latest run's first rollout without its raw reply, and the list of rollouts."""
    with viewing("s.db") as viewer:
        page = viewer.get("/runs/latest/seeds/0").text
        listed = text_of(viewer.get("/runs/latest/rollouts"))
    return re.sub('(?s)<details class="card" id="raw">.*?</details>', "", page), listed


@pytest.mark.parametrize(
    ("said", "parts", "gist"),
    [
        ("<think>a</think>go()\n<think>b</think>4", ["(a)", "go()", "(b)", "4"], "4"),
        ("a</think>\n\n4", ["(a)", "4"], "4"),
        ("Well. <think>a</think> 4", ["Well.", "(a)", "4"], "4"),
        ("<think>a</think>go()\n<think>b", ["(a)", "go()", "(b)"], "go()"),
        ("Write <think> first", ["Write &lt;think&gt; first"], "Write <think> first"),
        ("a.</think>4", ["(a.)", "4"], "4"),
        (
            "Use x.split('</think>')",
            ["Use x.split(&#39;&lt;/think&gt;&#39;)"],
            "Use x.split('</think>')",
        ),
        ("So </think> ends it", ["So &lt;/think&gt; ends it"], "So </think> ends it"),
        ("<think>`</think>`?</think>4", ["(`&lt;/think&gt;`?)", "4"], "4"),
        ("<think>a", ["(a)"], "(thinking, and no answer)"),
    ],
)
def test_only_thinking_is_folded_away(said, parts, gist):
    run_replies("s.db", [scored(1, messages=[{"role": "assistant", "content": said}])])
    page, listed = pages()
    found = re.findall('(</summary>)?<div class="text" dir="auto">([^<]*)', page)
    assert [f"({text})" if is_folded else text for is_folded, text in found] == parts
    assert f"1.000 {gist} " in listed


@pytest.mark.parametrize(
    ("role", "said", "look"),
    [
        ("assistant", 'Try re.sub(r"<think>.*?</think>", "", x).', "text"),
        ("assistant", "As in:\n```\n<think>\na\n</think>\n```", "code"),
        ("tool", '{"python": 3.10}', "code"),
        ("tool", '[1e3, -0, 1e999, {"a": 1, "a": 2}]', "code"),
        ("tool", '{"a": 1, "a": 2}', "code"),
        ("assistant", "| name | age |\n| Zoë  | —   |", "code"),
        ("assistant", "Results — so far:\n  a   1\n  bb  2", "code"),
        ("assistant", "Привет, мир.\nКак дела?", "text"),
    ],
)
def test_a_text_is_shown_as_it_was(role, said, look):
    run_replies("s.db", [scored(1, messages=[{"role": role, "content": said}])])
    [shown] = re.findall('<div class="(text|code)" dir="auto">([^<]*)', pages()[0])
    assert (shown[0], html.unescape(shown[1])) == (look, said)


def test_a_program_keeps_its_lines_and_a_result_names_its_tool():
    program = json.dumps({"path": "a.py", "code": "if x:\n    y()\n"})
    calls = [
        {"id": "1", "function": {"name": "write", "arguments": program}},
        {"id": "2", "function": {"name": "search", "arguments": "{}"}},
    ]
    results = [{"role": "tool", "tool_call_id": each, "content": "ok"} for each in "21"]
    run_replies(
        "s.db", [scored(1, messages=[{"role": "assistant", "tool_calls": calls}, *results])]
    )
    page, _ = pages()
    assert "code:\n  if x:\n      y()</div>" in page
    assert re.findall(r"tool · (\w+)", page) == ["search", "write"]


def test_an_image_in_an_observation_is_shown_wherever_it_lies():
    @task_app("maze", tasks=[0])
    def maze(task, policy, episode):
        for seen in (PIXEL, {"frame": PIXEL, "lives": 2}, {"views": [{"left": PIXEL}]}):
            episode.step(seen, "left", 0)
        return 1

    evaluate(maze, model="m", return_trace=False, trace_db="s.db")
    page, _ = pages()
    # Once in the conversation, and once among the steps.
    assert page.count(f'<img src="{PIXEL}"') == page.count("base64") == 6
    assert "lives" in page


def test_a_long_field_of_a_task_is_all_there():
    solution = "A step.\n" * 100 + "#### 18"
    with AppServer(lambda *_: 1, size=1, metadata=lambda _: {"solution": solution}) as app:
        evaluate(url=app.origin, model="m", trace_db="s.db")
    assert "A step.\n#### 18" in pages()[0]


@pytest.mark.slow
def test_a_task_is_shown_whole_with_its_info_and_is_no_message():
    @task_app("quiz", tasks=[{"choices": ["red", "green"], "shots": [PIXEL], "gold": "green"}])
    def quiz(task, policy):
        return {"score": 1, "info": {"read_as": "B"}}

    evaluate(quiz, trace_db="s.db")
    page, _ = pages()
    assert "• red\n• green" in page and f'<img src="{PIXEL}"' in page and page.count("base64") == 1
    assert re.search("(?s)<h2>Info</h2>.*read_as.*>B<", page) and "turn system" not in page
    said = run_cli("show", "--seed", 0, "--trace-db", "s.db").stdout
    assert 'choices=["red","green"]' in said and "Info: read_as=B" in said and "system" not in said
    assert cli_json("show", "--seed", 0, "--trace-db", "s.db")["rollouts"][0]["messages"] == []
