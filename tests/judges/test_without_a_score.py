"""Apps that leave the score to judges, and judges that abstain."""

import csv
from pathlib import Path

import pytest

from synth_ai import evaluate, task_app
from tests.judges.test_builtin_llm import judge_at
from tests.model_server import ModelServer
from tests.support import cli_json, exported, free_port, run_cli, started, wait_for_port
from tests.viewer.driving import text_of, viewing

APP = """
from synth_ai import task_app

@task_app("essays", tasks=[{"n": n} for n in range(12)])
async def app(task, policy):
    await policy.chat(str(task["n"]))
    return {"metrics": {"n": task["n"]}} if task["n"] % 2 else None

def short(payload):
    seed = payload["seed"]
    return {"abstain": True, "reason": "off topic"} if seed < 2 else seed < 6
"""
CONFIG = (
    '[eval]\nseeds = "all"\nmodel = "m"\n[eval.judge.short]\npath = "app.py"\nfunction = "short"\n'
)


@pytest.fixture
def server():
    Path("app.py").write_text(APP)
    Path("run.toml").write_text(CONFIG)
    with ModelServer("An essay.") as server:
        yield server


def flags(server):
    return ["--config", "run.toml", "--inference-url", server.url]


def check(summary):
    [arm] = summary["arms"]
    judge = arm["judges"]["short"]
    assert (summary["score"], summary["status"], arm["scored"]) == ("short", "complete", 12)
    assert (arm["official"]["mean"], judge["mean"]) == (None, pytest.approx(0.4))
    assert (judge["abstained"], judge["errors"], judge["unjudged"]) == (2, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("more", [(), ("--processes", 1)])
def test_the_judge_leads(server, more):
    check(cli_json("eval", "app.py", *flags(server), *more))


@pytest.mark.slow
def test_a_served_app_may_give_no_score(server, monkeypatch):
    monkeypatch.setenv("ENVIRONMENT_API_KEY", "key-of-the-app")
    port = free_port()
    with started("serve", "app.py", "--port", port):
        wait_for_port(port)
        check(cli_json("eval", "--url", f"http://127.0.0.1:{port}", *flags(server)))


@pytest.mark.slow
def test_every_view_leads_with_the_judge(server):
    printed = run_cli("eval", "app.py", *flags(server)).stdout
    assert "Official mean" not in printed and "Abstained on 2 rollouts" in printed
    assert "0.400" in run_cli("runs").stdout
    assert "0.400" in run_cli("export", "--format", "markdown").stdout
    with viewing("traces/v3/synth_ai.db") as client:
        assert "0.400" in text_of(client.get("/"))
        assert "Abstained on 2 rollouts" in text_of(client.get("/runs/latest"))
        assert "off topic" in text_of(client.get("/runs/latest/seeds/0"))
    assert [each["seed"] for each in exported("--min-score", 1)] == [2, 3, 4, 5]
    rows = list(csv.DictReader(run_cli("export", "--format", "csv").stdout.splitlines()))
    assert [row["judge.short"] for row in rows[1:3]] == ["", "1.0"]


def test_a_gate_goes_by_the_judge(server):
    run_cli("eval", "app.py", *flags(server), "--fail-under", 0.4)
    assert "short mean" in run_cli("compare", "latest", "--fail-under", 0.5, expect=4).stdout


@pytest.mark.slow
def test_an_abstention_is_not_asked_again(server):
    Path("app.py").write_text(
        APP.replace("    seed =", "    open('asked', 'a').write('x')\n    seed =")
    )
    run_cli("eval", "app.py", *flags(server))
    check(cli_json("rescore"))
    check(cli_json("resume"))
    assert Path("asked").read_text() == "x" * 12


def silent():
    @task_app("silent", tasks=[{"n": n} for n in range(200)])
    async def app(task, policy):
        await policy.chat("Write.")

    return app


def test_without_a_judge_no_score_is_a_failure(server):
    result = evaluate(silent(), model="m", inference_url=server.url, seeds="0-2")
    assert result.arms[0].failed == 3 and "Only in a run with a judge" in str(result)


def test_a_race_is_decided_by_the_judge():
    with ModelServer(lambda request: request.body["model"]) as server:
        result = evaluate(
            silent(),
            arms={"a": {"model": "bad"}, "b": {"model": "good"}},
            judges={"good": lambda payload: payload["completion"] == "good"},
            inference_url=server.url,
            seeds="all",
            stop_when_decided=True,
            concurrency=2,
        )
    assert (result.status, result.comparisons[0].verdict) == ("decided", "better")
    assert result.comparisons[0].score == "good"


def test_a_judge_that_fails_leaves_such_a_run_incomplete(server):
    Path("app.py").write_text(APP.replace("seed < 6", "1 / (seed % 2)"))
    assert cli_json("eval", "app.py", *flags(server), expect=3)["status"] == "incomplete"


def test_a_model_abstains_only_if_it_may():
    with ModelServer('{"reason": "No reference.", "score": null}') as server:
        result = judge_at(server.url, {"prompt": "Right?", "may_abstain": True})()
    assert (result["abstain"], result["reason"]) == (True, "No reference.")
    assert "null" in server.requests[0].prompt


@pytest.mark.slow
def test_abstentions_are_named_in_a_verdict_and_leave_a_gate_open_if_they_are_all(server):
    [result] = cli_json("eval", "app.py", *flags(server), "--model", "a", "--model", "b")[
        "comparisons"
    ]
    assert "abstained on 2 of its replies and 2 of the baseline's" in result["sentence"]
    Path("app.py").write_text(APP.replace("seed < 2", "True"))
    [gate] = cli_json("eval", "app.py", *flags(server), "--fail-under", 0, expect=3)["gates"]
    assert not gate["decided"]


@pytest.mark.slow
def test_rescore_applies_or_names_every_setting(server):
    run_cli("eval", "app.py", *flags(server))
    summary = cli_json("rescore", "--set", "fail_under=0.9", "--set", "group_by=n", expect=4)
    assert summary["group_by"] == "n" and cli_json("show")["gates"] == summary["gates"]
    Path("run.toml").write_text(CONFIG.replace("seeds", "margin = 0.1\nseeds"))
    said = run_cli("rescore", "--config", "run.toml", "--set", "repeats=2", expect=4).stderr
    assert "keeps its own margin" in said and "no effect: repeats" in said


@pytest.mark.slow
@pytest.mark.parametrize("command", ["rescore", "resume"])
def test_no_score_is_taken_that_the_run_lacks(server, command):
    run_cli("eval", "app.py", *flags(server))
    said = run_cli(command, "--set", "score=shrot", expect=1).stderr
    assert "There is no score `shrot`" in said and "There are: official, short, n." in said
    assert cli_json("show")["score"] == "short"
    assert cli_json("rescore", "--set", "score=n")["score"] == "n"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["rescore", "resume"])
@pytest.mark.parametrize("setting", ["group_by", "cluster_by"])
def test_a_misspelt_key_is_refused_and_nothing_of_it_is_stored(server, command, setting, trace_db):
    store = ("--trace-db", trace_db)
    run_cli("eval", "app.py", *flags(server), *store)
    before = cli_json("show", *store)
    wrong = ("--set", f"{setting}=nn", "--set", "fail_under=2")
    assert "no task has the key `nn`" in run_cli(command, *wrong, *store, expect=1).stderr
    assert cli_json("show", *store) == before
    assert cli_json(command, "--set", f"{setting}=n", *store)[setting] == "n"
