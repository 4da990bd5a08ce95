"""The `pairwise` judge, against scripted models whose truth is known."""

import json
import re
from pathlib import Path

import pytest
from scipy import stats

from tests.model_server import ModelServer, refusal
from tests.support import cli_json, run_cli
from tests.viewer.driving import text_of, viewing

APP = """
from synth_ai import task_app

@task_app("essays", tasks=[{"n": n} for n in range(20)])
async def app(task, policy):
    await policy.chat(str(task["n"]))
"""
JUDGE = '[eval.judge.liked]\nbuiltin = "pairwise"\nmodel = "judge"\n'
# `new` wins 12 seeds, by a longer reply in 9 of them, loses 2 with a longer one, and ties 6.
QUALITY = {"old": [1] * 20, "new": [2] * 12 + [0] * 2 + [1] * 6, "same": [1] * 20}
ARMS = ("--model", "old", "--model", "new")


def fairly(a, b):
    return "tie" if a == b else "AB"[b > a]


class Models:
    def __init__(self):
        self.choose, self.failing = fairly, set()

    def __call__(self, request):
        model = request.body["model"]
        if model == "judge":
            a, b = re.findall(r"quality (\d)", request.body["messages"][1]["content"])
            return json.dumps({"reason": f"{a} and {b}", "winner": self.choose(a, b)})
        seed = int(request.prompt)
        if (model, seed) in self.failing:
            return refusal(400)
        length = 1 if model == "new" and seed < 3 else 9 if model == "new" else 5
        return f"quality {QUALITY[model][seed]} " + "word " * length


@pytest.fixture
def server():
    with ModelServer(Models()) as server:
        Path("app.py").write_text(APP)
        head = f'[eval]\napp_id = "app.py"\nseeds = "all"\ninference_url = "{server.url}"\n'
        Path("run.toml").write_text(head + JUDGE)
        Path("plain.toml").write_text(f'{head}[eval.judge.any]\nbuiltin = "regex"\npattern = "."')
        server.models = server.script[0]
        yield server


def judge_calls(server):
    return sum(request.body["model"] == "judge" for request in server.requests)


def preference(summary):
    return summary["arms"][-1]["judges"]["liked"]["preference"]


def check(summary):
    found = preference(summary)
    assert (found["wins"], found["ties"], found["losses"]) == (12, 6, 2)
    assert (found["win_rate"], found["verdict"], found["order_changed"]) == (0.75, "better", 0)
    assert found["longer_won"] == pytest.approx(9 / 14)
    assert found["ci"][0] > 0.5 and found["p_value"] < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("more", [(), ("--processes", 1), ("--concurrency", 1)])
def test_two_arms(server, trace_db, more):
    summary = cli_json("eval", "--config", "run.toml", *ARMS, "--trace-db", trace_db, *more)
    check(summary)
    reference = stats.ttest_1samp([1] * 12 + [0] * 2 + [0.5] * 6, 0.5)
    assert preference(summary)["ci"] == pytest.approx(reference.confidence_interval())
    assert summary["comparisons"][0]["p_value"] == pytest.approx(reference.pvalue)
    assert judge_calls(server) == 40
    with viewing(trace_db) as client:
        assert "12 won, 6 tied, 2 lost" in text_of(client.get("/runs/latest"))


@pytest.mark.slow
def test_repeats_are_no_new_seeds(server):
    once, thrice = (cli_json("eval", "--config", "run.toml", *ARMS, "--repeats", n) for n in (1, 3))
    assert preference(thrice)["wins"] == 36
    assert preference(thrice)["ci"] == pytest.approx(preference(once)["ci"])


@pytest.mark.slow
def test_a_judge_that_always_picks_the_first_reply_gives_a_half_and_a_warning(server):
    server.models.choose = lambda a, b: "A"
    summary = cli_json("eval", "--config", "run.toml", *ARMS)
    found = preference(summary)
    assert (found["win_rate"], found["order_changed"], found["ties"]) == (0.5, 1, 20)
    assert found["verdict"] == "inconclusive"
    assert "changed its answer with the order of the replies in 100%" in run_cli("show").stdout


