"""The slips of an ordinary week: each is named, and the advice that is printed works."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.model_server import ModelServer, document
from tests.support import run_cli, strict_json

APP = """
from synth_ai import task_app

@task_app("quiz", tasks=list("abcdefg"))
async def quiz(task, policy):
    reply = await policy.chat(task)
    return reply.text == "yes"
"""


@pytest.fixture
def server():
    Path("quiz.py").write_text(APP)
    with ModelServer("yes") as server:
        yield server


def evaluate(url, *flags, expect=0):
    return run_cli("eval", "--model", "m", "--inference-url", url, *flags, expect=expect)


def advice(result):
    return shlex.split(re.search("To go on: synth-ai (.*)", result.stderr)[1])


@pytest.mark.slow
def test_a_forgotten_await_is_named_and_the_mended_app_resumes(server):
    Path("quiz.py").write_text(APP.replace("await ", ""))
    failed = evaluate(server.url, "--seeds", "3", "--retries", "0", expect=3)
    assert "Is an `await` missing?" in failed.stdout
    details = re.search("`synth-ai (show .*)`", failed.stdout)[1].split()
    assert 'quiz.py", line 7' in run_cli(*details).stdout

    Path("quiz.py").write_text(APP)
    summary = strict_json(run_cli(*advice(failed), "--json").stdout)
    # No call was stored, so for all that is known the app asked a model by other means.
    [arm], [note] = summary["arms"], summary["notes"]
    assert (arm["official"]["mean"], arm["scored_after_error"]) == (1, 1)
    assert note.startswith("1 rollout scored only after an error of the app, which may have")


@pytest.mark.slow
def test_the_server_is_free_to_change_only_until_a_rollout_has_scored(server):
    with ModelServer(document({"error": {"message": "no such model"}}, 404)) as wrong:
        stopped = evaluate(wrong.url, "--seeds", "0", expect=1)
        assert "To go on" not in stopped.stderr
        run_cli("resume", "--inference-url", server.url)
        assert len(server.requests) == 1
        refused = run_cli("resume", "--inference-url", wrong.url, expect=1)
    assert "since the setting `inference_url` changed" in refused.stderr


def test_no_rollout_is_stored_under_another_models_name(server):
    evaluate(server.url, "--seeds", "0")
    refused = run_cli("resume", "--seeds", "1", "--set", "model=other", "--allow-changed", expect=1)
    assert "cannot change" in refused.stderr
    assert [request.body["model"] for request in server.requests] == ["m"]


@pytest.mark.slow
def test_a_mended_judge_goes_on_by_the_printed_command(server):
    Path("j.py").write_text("def judge(payload):\n    return payload['answr']\n")
    Path("j.toml").write_text('[eval.judge.j]\npath = "j.py"\n')
    evaluate(server.url, "--seeds", "0-1")
    assert "has no judges" in run_cli("rescore", expect=1).stderr
    broken = run_cli("rescore", "--config", "j.toml", expect=3)
    assert "judging 2 stored rollouts" in broken.stderr

    Path("j.py").write_text("def judge(payload):\n    return 0.25\n")
    summary = strict_json(run_cli(*advice(broken), "--json").stdout)
    assert (summary["status"], summary["arms"][0]["judges"]["j"]["mean"]) == ("complete", 0.25)


def test_a_misspelt_sampling_key_and_the_default_seeds_are_pointed_out(server):
    keys = ("temprature", "max_new_tokens", "top_n", "system_prompt", "top_p", "retries")
    flags = [f"--set=policy_config.{key}=1" for key in keys]
    said = evaluate(server.url, *flags, "--dry-run").stderr
    assert re.findall(r"config\.(\w+)` is not sent.* `(\w+)`", said) == [
        ("max_new_tokens", "max_tokens"),
        ("temprature", "temperature"),
    ]
    assert "Using the first 5 of 7 tasks" in said
    assert evaluate(server.url, "--limit", "5", "--dry-run").stderr == ""


def test_a_model_server_given_as_the_app_is_pointed_out():
    missing = document({"error": {"code": 404, "message": "File Not Found"}}, 404)
    with ModelServer(missing) as server:
        result = run_cli("eval", "--url", server.url, "--model", "m", expect=1)
    assert "A model's server goes in --inference-url" in result.stderr
    assert [request.method for request in server.requests].count("POST") == 1


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        ("evl", 2, "Did you mean 'eval'?"),
        ("eval prompts.toml", 1, "with --config"),
        ("eval sums.CSV", 1, "with --dataset"),
        ("runs", 1, "`synth-ai eval` makes one"),
        ("export -o results.xlsx", 2, "No format ends in .xlsx"),
    ],
)
def test_a_slip_on_the_command_line_is_named(args, code, message):
    assert message in run_cli(*args.split(), expect=code).stderr


@pytest.mark.slow
def test_one_arm_can_be_shown_and_exported(server):
    evaluate(server.url, "--model", "other", "--seeds", "0-1")
    lines = run_cli("export", "latest:other", "--format", "chat").stdout.splitlines()
    assert [json.loads(line)["metadata"]["arm"] for line in lines] == ["other", "other"]
    shown = strict_json(run_cli("show", "latest:m", "--seed", "1", "--json").stdout)
    assert [(each["arm"], each["seed"]) for each in shown["rollouts"]] == [("m", 1)]
    assert "covers every arm" in run_cli("export", "latest:m", "-o", "r.md", expect=2).stderr
    assert [
        arm["name"] for arm in strict_json(run_cli("show", "latest:m", "--json").stdout)["arms"]
    ] == ["m"]
    assert "has no seed" in run_cli("show", "--seed", 2**70, expect=1).stderr
