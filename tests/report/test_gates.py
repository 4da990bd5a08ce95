"""Gates and verdicts where they meet baselines, judges, early stopping and extensions."""

import signal
from pathlib import Path

import pytest

from synth_ai import evaluate
from tests.support import cli_json, query, run_cli, started, wait_until

APP = """
import os
from synth_ai import task_app

@task_app("app", tasks=list(range(400)))
async def app(task, policy):
    passes = int(os.environ.get(policy.model, policy.model.strip("p")))  # Of every 20.
    return task % 20 < passes
"""
JUDGE = """
import os, time

def judge(payload):
    if payload["seed"] in range(1, int(os.environ.get("ERRS_UP_TO", 0))):
        raise ValueError("cannot tell")
    return payload["metrics"]["mean_return"]

def stuck(payload):
    while not os.path.exists("go"):
        time.sleep(0.01)
    return 1
"""
JUDGED = {"judge": {"q": {"path": "q.py"}}, "score": "q"}


@pytest.fixture(autouse=True)
def project(isolated, monkeypatch):
    Path("app.py").write_text(APP)
    Path("q.py").write_text(JUDGE)
    monkeypatch.setenv("small", "11")
    monkeypatch.setenv("large", "19")


def run(model, seeds="0-99", **settings):
    return evaluate("app.py", model=model, seeds=seeds, **settings)


def verdicts(summary):
    return [(each.baseline, each.arm, each.verdict) for each in summary.comparisons]


@pytest.mark.slow
@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_arms_meet_their_namesakes(order, stops, monkeypatch):
    run(["small", "large"][::order], name="n1")
    gated = {"baseline": "n1", "fail_on_regression": True, "stop_when_decided": stops}
    assert [gate.passed for gate in run(["small", "large"], **gated).gates] == [True, True]
    monkeypatch.setenv("large", "11")
    summary = run(["small", "large"], name="n2", **gated)
    expected = [("n1:small", "n2:small", "inconclusive"), ("n1:large", "n2:large", "worse")]
    assert (verdicts(summary), summary.notes) == (expected, [])
    assert [gate.passed for gate in summary.gates] == [True, False]
    for runs in (["n1", "n2"], ["n2"]):
        again = cli_json("compare", *runs, "--fail-on-regression", expect=4)
        assert again["comparisons"] == summary.to_dict()["comparisons"]
        assert [arm["name"] for arm in again["arms"]] == [
            "n1:small",
            "n1:large",
            "n2:small",
            "n2:large",
        ]


@pytest.mark.slow
def test_an_arm_without_a_namesake_meets_the_first_and_a_named_arm_meets_all():
    run(["small", "large"], name="n1")
    summary = run(["p5", "large"], name="n2", baseline="n1")
    assert [each.baseline for each in summary.comparisons] == ["n1:small", "n1:large"]
    assert "has no arm `p5`" in summary.notes[0]
    summary = run(["small", "large"], baseline="n1:large")
    assert ([each.baseline for each in summary.comparisons], summary.notes) == (
        ["n1:large"] * 2,
        [],
    )
    assert run("large", baseline="n1").comparisons[0].baseline == "n1:large"


@pytest.mark.slow
def test_errors_of_the_gated_score_count_as_failures(monkeypatch):
    monkeypatch.setenv("ERRS_UP_TO", "100")
    flags = ["--model", "p20", "--seeds", "0-99", "--set", "judge.q.path=q.py", "--fail-under", 0.9]
    result = run_cli("eval", *flags, "--score", "q", expect=3)
    assert "Gate not decided" in result.stdout and "`q` failed on 99 of 100" in result.stdout
    assert "synth-ai rescore" in result.stderr
    assert "Gate passed" in run_cli("resume", "--max-error-rate", 0.99).stdout
    assert run("p20", judge=JUDGED["judge"], fail_under=0.9).status == "complete"
    assert run(["p20", "p19"], **JUDGED).status == "incomplete"


@pytest.mark.slow
def test_a_baseline_that_its_judge_failed_on_passes_nothing(monkeypatch):
    monkeypatch.setenv("ERRS_UP_TO", "100")
    assert run("p20", name="n1", **JUDGED).status == "complete"
    monkeypatch.setenv("ERRS_UP_TO", "0")
    [gate] = run("p5", name="n2", baseline="n1", fail_on_regression=True, **JUDGED).gates
    assert (gate.passed, gate.decided) == (False, False)
    run_cli("compare", "n1", "n2", "--fail-on-regression", expect=3)
    run_cli("rescore", "n1")
    run_cli("compare", "n1", "n2", "--fail-on-regression", expect=4)


@pytest.mark.slow
def test_a_decided_run_still_needs_its_score(monkeypatch):
    monkeypatch.setenv("ERRS_UP_TO", "200")
    summary = run(["p0", "p20"], "all", stop_when_decided=True, **JUDGED)
    assert (summary.comparisons[0].verdict, summary.status) == ("better", "incomplete")
    assert evaluate(resume="latest", max_error_rate=0.9).status == "decided"


