"""Whole runs: published files, templates by arm, doubts of the grader, and runs of other rules."""

import importlib.util
import json
import re
import shlex
import shutil
import sqlite3
from pathlib import Path

import pytest

from synth_ai import SynthError, evaluate
from synth_ai.datasets.settings import load_dataset_app
from tests.bench.driving import results, write_rows
from tests.model_server import ModelServer, refusal
from tests.support import FIXTURES, ROOT, cli_json, need, run_cli

STORIES = [
    {"body": f"Tom has {n}.", "question": "How many?", "answer": n, "meta": {"size": f"s{n % 2}"}}
    for n in range(4)
]
WHOLE = "{{ body }} {{ question }}"


def counts(request):
    seen = re.search(r"Tom has (\d)", request.prompt)
    return f"The answer is {seen[1]}, of 9." if seen else "Who knows?"


def run(server, table, rows=STORIES, **settings):
    dataset = {"path": write_rows(rows), **table}
    return evaluate(dataset=dataset, model="m", inference_url=server.url, seeds="all", **settings)


def whole_questions(name, row):
    """The parts that the model must have seen, and what it then says."""
    if name == "svamp.jsonl":
        return [row["Body"], row["Question"]], f"The answer is {row['Answer']:.0f} in 99 boxes."
    if name == "aqua.jsonl":
        texts, letter = [option[2:] for option in row["options"]], row["correct"]
    else:
        texts, letter = row["choices"], "ABCD"[row["answer"]]
    options = [f"{letter}. {text.strip()}\n" for letter, text in zip("ABCDE", texts, strict=False)]
    return [row["question"].strip(), *options], f"The answer is ({letter}) Vitamin C."


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mmlu_stem.jsonl", "aqua.jsonl", "svamp.jsonl"])
def test_the_documented_command_shows_the_model_the_whole_question(name, shared_data):
    shutil.copyfile(shared_data / "published" / name, name)
    known = [
        whole_questions(name, json.loads(line)) for line in Path(name).read_bytes().splitlines()
    ]

    def answer(request):
        shown = (said for parts, said in known if all(part in request.prompt for part in parts))
        return next(shown, "I was not told enough.")

    manual = (ROOT / "docs/datasets.md").read_text(encoding="utf-8")
    command = re.search(rf"^synth-ai (eval --dataset {name}.*)", manual, re.MULTILINE)[1]
    with ModelServer(answer) as server:
        words = shlex.split(command.replace("$URL", server.url), comments=True)
        (arm,) = cli_json(*words, "--concurrency", 8)["arms"]
    assert (arm["scored"], arm["official"]["mean"]) == (len(known), 1)


@pytest.mark.slow
def test_arms_with_their_own_templates_and_system_messages_pair_and_resume():
    Path("conf").mkdir()
    Path("conf/whole.j2").write_bytes(b"\xef\xbb\xbf{{ Body }}\r\n{{ question }}\r\n \r\n")
    write_rows(STORIES, "conf/d.jsonl")
    Path("conf/eval.toml").write_text(
        '[eval.dataset]\npath = "d.jsonl"\ntemplate = "{{ question }} {{ meta.size }}"\n'
        '[eval.arms.short]\n[eval.arms.whole]\ntemplate = "whole.j2"\nsystem = "Be brief."\n'
    )
    with ModelServer(counts, counts, counts, refusal(400), counts) as server:
        flags = ("--config", "conf/eval.toml", "--model", "m", "--inference-url", server.url)
        shown = run_cli("eval", *flags, "--dry-run").stdout
        run_cli("eval", *flags, "--group-by", "meta.size", "--repeats", 2, expect=3)
        Path("conf/whole.j2").unlink()
        summary = cli_json("resume")
    assert shown.endswith(
        "First prompt of `short`:\n  [user]\n    How many? s0\nFirst prompt of `whole`:\n"
        "  [system]\n    Be brief.\n  [user]\n    Tom has 0.\n    How many?\n"
    )
    assert server.requests[1].body["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Tom has 0.\nHow many?"},
    ]
    (comparison,) = summary["comparisons"]
    assert (comparison["pairs"], comparison["delta"]) == (4, 1)
    assert list(comparison["groups"]) == ["s0", "s1"]


