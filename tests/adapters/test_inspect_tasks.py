"""`eval inspect:...`, held to what Inspect itself gives with the same scripted model."""

import asyncio
import json
import sys
from collections import Counter
from pathlib import Path

import pytest

import synth_ai
from tests.adapters.peers import in_inspect, need_peer, place_tasks, served
from tests.adapters.scripted import answer
from tests.model_server import ModelServer, document, once_all_are_open, refusal
from tests.support import cli_json, exported, query, run_cli, started, wait_until

SHAPES = {
    "tasks.py@choices": {},
    "tasks.py@tools": {},
    "tasks.py@graded": {"grader": "strong"},
    "tasks.py@several": {},
    "inspect_evals/tau2_airline": {"user": "strong"},
}
MARKS = {"C": 1, "P": 0.5, "I": 0, "N": 0}


@pytest.fixture(autouse=True)
def model(isolated, monkeypatch):
    need_peer("inspect_ai", "inspect_evals")
    place_tasks(".")
    with ModelServer(answer) as server:
        monkeypatch.setenv("INFERENCE_URL", server.url)
        yield server


def run(task, **settings):
    settings = {"model": "weak", "seeds": "all", "concurrency": 4, **settings}
    return synth_ai.evaluate(f"inspect:tasks.py@{task}", **settings)


def scores(run_id="latest"):
    return {row["metadata"]["id"]: row["official_score"] for row in exported(run_id)}


def truth(every):
    return {f"q{n}": float(n % every != 0) for n in range(12)}


@pytest.mark.parametrize(("task", "roles"), SHAPES.items())
def test_each_sample_scores_as_in_inspect_itself(model, task, roles):
    epochs = 2 if "several" in task else 1
    cast = {role: served(name) for role, name in roles.items()}
    options = {"tasks": task, "model": served("weak"), "model_roles": cast, "epochs": epochs}
    seeds = "all"
    if "tau2" in task:  # Each of its samples takes seconds. Their ids count from 0, as seeds do.
        seeds = "0,1,7,8,11,12"
        options["sample_id"] = seeds.split(",")
    [theirs] = in_inspect(".", model.url, options)
    asked = Counter(request.body["model"] for request in model.requests)
    model.requests.clear()

    flags = [f"--set=roles.{role}.model={name}" for role, name in roles.items()]
    flags += ["--model=weak", f"--seeds={seeds}", "--concurrency=8", f"--repeats={epochs}"]
    summary = cli_json("eval", f"inspect:{task}", *flags, timeout=600)

    expected = {}
    for place, by_scorer in theirs["scores"].items():
        (_, first), *others = by_scorer.items()
        metrics = {}
        for name, value in others:
            values = value if isinstance(value, dict) else {"": value}
            metrics |= {f"{name}.{key}".rstrip("."): MARKS.get(v, v) for key, v in values.items()}
        expected[place] = MARKS.get(first, first), metrics
    assert {
        f"{row['metadata']['id']}/{row['repeat'] + 1}": (row["official_score"], row["metrics"])
        for row in exported()
    } == expected
    assert len({score for score, _ in expected.values()}) > 1
    assert Counter(request.body["model"] for request in model.requests) == asked
    stored = dict(query("SELECT model, count(*) FROM run_calls GROUP BY model"))
    assert stored == asked
    assert {role for [role] in query("SELECT role FROM run_calls")} == {"policy", *roles}
    assert not any("under test also" in warning for warning in summary["arms"][0]["warnings"])


def test_a_kill_in_mid_sample_resumes_and_replays(model):
    flags = ("inspect:tasks.py@tools", "--model=weak", "--seeds=0-4")
    Path("hold").touch()
    with started("eval", *flags):
        wait_until(Path("held").exists, "the tool", 120)
        wait_until(lambda: query("SELECT count(*) FROM run_calls") == [(7,)])
    Path("hold").unlink()

    resumed = cli_json("resume")

    assert resumed["status"] == "complete"
    assert scores() == {"q0": 0, "q1": 1, "q2": 1, "q3": 0, "q4": 1}
    assert len(model.requests) == 10
    assert resumed["arms"][0]["calls"]["replayed"] == 1
    assert not Path("logs").exists()


def test_a_graded_run_replays_whole(model):
    roles = {"grader": {"model": "strong"}}
    first = run("graded", roles=roles)
    model.requests.clear()

    again = run("graded", roles=roles, replay=first.run_id, replay_only=True)

    assert scores(again.run_id) == scores(first.run_id) == truth(3) | {"q4": 0.5}
    assert not model.requests


