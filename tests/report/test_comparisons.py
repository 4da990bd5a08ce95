"""Intervals, arms, verdicts, early stopping and gates, through whole runs."""

import asyncio
import math
import random
import re
from collections import Counter

import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from synth_ai import SynthError, evaluate, task_app
from tests.app_server import AppServer, costing
from tests.model_server import refusal
from tests.support import cli_json, query, run_cli


def scripted(score, size=40, tasks=None, **options):
    """An app whose result is `score(model, seed, repeat)`."""
    tasks = tasks or [{"n": n, "half": n % 2, "source": n // 10} for n in range(size)]

    @task_app("scripted", tasks=tasks, **options)
    async def app(task, policy, episode):
        result = score(policy.model, task["n"], episode.repeat)
        return await result if asyncio.iscoroutine(result) else result

    return app


def ten_against_two(model, seed, _):
    return seed >= 10 if model == "a" else seed not in (10, 11)


def run(app, model=("a", "b"), **settings):
    return evaluate(app, model=list(model), **{"seeds": "all", "concurrency": 8, **settings})


@pytest.mark.slow
def test_repeats_are_averaged_within_a_seed_and_give_pass_at_k():
    once = run(scripted(lambda _, seed, __: seed < 5, 10), "a").arms[0].official
    alike = run(scripted(lambda _, seed, __: seed < 5, 10), "a", repeats=8).arms[0].official
    assert (alike.n, alike.rollouts, alike.ci) == (10, 80, once.ci)
    assert once.pass_at_k is None
    app = scripted(lambda _, seed, repeat: repeat < 3, 2)
    mixed = run(app, "a", repeats=10).arms[0].official
    assert mixed.pass_at_k["5"] == pytest.approx(0.9167, abs=5e-5)
    assert mixed.pass_hat_k["3"] == pytest.approx(1 / 120)


def test_groups_and_clusters(trace_db):
    app = scripted(lambda _, seed, __: seed < 20)
    plain = run(app, "a", group_by="source", trace_db=trace_db).arms[0]
    assert {label: g.mean for label, g in plain.groups.items()} == {"0": 1, "1": 1, "2": 0, "3": 0}
    assert plain.groups["0"].ci == pytest.approx((0.7225, 1), abs=5e-5)
    [clustered] = cli_json("show", "--cluster-by", "source", "--trace-db", trace_db)["arms"]
    assert clustered["official"]["ci"][0] < plain.official.ci[0] - 0.1


def test_an_interval_that_cannot_be_known_is_null():
    [arm] = run(scripted(lambda *_: 37.5, 1), "a").arms
    assert (arm.official.mean, arm.official.ci) == (37.5, None)


@pytest.mark.slow
def test_arms_run_side_by_side_in_balanced_order():
    played = []
    run(scripted(lambda *slot: played.append(slot) or 1, 12), "abc", concurrency=1)
    assert [seed for _, seed, _ in played] == sorted(list(range(12)) * 3)
    places = Counter((model, place % 3) for place, (model, _, _) in enumerate(played))
    assert set(places.values()) == {4}
    run(scripted(lambda *slot: 1, 20), "ab")  # Three arms get a ranking in place of the seeds.
    shown = run_cli("show").stdout
    assert re.findall(r"^\d+ +([ab]) ", shown, re.MULTILINE) == list("ab") * 15
    assert "tokens" not in shown


@pytest.mark.slow
def test_pass_fail_arms_get_exact_mcnemar(trace_db):
    live = run(scripted(ten_against_two), trace_db=trace_db)
    [result] = live.comparisons
    assert (result.verdict, result.method, result.pairs, result.delta) == (
        "better",
        "mcnemar",
        40,
        0.2,
    )
    assert result.p_value == pytest.approx(0.0386, abs=5e-5)
    assert (result.flips.better_seeds, result.flips.worse_seeds) == (list(range(10)), [10, 11])
    store = ["--trace-db", trace_db]
    assert cli_json("compare", *store)["comparisons"] == live.to_dict()["comparisons"]
    turned = run_cli("compare", "--lower-is-better", *store).stdout
    assert "b is worse than a (+0.200" in turned


@pytest.mark.slow
def test_repeats_that_agree_settle_no_more_than_one_rollout_does():
    app = scripted(lambda model, seed, _: model == "a" or seed >= 4, 8)
    for repeats in (1, 2, 5):
        [result] = run(app, repeats=repeats).comparisons
        assert (result.verdict, result.method) == ("inconclusive", "mcnemar")
        assert result.p_value == pytest.approx(0.125)
    mixed = scripted(lambda model, seed, repeat: model == "a" or seed + repeat >= 4, 8)
    assert run(mixed, repeats=2).comparisons[0].method == "t"


@pytest.mark.slow
def test_other_scores_get_a_t_test_on_seed_means_with_holms_correction():
    def score(model, seed, repeat):
        return random.Random(f"{model}{seed}{repeat}").random() * 0.8 + 0.06 * "abc".index(model)

    results = run(scripted(score), "abc", repeats=3).comparisons
    means = {m: [sum(score(m, s, r) for r in range(3)) / 3 for s in range(40)] for m in "abc"}
    tests = [stats.ttest_rel(means[model], means["a"]) for model in "bc"]
    corrected = multipletests([test.pvalue for test in tests], method="holm")[1]
    assert [result.p_value for result in results] == pytest.approx(corrected)
    assert results[1].ci == pytest.approx(tuple(tests[1].confidence_interval()))


def test_the_corrected_p_value_decides():
    summary = run(scripted(ten_against_two), "abc", group_by="half")
    for result in summary.comparisons:
        assert result.p_value_raw < 0.05 < result.p_value
        assert result.verdict == "inconclusive"
        assert f"about {result.pairs_needed} seeds" in result.sentence
        assert [(g.pairs, g.p_value) for g in result.groups.values()] == [
            (20, pytest.approx(0.875))
        ] * 2


@pytest.mark.parametrize(("wins", "could_overturn"), [(7, True), (25, False)])
def test_lost_pairs_are_counted_and_weighed(wins, could_overturn):
    def score(model, seed, _):
        return float("nan") if model == "b" and seed >= 37 else model == "b" or seed >= wins

    [result] = run(scripted(score)).comparisons
    assert (result.verdict, result.pairs, result.lost_pairs) == ("better", 37, 3)
    assert result.lost_could_overturn == could_overturn == ("could overturn" in result.sentence)


@pytest.mark.parametrize(
    ("whole", "lost"), [(False, "12 repeats"), (True, "1 pair and 12 repeats")]
)
def test_a_win_that_failed_repeats_made_is_doubted(whole, lost):
    def score(model, seed, repeat):
        is_right = (seed + repeat) % 2 == 0  # Both are right half the time.
        fails = (seed < 12 and not is_right) or (whole and seed == 12)
        return float("nan") if model == "b" and fails else is_right

    [result] = run(scripted(score, 30), repeats=2, retries=0).comparisons
    assert (result.verdict, result.lost_pairs, result.lost_repeats) == ("better", whole, 12)
    assert result.lost_could_overturn
    assert f"Failures cost {lost}, which could overturn this." in result.sentence


def test_one_failed_repeat_does_not_put_a_clear_win_in_doubt():
    def score(model, seed, repeat):
        return float("nan") if (model, seed, repeat) == ("b", 0, 0) else model == "b"

    [result] = run(scripted(score, 30), repeats=2, retries=0).comparisons
    assert "Failures cost 1 repeat, too few to change this." in result.sentence


def test_a_rank_that_failed_repeats_made_is_doubted():
    def score(model, seed, repeat):
        return float("nan") if (model, repeat) == ("c", 1) else repeat == 0

    summary = run(scripted(score, 12), "abc", repeats=2, retries=0, max_error_rate=1)
    assert [row.standing for row in summary.ranking] == ["best", "worse", "worse"]
    assert "Failures could change the rank of a, b." in summary.notes


def test_arms_at_two_urls_are_compared_on_tokens_and_cost_too():
    with (
        AppServer(lambda *_: costing(1, 100, 10, 0.01)) as old,
        AppServer(lambda seed, _: costing(1, 60, 10, 0.004) if seed else refusal(400)) as new,
    ):
        arms = {"old": {"url": old.origin}, "new": {"url": new.origin, "env_config": {"x": 1}}}
        [result] = evaluate(model="m", arms=arms).comparisons
        assert (result.tokens_delta, result.cost_usd_delta) == (-40, pytest.approx(-0.006))
        assert ["x" in server.bodies[0]["env"]["config"] for server in (old, new)] == [False, True]
        old.metadata, new.metadata = lambda seed: {"q": seed}, lambda seed: {"q": -seed}
        with pytest.raises(SynthError, match="seed 1 is one task in"):
            evaluate(model="m", arms=arms)


@pytest.mark.slow
def test_two_runs_a_baseline_and_gates(trace_db):
    store = ["--trace-db", trace_db]
    app = scripted(lambda *slot: {"score": ten_against_two(*slot), "metrics": {"turns": slot[1]}})
    run(app, "b", name="good", trace_db=trace_db)
    worse = evaluate(app, model="a", baseline="latest", name="bad", trace_db=trace_db)
    [result] = worse.comparisons
    assert (result.baseline, result.arm, result.pairs, result.verdict) == (
        "good",
        "bad",
        40,
        "worse",
    )
    assert (
        cli_json("compare", "good", "bad", *store)["comparisons"] == worse.to_dict()["comparisons"]
    )
    gate = ["--fail-on-regression", *store]
    assert "Gate FAILED" in run_cli("compare", "good", "bad", *gate, expect=4).stdout
    run_cli("compare", "good", "bad", *gate, "--margin", 0.1)
    run_cli("compare", "bad", "good", *gate)
    assert cli_json("compare", "--score", "turns", *store)["comparisons"][0]["delta"] == 0
    assert "`turns`?" in run_cli("compare", "--score", "turn", *store, expect=1).stderr
    assert "nothing to be compared" in run_cli("compare", "good", *store, expect=1).stderr


@pytest.mark.slow
def test_fail_under_and_the_order_of_exit_codes(tiny):
    run_cli("eval", "--fail-under", 0.66)
    assert "0.666667, is under 0.67" in run_cli("eval", "--fail-under", 0.67, expect=4).stdout
    run_cli("eval", "--fail-under", 0.7, "--score", "exact")
    run_cli("eval", "--fail-under", 0.1, "--score", "misspelt", expect=4)
    run_cli("eval", "--fail-under", 0.9, "--set", "env_config.faults.0=aborted", expect=3)


@pytest.mark.slow
def test_runs_whose_seeds_mean_different_tasks_are_refused(tiny):
    played = []
    run(scripted(lambda *_: 1), "a", name="first")
    shuffled = scripted(lambda *slot: played.append(slot), tasks=[{"n": 39 - n} for n in range(40)])
    with pytest.raises(SynthError, match="seed 0 is a different task"):
        run(shuffled, "a", baseline="first")
    assert (played, query("SELECT count(*) FROM runs")) == ([], [(1,)])
    evaluate("tiny", name="train")
    evaluate("tiny", name="test", split="test")
    assert "different splits" in run_cli("compare", "train", "test", expect=1).stderr
    assert "different apps" in run_cli("compare", "first", "test", expect=1).stderr


def race_score(model, seed, _):
    """`b` wins 30% of the seeds and loses 5%. `c` is the baseline over again."""
    luck = random.Random(seed).random()
    return luck > 0.3 if model in "ac" else not 0.3 < luck < 0.35


@pytest.mark.slow
def test_a_decided_comparison_stops_on_seeds_counted_in_their_stored_order(trace_db):
    async def losses_are_slow(model, seed, repeat):
        score = race_score(model, seed, repeat)
        await asyncio.sleep(0.1 if model == "b" and not score else 0)
        return score

    settings = {"stop_when_decided": True, "trace_db": trace_db}
    serial = run(scripted(race_score, 2000), **settings, concurrency=1)
    summary = run(scripted(losses_are_slow, 2000), **settings, concurrency=32)
    [result], [expected] = summary.comparisons, serial.comparisons
    assert (summary.status, result.verdict, result.method) == ("decided", "better", "anytime-valid")
    assert (result.pairs, result.ci, result.p_value) == (
        expected.pairs,
        expected.ci,
        expected.p_value,
    )
    assert result.ci[0] > 0
    assert result.flips.better_seeds[-1] > 1000
    assert serial.arms[1].scored < expected.pairs + 20
    stored = cli_json("compare", "--trace-db", trace_db)
    assert stored["comparisons"] == summary.to_dict()["comparisons"]
    again = evaluate(scripted(race_score, 2000), resume="latest", trace_db=trace_db)
    assert (again.status, again.arms[1].scored) == ("decided", summary.arms[1].scored)


@pytest.mark.slow
def test_each_arm_stops_when_it_is_decided_and_failures_are_skipped():
    def score(model, seed, repeat):
        return float("nan") if model == "b" and seed % 5 == 0 else race_score(model, seed, repeat)

    summary = run(scripted(score, 600), "abc", stop_when_decided=True, max_error_rate=0.5)
    better, level = summary.comparisons
    assert (summary.status, better.verdict, level.verdict) == ("complete", "better", "inconclusive")
    assert better.lost_pairs > 0
    assert better.p_value == pytest.approx(2 * better.p_value_raw)
    assert [arm.scored > 500 for arm in summary.arms] == [True, False, True]


@pytest.mark.slow
def test_a_race_against_a_stored_run_on_a_judge():
    judges = {"j": lambda p: p["response"]["metrics"]["details"]["info"]}
    app = scripted(lambda *slot: {"score": 0, "info": race_score(*slot)}, 600)
    run(app, "b", judges=judges)
    summary = run(app, "a", judges=judges, baseline="latest", score="j", stop_when_decided=True)
    assert (summary.status, summary.comparisons[0].verdict) == ("decided", "worse")


@pytest.mark.slow
def test_a_race_needs_its_scores_in_range():
    app = scripted(lambda *slot: 10 * race_score(*slot), 600)
    with pytest.raises(SynthError, match="outside the score_range of 0 to 1"):
        run(app, stop_when_decided=True)
    [result] = run(app, stop_when_decided=True, score_range=[0, 10]).comparisons
    assert result.ci[0] < result.delta < result.ci[1]
    assert result.delta > 1


def test_a_judges_agreement_with_the_official_score():
    judges = {"strict": lambda payload: payload["seed"] < 10}
    judge = (
        run(scripted(lambda _, seed, __: seed < 20), "a", judges=judges).arms[0].judges["strict"]
    )
    assert (judge.pearson, judge.spearman, judge.kappa) == pytest.approx((3**-0.5, 3**-0.5, 0.5))


@pytest.mark.slow
def test_a_comparison_on_a_judge_that_changed_says_so():
    def lenient(payload):
        return 1

    def strict(payload):
        return 0

    app, on_judge = scripted(lambda *_: 1, 4), {"baseline": "first", "score": "j"}
    run(app, "a", judges={"j": lenient}, name="first")
    assert run(app, "b", judges={"j": lenient}, **on_judge).notes == []
    [note] = run(app, "b", judges={"j": strict}, **on_judge).notes
    assert "Judge `j` had other code" in note
    assert cli_json("compare", "first", "latest")["notes"] == [note]
    assert cli_json("compare", "first", "latest", "--score", "official")["notes"] == []


@pytest.mark.slow
def test_a_race_is_open_again_once_a_judge_has_scored_what_it_had_missed():
    is_mended = False

    def judge(payload):
        score = payload["response"]["metrics"]["details"]["info"]
        return score if is_mended or payload["seed"] % 2 else None

    app = scripted(lambda model, seed, _: {"score": 0, "info": (model == "b") == seed % 2}, 200)
    settings = {"stop_when_decided": True, "max_per_minute": 6000, "max_error_rate": 0.9}
    first = run(app, judges={"j": judge}, score="j", **settings)
    assert (first.status, first.comparisons[0].verdict) == ("decided", "better")
    is_mended = True
    again = evaluate(app, judges={"j": judge}, resume="latest")
    assert (again.status, again.comparisons[0].verdict) == ("incomplete", "inconclusive")


@pytest.mark.slow
def test_one_lost_pair_could_overturn_a_race_that_stopped_at_its_threshold():
    lost = []

    def score(model, seed, repeat):
        if model == "b" and not lost and race_score("a", seed, repeat):
            lost.append(seed)
            return float("nan")
        return race_score(model, seed, repeat)

    [result] = run(scripted(score, 600), stop_when_decided=True, concurrency=1).comparisons
    assert (result.verdict, result.lost_pairs, result.lost_could_overturn) == ("better", 1, True)


@pytest.mark.parametrize("numbers", [0, 1])
def test_a_metric_that_is_no_number_is_an_error_that_holds_up_its_gate(numbers):
    app = scripted(
        lambda _, seed, __: {"score": 1, "metrics": {"m": 1 if seed < numbers else math.nan}}, 4
    )
    summary = run(app, "a", score="m", fail_under=0.5)
    assert summary.arms[0].metrics["m"].errors == 4 - numbers and not summary.gates[0].decided


@pytest.mark.parametrize("fails", [False, True])
def test_a_note_says_why_pass_at_k_stops_short(fails):
    def score(_, seed, repeat):
        return float("nan") if fails and (seed, repeat) == (0, 0) else repeat < 2

    summary = run(scripted(score, 10), "a", repeats=3, retries=0)
    assert list(summary.arms[0].official.pass_at_k) == ["1", "2", "3"][: 3 - fails]
    note = "pass@k stops at k = 2, since a seed has a score in only 2 of its 3 repeats."
    assert summary.notes == [note] * fails


def test_a_regression_gate_names_any_score_but_the_official_one():
    app = scripted(lambda model, *_: {"score": 1, "metrics": {"tidy": model == "a"}})
    [gate] = run(app, score="tidy", fail_on_regression=True).gates
    assert (gate.passed, gate.message) == (False, "On tidy, b is worse than a.")