def test_runs_with_other_templates_pair():
    with ModelServer(counts) as server:
        first = run(server, {"template": "{{ question }} {{ meta.size }}"})
        second = run(server, {"template": WHOLE}, STORIES[::-1], baseline=first.run_id)
    assert (second.comparisons[0].pairs, second.comparisons[0].delta, second.notes) == (4, 1, [])


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        ("Q: {{ q }}", "Q: {{ 7 }}\n\nA. x\nB. y\n\nAnswer with the letter of the correct option."),
        ("{{ q }}\n{{ lettered_options }}\nAnswer:", "{{ 7 }}\nA. x\nB. y\nAnswer:"),
        ("(A) {{ choices[0] }} (B) {{ row['choices'].1 }}{{ gap }}", "(A) x (B) y"),
    ],
)
def test_a_template_gets_the_options_unless_it_places_them(template, prompt):
    rows = [{"q": "{{ 7 }}", "gap": None, "choices": ["x", "y"], "answer": "B"}]
    with ModelServer("B") as server:
        assert run(server, {"template": template}, rows).arms[0].official.mean == 1
    assert server.requests[0].prompt == prompt


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ bdy }}", "line 1: .*'bdy' is undefined. The row's fields are 'body'"),
        ("{{ body }}{% if answer == 3 %}{{ meta.colour }}{% endif %}", "line 4: .*'colour'"),
        ("{{ body.title }}", "`title` is no field"),
        ("{{ body.__class__ }}", "unsafe"),
        ("{{ meta.clear() }}", "unsafe"),
        ("{% include 'sums.jsonl' %}", "no loader"),
        ("{{ body * 10**9 }}", "longer than the limit"),
        ("{{ body ", "not valid Jinja"),
        ("{body} {question}", "is no file, and names no field"),
        ("gone.j2", "Cannot read"),
        ("{{ 'Hi' }}", "the same prompt of every row"),
    ],
)
def test_a_faulty_template_of_any_arm_is_refused_before_any_request(template, message):
    with ModelServer() as server, pytest.raises(SynthError, match=message):
        run(server, {"template": WHOLE}, arms={"a": {}, "b": {"template": template}})
    assert not server.requests


def test_what_a_pre_rendered_prompt_cannot_take_is_refused():
    rows = [{"prompt": "<bos>?", "choices": ["x", "y"], "answer": "B"}]
    table = {"path": write_rows(rows), "pre_rendered": True}
    for more, message in (({}, "lacks its options"), ({"system": "Hi"}, "takes no `system`")):
        with pytest.raises(SynthError, match=message):
            load_dataset_app(table | more, None)
    load_dataset_app(table | {"template": "{{ prompt }}{{ lettered_options }}"}, None)


def test_an_arms_template_for_another_app_is_named_as_ignored(caplog):
    from synth_ai.config.layers import resolve_settings

    settings = resolve_settings(None, {"app_id": "mine", "arms": {"a": {"template": "x.j2"}}})
    assert not settings.arms["a"].env_config and "`template` is ignored" in caplog.text


def test_a_system_message_is_no_template_and_a_missing_file_is_no_message(caplog):
    table = {"path": write_rows(STORIES), "template": WHOLE}
    load_dataset_app(table | {"system": "Use {{ body }}."}, None)
    assert "sent as it is" in caplog.text
    with pytest.raises(SynthError, match="Cannot read"):
        load_dataset_app(table | {"system": "prompts/brief"}, None)