def test_arms_have_their_own_models_arguments_and_sampling(model):
    arms = {
        "weak": {"model": "weak"},
        "cold": {"model": "weak", "temperature": 0},
        "told": {"model": "strong", "env_config": {"system": "Be brief"}},
    }
    summary = run("plain", arms=arms, repeats=2, env_config={"shuffle": True}, group_by="parity")

    assert [arm.official.mean for arm in summary.arms] == pytest.approx([8 / 12, 8 / 12, 10 / 12])
    sent = Counter(
        (body["model"], body["temperature"], body["messages"][0]["content"][:8] == "Be brief")
        for body in (request.body for request in model.requests)
    )
    assert sent == {("weak", 0.5, False): 24, ("weak", 0, False): 24, ("strong", 0.5, True): 24}
    calls = "SELECT arm, model, count(DISTINCT position) FROM run_calls GROUP BY arm, model"
    assert set(query(calls)) == {("weak", "weak", 24), ("cold", "weak", 24), ("told", "strong", 24)}


@pytest.mark.parametrize(("settings", "split"), [({}, "test"), ({"split": "train"}, "train")])
def test_the_task_keeps_its_own_split_unless_one_is_given(model, settings, split):
    first = run("plain", seeds="0", env_config={"system": "Hi"}, **settings)
    synth_ai.evaluate(resume=first.run_id, seeds="0-1")

    said = [request.body["messages"][0]["content"] for request in model.requests]
    assert said == [f"Hi ({split})"] * 2


def test_inspect_holds_no_call_back(model):
    model.script = [once_all_are_open(60, answer)]

    assert run("plain", env_config={"count": 60}, concurrency=60, timeout=60).arms[0].scored == 60


@pytest.mark.parametrize("ids", [True, False])
def test_a_seed_is_the_same_sample_however_the_task_shuffles(ids):
    runs = [run("plain", env_config={"shuffle": True, "ids": ids}) for _ in range(2)]

    one, other = ([row["metadata"]["n"] for row in exported(each.run_id)] for each in runs)
    assert one == other
    assert (one if ids else sorted(one)) == list(range(12))


def test_choices_that_are_shuffled_anew_get_one_order(model):
    first = run("choices", env_config={"shuffle_choices": True})

    again = run("choices", env_config={"shuffle_choices": True}, replay=first.run_id)

    assert len(model.requests) == 12
    assert scores(again.run_id) == {n + 1: float(n % 3 != 0) for n in range(12)}
    assert len({row["metadata"]["target"] for row in exported()}) > 1


def test_metadata_that_differs_is_warned_of_and_the_run_still_resumes(caplog):
    first = run("unsteady", env_config={"what": "metadata"}, seeds="0")

    assert "gives sample `q7` other metadata with each load" in caplog.text
    assert synth_ai.evaluate(resume=first.run_id, seeds="0-1").arms[0].scored == 2


def test_a_task_that_differs_between_processes_does_not_resume():
    run("unsteady", env_config={"what": "process"}, seeds="0")
    assert "the data (seed 0)" in run_cli("resume", "--seeds=0-1", expect=1).stderr


def test_a_samples_error_is_a_failure_with_its_traceback_and_a_resume_replays_it(model):
    first = run("faulty")

    assert (first.arms[0].scored, first.arms[0].failed) == (3, 1)
    shown = run_cli("show", "--seed", 1).stdout
    assert 'raise KeyError("no such drawer")' in shown
    assert "What is 1 + 1?" in shown
    Path("mended").touch()
    assert synth_ai.evaluate(resume=first.run_id).status == "complete"
    assert len(model.requests) == 4


def test_a_timeout_stops_the_sample():
    Path("hang").touch()

    run("faulty", seeds="0,2,3", concurrency=1, timeout=5)

    outcomes = [(row["error_kind"], row["completion"]) for row in exported()]
    assert outcomes[1:] == [("timeout", None), (None, "6")]


def test_a_server_that_fails_is_no_wrong_answer_and_is_tried_only_as_the_run_says(model):
    model.script = [lambda request: refusal(500) if "1 + 1" in request.prompt else answer(request)]

    run("plain", seeds="0-2", retries=0)

    assert [row["error_kind"] for row in exported()] == [None, "model_error", None]
    assert len(model.requests) == 3


@pytest.mark.parametrize(
    ("usage", "counted"),
    [
        ({"prompt_tokens": 10, "completion_tokens": 3}, 3),
        ({"input_tokens": 10, "output_tokens": 3, "total_tokens": None}, 3),
        ({"total_tokens": 13}, None),
        ({}, None),
        (None, None),
    ],
)
def test_a_usage_that_lacks_a_count_fails_no_sample(model, usage, counted):
    model.script = [
        lambda request: document(json.loads(answer(request).parts[0]) | {"usage": usage})
    ]
    [arm] = run("plain").arms
    assert scores() == truth(3)
    assert arm.usage.output_tokens == (counted and 12 * counted)


def test_a_server_that_streams_unasked_and_names_no_model_fails_no_sample(model):
    model.script = ["2"]
    [arm] = run("plain", seeds="0-1").arms
    assert (arm.scored, arm.usage.input_tokens) == (2, 20)


def test_a_budget_stops_the_run_and_a_resume_pays_for_no_call_twice(model):
    first = run("tools", seeds="0-4", budget_tokens=35, concurrency=1)

    assert (first.status, len(model.requests)) == ("incomplete", 3)
    assert synth_ai.evaluate(resume=first.run_id, budget_tokens=1000).status == "complete"
    assert len(model.requests) == 10


