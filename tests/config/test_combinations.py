"""Settings that meet: arms and models, seeds and repeats, a flag and itself."""

import logging
from pathlib import Path

import pytest

from synth_ai import evaluate
from synth_ai.config.arms import resolve_arms
from synth_ai.config.assignments import parse_assignments
from synth_ai.config.layers import resolve_settings
from tests.model_server import ModelServer
from tests.support import cli_json, query, run_cli, strict_json

APP = """
from synth_ai import task_app

@task_app("ask", tasks=["a", "b", "c"])
async def ask(task, policy):
    return (await policy.chat(policy.config.get("prompt", "plain"))).text == "4"
"""
ARMS = """
[arms.terse]
policy_config = {prompt = "terse"}
[arms.kind]
policy_config = {prompt = "kind"}
"""


@pytest.fixture(autouse=True)
def notices(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("synth_ai"), "propagate", True)
    Path("app.py").write_text(APP)


def arms_of(text, **given):
    Path("eval.toml").write_text(text)
    arms = resolve_arms(resolve_settings(Path("eval.toml"), given))
    return {arm.name: arm.model for arm in arms}


@pytest.mark.slow
def test_every_arm_runs_with_every_model_and_resumes():
    Path("eval.toml").write_text('model = ["a", "b"]' + ARMS)
    with ModelServer("4") as server:
        run_cli("eval", "app.py", "--seeds", 0, "--inference-url", server.url)
        summary = cli_json("resume", "--seeds", "0-1")
    assert [arm["name"] for arm in summary["arms"]] == ["terse/a", "terse/b", "kind/a", "kind/b"]
    sent = sorted((request.prompt, request.body["model"]) for request in server.requests)
    assert sent == sorted([(prompt, model) for prompt in ("terse", "kind") for model in "ab"] * 2)


@pytest.mark.parametrize("key", ["model", "policy.model", "policy_config.model"])
def test_a_model_means_the_same_wherever_it_is_named(key):
    text = f'{key} = ["a", "b"]\n[arms.x]\n[arms.own]\n{key} = "c"\n[arms.y]\n{key} = ["d", "e"]'
    assert arms_of(text) == {"x/a": "a", "x/b": "b", "own": "c", "y/d": "d", "y/e": "e"}


@pytest.mark.parametrize(
    ("text", "given", "arms", "warning"),
    [
        (ARMS, {"model": ["a", "b"]}, {"a": "a", "b": "b"}, "the file's arms (terse, kind)"),
        ('[arms.x]\nmodel = "c"', {"model": ["a"]}, {"x": "c"}, "do not use `a`: x"),
        ('model = ["a", "b"]\n[arms.x]\nmodel = "c"', {}, {"x": "c"}, "every arm names"),
        ('model = ["a", "b"]\npolicy_config.model = "c"', {}, {"a": "a", "b": "b"}, "`c` is not"),
        ('model = ["a", "b"]', {"policy_config": {"model": "c"}}, {"default": "c"}, ""),
        ('model = ["a", "b"]' + ARMS, {"model": ["c"]}, {"terse": "c", "kind": "c"}, ""),
        ('model = ["a", "a"]', {}, {"a": "a", "a#2": "a"}, ""),
    ],
)
def test_no_model_or_arm_is_dropped_in_silence(text, given, arms, warning, caplog):
    assert arms_of(text, **given) == arms
    assert warning in caplog.text if warning else not caplog.text


def test_evaluate_combines_and_resumes_with_the_same_arguments():
    with ModelServer("4") as server:
        given = {"model": ["a", "b"], "arms": {"x": {}, "y": {}}, "inference_url": server.url}
        first = evaluate("app.py", seeds="0", **given)
        again = evaluate("app.py", seeds="0-1", resume=first.run_id, **given)
    assert {arm.name: arm.scored for arm in again.arms} == {"x/a": 2, "x/b": 2, "y/a": 2, "y/b": 2}


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("eval --url a --url=b", "--url"),
        ("bench --runs 1 --repeats 2", "--runs / --repeats"),
        ("runs delete x --trace-db a --trace-db b", "--trace-db"),
        ("task-app serve none --port 1 --port 2", "--port"),
        ("eval none --model a --model b -v -v --name --name", None),
    ],
)
def test_a_flag_of_one_value_given_twice_warns(line, flag):
    said = run_cli(*line.split(), "--help").stderr
    warning = f"Warning: {flag} takes one value, and was given 2 times. Only the last counts.\n"
    assert said == (warning if flag else "")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("False", False), ("True", True), ("None", None), ("null", None), (".5", 0.5)],
        *[
            ("-.5", -0.5),
            ('{"a": [null, true]}', {"a": [None, True]}),
            ("[0.5, null]", [0.5, None]),
        ],
        *[("{'a': False}", {"a": False}), ('"False"', "False"), ("none", "none"), ("007", "007")],
        *[("{question}", "{question}"), ("[INST] hi", "[INST] hi"), ("{1, 2}", "{1, 2}")],
    ],
)
def test_set_reads_a_value_as_what_it_plainly_is(text, value):
    assert repr(parse_assignments([f"a.b={text}"])["a"]["b"]) == repr(value)


@pytest.mark.parametrize("text", ["False", "true", "None", ".5", "1.10", '{"a": 1}'])
def test_set_keeps_a_name_as_it_was_typed(text):
    settings = resolve_settings(None, parse_assignments([f"name={text}", f"split={text}"]))
    assert (settings.name, settings.split) == (text, text)


def test_set_warns_of_broken_json_and_of_a_key_given_twice(caplog):
    assert parse_assignments(["a={on:false}", "b=1", "b=2"]) == {"a": "{on:false}", "b": 2}
    assert "--set a: the value is not valid JSON" in caplog.text
    assert "--set b is given more than once" in caplog.text


@pytest.mark.parametrize(
    "line",
    [
        "eval app.py --seeds 0 --set policy_config.seed=7",
        "eval app.py --seeds 0 --set policy_config.extra_body.seed=7",
        "eval --dataset q.jsonl --seeds 0 --set policy_config.seed=7",
        "eval --dataset q.jsonl --seeds 0 --set dataset.extra_body.seed=7",
        "bench --dataset q.jsonl --seed 7 --set policy_config.seed=7",
    ],
)
def test_repeats_count_the_seed_up_once_and_a_boolean_is_sent(line):
    Path("q.jsonl").write_text('{"prompt": "2+2", "answer": "4"}\n')
    thinking = "policy_config.chat_template_kwargs.enable_thinking=False"
    with ModelServer("4") as server:
        more = ["--repeats", 8, "--model", "m", "--inference-url", server.url, "--set", thinking]
        run_cli(*line.split(), *more)
    assert sorted(request.body["seed"] for request in server.requests) == list(range(7, 15))
    assert server.requests[0].body["chat_template_kwargs"]["enable_thinking"] is False


@pytest.mark.slow
def test_only_a_resume_that_adds_slots_to_scores_is_an_extension():
    def extensions(**given):
        evaluate("app.py", resume="latest", **given)
        return len(strict_json(query("SELECT extra FROM runs")[0][0]).get("extended_at", []))

    with ModelServer("4") as server:
        evaluate("app.py", seeds="0-1", model="m", inference_url=server.url)
        counts = [extensions(), extensions(seeds="0"), extensions(seeds="2"), extensions(repeats=2)]
    assert counts == [0, 0, 1, 2]