def test_wrong_answers_in_columns_are_pointed_out_and_so_is_a_gold_that_is_always_first(caplog):
    wrong = {"Incorrect Answer 1": "y", "Incorrect Answer 2": "z"}
    table = {"path": write_rows([{"prompt": f"Q{n}", "answer": "x", **wrong} for n in range(20)])}
    load_dataset_app(table, None)
    advised = re.search("--choices-field '(.*)'", caplog.text)[1]
    load_dataset_app(table | {"choices_field": advised}, None)
    assert "the right option is always A" in caplog.text


def test_bench_grades_options_apart_and_writes_the_prompt_that_it_sent():
    write_rows([{"q": "Prime?", "options": ["4", "7"], "answer": "7"}])
    with ModelServer("7, at 300 K") as server:
        flags = ("--dataset", "sums.jsonl", "--model", "m", "--inference-url", server.url)
        run_cli("bench", *flags, "--runs", 1, "--template", r"Q:\nis {{ q }} \neq")
    [row] = results("generations")
    assert row["prompt"] == server.requests[0].prompt
    assert row["prompt"].startswith("Q:\nis Prime? \\neq")
    assert (row["answer"], row["ground_truth_answer"], row["scorer_version"]) == ("B", "B", 101)


def test_worked_solutions_with_a_box_choose_math():
    need(importlib.util.find_spec("math_verify"), "needs the math extra")
    path = write_rows([{"problem": "?", "answer": r"Halve it: $\boxed{\frac12}$."}])
    assert load_dataset_app({"path": path}, None)[1]["grader"] == "math"


@pytest.mark.parametrize(("said", "is_doubted"), [("I say {}, surely", True), ("{}ia", False)])
def test_the_grader_is_doubted_when_most_wrong_replies_hold_the_gold(said, is_doubted):
    rows = [{"prompt": city, "answer": city} for city in ("Oslo", "Rome", "Bern")]
    with ModelServer("Oslo", lambda request: said.format(request.prompt)) as server:
        notes = run(server, {}, rows).notes
    assert bool(notes) is is_doubted
    for note in notes:
        assert note.startswith("67% of the replies") and "`text` may be at fault" in note
        assert 'Seed 1 has the gold "Rome" and the reply "I say Rome, surely"' in note


@pytest.mark.slow
def test_a_comparison_across_versions_gets_a_caution_and_a_replay_mends_it():
    rows = [{"prompt": row["body"], "answer": row["answer"]} for row in STORIES]
    with ModelServer(counts) as server:
        old = run(server, {"scorer_version": 100}, rows)
        new = run(server, {}, rows, baseline=old.run_id, replay=old.run_id)
    assert (old.arms[0].official.mean, new.arms[0].official.mean, len(server.requests)) == (0, 1, 4)
    caution = f"scorer_version 100, and run {new.run_id} by `number` of scorer_version 101"
    assert caution in " ".join(new.notes)
    assert caution in run_cli("compare", old.run_id, new.run_id).stdout


@pytest.mark.parametrize("name", ["eval", "bench"])
def test_a_run_that_1_1_0_left_unfinished_goes_on_with_its_requests_and_its_grader(name):
    """1.1.0 stored both runs, and the server refused all but their first requests."""
    recorded = FIXTURES / "datasets" / "unfinished-1.1.0"
    shutil.copyfile(recorded / "quiz.jsonl", "quiz.jsonl")
    with ModelServer("The answer is (A) Vitamin C.") as server:
        script = (recorded / "store.sql").read_text(encoding="utf-8")
        with sqlite3.connect("store.db") as store:
            store.executescript(script.replace("http://127.0.0.1:1/v1", server.url))
        store.close()
        refused = run_cli(
            *("resume", name, "--trace-db", "store.db", "--set", "dataset.scorer_version=101"),
            expect=1,
        )
        summary = cli_json("resume", name, "--trace-db", "store.db")
    assert "changed" in refused.stderr
    assert sorted(request.prompt for request in server.requests) == ["Q1", "Q2"]
    assert (summary["status"], summary["arms"][0]["official"]["mean"]) == ("complete", 1)