def test_judges_see_the_answer_and_the_samples_metadata():
    def is_double(payload):
        return payload["completion"].endswith(str(2 * payload["task"]["n"]))

    summary = run("graded", judges={"double": is_double}, metadata={"parity": "odd"})

    assert summary.arms[0].judges["double"].mean == pytest.approx(4 / 6)
    assert "also graded its own answers" in str(summary)


@pytest.mark.parametrize("task", ["graded", "graded_early"])
def test_a_role_reaches_the_task_by_name_and_while_it_is_built(model, task):
    role, arguments = ("marker", {"grader": "synth/marker"}) if task == "graded" else ("grader", {})

    summary = run(task, seeds="1", roles={role: {"model": "strong"}}, env_config=arguments)

    assert query("SELECT role, model FROM run_calls") == [("policy", "weak"), (role, "strong")]
    assert not summary.arms[0].warnings


def test_a_model_that_the_task_names_itself_is_not_called(model, monkeypatch):
    with ModelServer(answer) as other:
        monkeypatch.setenv("LOCAL_BASE_URL", other.url)
        monkeypatch.setenv("LOCAL_API_KEY", "unused")
        with pytest.raises(synth_ai.SynthError, match="calls the model `openai-api/local/own`"):
            run("graded", env_config={"grader": served("own")}, concurrency=1)

    assert (len(model.requests), len(other.requests)) == (1, 0)


def test_inspects_cache_gives_no_arm_the_answers_of_another(model, monkeypatch):
    monkeypatch.setenv("INSPECT_CACHE_DIR", str(Path("cache").absolute()))

    run("cached", arms={"a": {}, "b": {"temperature": 1}}, concurrency=1)

    assert len(model.requests) == 4


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ("spread", "headline metric is `std`, which is not known to be a mean"),
        ("best_of", "combines epochs by `max`"),
        ("dict_first", "`n` is the official score"),
    ],
)
def test_a_headline_that_is_not_our_mean_is_named(task, said):
    assert said in str(run(task))
    assert said in run_cli("show").stdout


def test_a_value_that_is_no_number_is_a_failure_and_not_a_zero():
    run("unnumbered")

    assert [(row["official_score"], row["error_kind"]) for row in exported()] == [
        (1, None),
        (None, "unscored"),
        (None, "unscored"),
    ]


def test_a_config_finds_its_task_and_the_task_its_data_also_in_a_worker():
    Path("my evals").mkdir()
    place_tasks("my evals")
    Path("tasks.py").unlink()
    Path("my evals/sums.jsonl").write_text(json.dumps({"input": "What is 1 + 1?", "target": "2"}))
    Path("my evals/eval.toml").write_text('[eval]\napp_id = "inspect:tasks.py@from_file"\n')

    summary = cli_json("eval", "--config=my evals/eval.toml", "--model=weak", "--processes=1")

    assert summary["arms"][0]["official"]["mean"] == 1


def test_an_edited_task_does_not_resume():
    first = run("plain", seeds="0")
    Path("tasks.py").write_text(Path("tasks.py").read_text().replace("=0.5", "=0.7"))

    with pytest.raises(synth_ai.SynthError, match=r"the app's code \(.*tasks.py\)"):
        synth_ai.evaluate(resume=first.run_id, seeds="0-1")


def test_it_runs_on_a_callers_loop():
    running = synth_ai.aevaluate("inspect:tasks.py@plain", model="strong", seeds="all")

    assert scores(asyncio.run(running).run_id) == truth(6)


@pytest.mark.parametrize(
    ("address", "settings", "said"),
    [
        ("tasks.py@plane", {}, "has no task `plane`. It has: plain, choices"),
        ("tasks.py", {}, "needs a task's name"),
        ("gone.py@plain", {}, "There is no file gone.py"),
        ("gsm8k", {}, "names no task"),
        ("inspect_evals/tau2_airlines", {}, "no task `tau2_airlines`. Did you mean `tau2_airline`"),
        ("no_package/task", {}, "No installed package"),
        ("tasks.py@plain", {"env_config": {"cont": 3}}, "unexpected keyword argument 'cont'"),
        ("tasks.py@plain", {"env_config": {"count": 0}}, "empty"),
        ("tasks.py@docker", {}, "needs Docker"),
        ("tasks.py@own_role", {}, r"\[eval.roles.grader\]"),
        ("tasks.py@unsteady", {"env_config": {"what": "input"}}, "sample `q7` another `input`"),
        ("tasks.py@unsteady", {"env_config": {"what": "subset"}}, "other samples with each load"),
        ("tasks.py@plain", {"arms": {"a": {}, "b": {"env_config": {"count": 3}}}}, "different s"),
    ],
)
def test_what_cannot_run_is_said_before_any_call(model, monkeypatch, address, settings, said):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))  # With no Docker.

    with pytest.raises(synth_ai.SynthError, match=said):
        synth_ai.evaluate(f"inspect:{address}", model="weak", **settings)

    assert not model.requests