@pytest.mark.slow
def test_equal_replies_cost_nothing(server):
    summary = cli_json("eval", "--config", "run.toml", "--model", "old", "--model", "same")
    assert (preference(summary)["ties"], judge_calls(server)) == (20, 0)


@pytest.mark.slow
def test_against_an_earlier_run_with_a_gate(server):
    run_cli("eval", "--config", "plain.toml", "--model", "old", "--name", "old")
    new = ("eval", "--config", "run.toml", "--fail-on-regression")
    check(cli_json(*new, "--model", "new", "--baseline", "old", "--name", "new"))
    check(cli_json("compare", "old", "new"))
    worse = cli_json(*new, "--model", "old", "--baseline", "new", expect=4)
    assert (preference(worse)["win_rate"], preference(worse)["verdict"]) == (0.25, "worse")


@pytest.mark.slow
def test_two_stored_runs_and_a_change_of_baseline(server):
    for model in QUALITY:
        run_cli("eval", "--config", "plain.toml", "--model", model, "--name", model)
    Path("judge.toml").write_text(JUDGE)
    assert "--baseline" in run_cli("rescore", "new", "--config", "judge.toml", expect=1).stderr
    check(cli_json("rescore", "new", "--config", "judge.toml", "--baseline", "old"))
    check(cli_json("rescore", "new"))
    assert judge_calls(server) == 40
    refused = run_cli("compare", "same", "new", "--score", "liked", expect=1)
    assert "says nothing of" in refused.stderr
    again = cli_json("rescore", "new", "--baseline", "same")
    check(again)
    assert "same" in preference(again)["baseline"]


@pytest.mark.slow
def test_a_budget_stops_it_and_a_resume_pays_for_nothing_twice(server):
    flags = ("--budget-tokens", 600, "--concurrency", 2)
    run_cli("eval", "--config", "run.toml", *ARMS, *flags, expect=3)
    assert judge_calls(server) < 40
    check(cli_json("resume", "--budget-tokens", "none"))
    assert len(server.requests) == 80


@pytest.mark.slow
def test_a_replay_asks_nothing(server):
    run_cli("eval", "--config", "run.toml", *ARMS, "--name", "first")
    check(cli_json("eval", "--config", "run.toml", *ARMS, "--replay", "first", "--replay-only"))
    assert len(server.requests) == 80


@pytest.mark.slow
def test_a_failed_baseline_is_no_win_and_its_retry_is_judged(server):
    server.models.failing = {("old", 12), ("old", 13)}
    summary = cli_json("eval", "--config", "run.toml", *ARMS, expect=3)
    assert [preference(summary)[key] for key in ("wins", "ties", "losses")] == [12, 6, 0]
    assert summary["comparisons"][0]["lost_pairs"] == 2
    server.models.failing = set()
    check(cli_json("resume"))


def test_one_arm_is_refused_before_any_rollout(server):
    result = run_cli("eval", "--config", "run.toml", "--model", "old", expect=1)
    assert "needs replies to compare with" in result.stderr and not server.requests


@pytest.mark.slow
def test_a_gate_waits_for_a_baseline_that_is_unfinished(server):
    old = ("eval", "--config", "plain.toml", "--model", "new", "--name", "old")
    run_cli(*old, "--budget-tokens", 30, expect=3)
    new = ("eval", "--config", "run.toml", "--model", "old", "--baseline", "old", "--name", "new")
    [gate] = cli_json(*new, "--fail-on-regression", expect=3)["gates"]
    assert "of the baseline's 20 rollouts are still to be run" in gate["message"]
    run_cli("resume", "old", "--budget-tokens", "none")
    assert preference(cli_json("rescore", "new", expect=4))["win_rate"] == 0.25
    assert "It was the baseline of" in run_cli("runs", "delete", "old").stderr
    assert "needs its baseline" in run_cli("rescore", "new", expect=1).stderr