@pytest.mark.slow
def test_a_decided_run_that_is_stopped_while_judging_is_interrupted():
    flags = ["--model", "p0", "--model", "p20", "--seeds", "all", "--stop-when-decided"]
    judge = ["--set", "judge.q.path=q.py", "--set", "judge.q.function=stuck"]
    with started("eval", *flags, *judge) as process:
        process.stderr.readline()
        wait_until(lambda: cli_json("show")["comparisons"][0]["verdict"] == "better")
        process.send_signal(signal.SIGTERM)
        printed = process.communicate()[0]
    assert (process.returncode, query("SELECT status FROM runs")) == (130, [("interrupted",)])
    arm = cli_json("show")["arms"][0]
    assert arm["judges"]["q"]["unjudged"] == arm["scored"] > 0
    assert "are not judged by `q` yet" in printed
    Path("go").touch()
    assert cli_json("resume")["status"] == "decided"


@pytest.mark.slow
def test_a_race_goes_on_until_it_knows_about_the_margin():
    for margin, passes in ((0.5, False), (0.95, True)):
        gated = {"stop_when_decided": True, "fail_on_regression": True, "margin": margin}
        summary = run(["p20", "p4"], "all", **gated)
        low, high = summary.comparisons[0].ci
        assert (summary.status, summary.gates[0].passed) == ("decided", passes)
        assert not low <= -margin <= high


@pytest.mark.slow
def test_a_decided_run_passes_no_gate_on_the_rollouts_that_did_not_fail():
    Path("app.py").write_text(APP.replace("< passes", "< passes and 1 / (task % 2)"))
    flags = ["--model", "p0", "--model", "p20", "--seeds", "all", "--stop-when-decided"]
    summary = cli_json("eval", *flags, "--retries", 0, "--fail-on-regression", expect=3)
    assert (summary["status"], summary["gates"][0]["decided"]) == ("decided", False)


@pytest.mark.slow
def test_comparing_one_run_gates_each_of_its_arms_and_needs_its_score(monkeypatch):
    run(["p14", "p20"])
    assert "of p14, 0.7, is under" in run_cli("compare", "--fail-under", 0.9, expect=4).stdout
    monkeypatch.setenv("ERRS_UP_TO", "37")
    assert run(["p14", "p20"], judge=JUDGED["judge"]).status == "complete"
    assert "`q` failed on 36 of 100" in run_cli("compare", "--score", "q", expect=3).stdout


@pytest.mark.slow
def test_second_chances_show_in_the_list_the_verdict_and_a_later_runs_notes(monkeypatch):
    Path("app.py").write_text(APP.replace("< passes", "< passes or 1 / int(os.environ['again'])"))
    monkeypatch.setenv("again", "0")
    run("p12", "0-19", name="n1", retries=0)
    monkeypatch.setenv("again", "1")
    evaluate(resume="n1")
    assert "1.000 (0.600 first try)" in run_cli("runs").stdout
    summary = run("p12", "0-19", baseline="n1")
    assert summary.notes[0].startswith("n1: 8 rollouts scored only after")
    assert "8 rollouts that had a second chance" in summary.comparisons[0].sentence


@pytest.mark.slow
def test_an_arm_finds_its_namesake_when_one_run_has_fewer_models():
    Path("eval.toml").write_text('[eval]\nmodel = ["small", "large"]\narms = { a = {}, b = {} }')
    evaluate("app.py", config="eval.toml", name="both")
    one = evaluate("app.py", model="large", arms={"a": {}, "b": {}}, baseline="both")
    assert [each.baseline for each in one.comparisons] == ["both:a/large", "both:b/large"]


@pytest.mark.slow
def test_a_gate_follows_the_corrected_verdict():
    # Six losses and no win: p is 0.031 alone, and twice that beside another arm.
    summary = run(["p20", "p14", "p19"], "0-19", fail_on_regression=True)
    close = summary.comparisons[0]
    assert (close.ci[1] < 0, close.verdict, summary.gates[0].passed) == (True, "inconclusive", True)
    summary = run(["p20", "p14"], fail_on_regression=True, margin=0.25)
    assert "p14 is worse than p20 (" in summary.comparisons[0].sentence
    assert summary.gates[0].message.startswith("p14 is worse than p20, but not shown to be by more")


@pytest.mark.slow
@pytest.mark.parametrize("more", [{"seeds": "0-139"}, {"seeds": "0-139", "repeats": 2}])
def test_a_comparison_that_was_extended_allows_for_the_look(more):
    [first] = run(["p10", "p11"], "0-39").comparisons
    assert f"{first.pairs_needed_by_extending} in all by extending" in first.sentence
    assert first.pairs_needed < first.pairs_needed_by_extending
    [extended] = evaluate(resume="latest", **more).comparisons
    [planned] = run(["p10", "p11"], **more).comparisons
    assert (planned.verdict, extended.verdict) == ("better", "inconclusive")
    assert extended.method == f"anytime-valid {planned.method}" and extended.ci[0] < 0
    assert "extended after a look" in extended.sentence
    assert evaluate(resume="latest", seeds="all").comparisons[0].verdict == "better"


@pytest.mark.slow
def test_resuming_is_no_look_and_nor_is_an_extension_before_the_other_run_began():
    run(["p10", "p11"], "0-139", max_per_minute=1, budget_seconds=0.2)
    lifted = {"max_per_minute": "none", "budget_seconds": "none"}
    assert evaluate(resume="latest", **lifted).comparisons[0].method == "mcnemar"
    run("p10", "0-9", name="n1")
    evaluate(resume="n1", seeds="0-19")
    assert not run("p11", "0-39", name="n2", baseline="n1").comparisons[0].is_extended
    evaluate(resume="n1", seeds="0-39")
    assert cli_json("compare", "n1", "n2")["comparisons"][0]["is_extended"]
