"""What labels do to a run's figures, comparisons and gates."""

import json
from collections import Counter
from pathlib import Path

import pytest
from statsmodels.stats.inter_rater import cohens_kappa

from tests.labels.essays import APP, answer, give, judge, run, sample
from tests.model_server import ModelServer, refusal
from tests.support import cli_json, run_cli
from tests.viewer.driving import links_of, text_of, viewing


def by_strata(rows, passed_share):
    """The judge fails no right reply, so the truth is what it passes times its precision."""
    passed = [row["label"] == "yes" for row in rows if row["completion"] != "wrong"]
    return passed_share * sum(passed) / len(passed)


@pytest.mark.slow
def test_labels_correct_a_lenient_judge(trace_db):
    store = ("--trace-db", trace_db)
    run(*store, models=["sly"])
    assert judge(*store)["corrected"] is None
    give(rows := sample(100, *store), *store)
    found = judge(*store)
    assert found["mean"] == pytest.approx(0.9)
    assert found["corrected"]["mean"] == pytest.approx(by_strata(rows, 0.9))
    low, high = found["corrected"]["ci"]
    assert low < found["corrected"]["mean"] < high < 0.85 and found["corrected"]["labels"] == 100
    said = Counter(row["completion"] for row in rows)
    counts = [said["right"], said["wrong, charming"], 0, said["wrong"]]
    assert list(found["agreement"]["confusion"].values()) == counts
    kappa = cohens_kappa([counts[:2], counts[2:]]).kappa
    assert found["agreement"]["kappa"] == pytest.approx(kappa)
    seeds = [each["seed"] for each in found["agreement"]["disagreements"]]
    assert seeds and all(5 <= seed % 10 < 9 for seed in seeds)
    with viewing(trace_db) as client:
        page = client.get("/runs/latest")
        link = next(each for each in links_of(page) if f"/seeds/{seeds[0]}" in each)
        assert "wrong, charming" in text_of(client.get(link))
    for command in (["show"], *(["export", "--format", each] for each in ("markdown", "html"))):
        assert "Corrected by 100 labels" in run_cli(*command, *store).stdout


@pytest.mark.slow
def test_with_every_rollout_labelled_it_is_their_mean():
    run("--repeats", 2, models=["sly"], seeds="0-29")
    give(sample(100))
    assert judge()["corrected"]["mean"] == pytest.approx(0.5)


@pytest.mark.slow
def test_labels_survive_rescoring_and_correct_the_new_judge():
    run(seeds="0-59")
    give(sample(60))
    Path("app.py").write_text(APP.replace('"charming" in', '"wrong" in'))
    found = cli_json("rescore")["arms"][0]["judges"]["kind"]
    assert (found["mean"], found["corrected"]["mean"]) == (1, pytest.approx(0.5))


@pytest.mark.slow
def test_labels_that_were_picked_count_for_agreement_only():
    run(seeds="0-59")
    give([{"seed": seed, "label": 1} for seed in range(0, 60, 10)])
    assert (judge()["agreement"]["labels"], judge()["corrected"]) == (6, None)
    assert "6 labels not drawn at random" in run_cli("show").stdout


@pytest.mark.slow
def test_a_draw_that_is_partly_blank_counts_once_it_is_whole():
    run(seeds="0-99")
    give(sample(20))
    before, rows = judge()["corrected"], sample(30)
    give([row | {"label": ""} for row in rows[:2]] + rows[2:])
    assert (judge()["agreement"]["labels"], judge()["corrected"]) == (48, before)
    assert "partly blank counts for agreement only" in run_cli("show").stdout
    assert len(run_cli("labels", "sample", "--again").stdout.splitlines()) == 3
    give(rows)
    assert judge()["corrected"]["labels"] == 50


@pytest.mark.slow
def test_a_draw_from_part_of_a_run_is_no_sample_of_the_whole():
    run("--name", "part", seeds="0-39")
    give(sample(30))
    with ModelServer(answer) as server:
        summary = cli_json(
            "resume", "--seeds", "0-199", "--inference-url", server.url, "--allow-changed"
        )
    [arm] = summary["arms"]
    assert arm["judges"]["kind"]["corrected"] is None
    give(sample(arm["labels"]["undrawn"]))
    assert judge()["corrected"]["labels"] == 30 + arm["labels"]["undrawn"]


@pytest.mark.slow
def test_a_judge_that_favours_an_arm_names_no_winner_once_corrected():
    summary = run(models=["plain", "sly"], seeds="0-199")
    assert summary["comparisons"][0]["verdict"] == "better"
    gated = ("compare", "latest", "--corrected", "--fail-on-regression")
    assert "need labels drawn at random" in run_cli(*gated, expect=3).stdout
    rows = sample(400)
    assert Counter(row["arm"] for row in rows) == {"plain": 200, "sly": 200}
    give(rows)
    [result] = cli_json(*gated)["comparisons"]
    assert (result["verdict"], result["labels"]) == ("inconclusive", 400)
    assert result["delta"] == pytest.approx(0)
    assert cli_json("compare", "latest")["comparisons"][0]["verdict"] == "better"


@pytest.mark.slow
def test_a_regression_that_the_judge_hides_fails_the_corrected_gate():
    for model in ("strong", "sly"):
        run("--name", model, models=[model])
        give(sample(120))
    gated = ("compare", "strong", "sly", "--fail-on-regression")
    run_cli(*gated)
    [result] = cli_json(*gated, "--corrected", expect=4)["comparisons"]
    assert (result["verdict"], result["pairs"]) == ("worse", 400)
    run_cli("compare", "sly", "--fail-under", 0.8)
    said = run_cli("compare", "sly", "--fail-under", 0.8, "--corrected", expect=4).stdout
    assert "The corrected kind mean" in said


@pytest.mark.slow
def test_a_corrected_gate_never_passes_without_labels():
    summary = run("--corrected", "--fail-under", 0.1, seeds="0-19", expect=3)
    assert not summary["gates"][0]["passed"]
    give(sample(20))
    assert cli_json("resume")["gates"][0]["passed"]


@pytest.mark.slow
def test_failed_rollouts_are_not_drawn_and_replies_that_the_judge_failed_on_are():
    def script(request):
        return refusal(400) if request.prompt.endswith("9") else answer(request)

    run("--max-error-rate", 0.5, seeds="0-49", script=script)
    Path("app.py").write_text(
        APP.replace('    return "r', "    1 / (payload['seed'] % 10)\n    return \"r")
    )
    run_cli("rescore")
    give(rows := sample(100))
    assert len(rows) == 45 and judge()["errors"] == 5
    assert judge()["corrected"]["mean"] == pytest.approx(25 / 45)


@pytest.mark.slow
def test_graded_labels_get_correlations():
    run(seeds="0-39")
    grades = {"right": 5, "wrong, charming": 2, "wrong": 1}
    give([row | {"label": grades[row["completion"]]} for row in sample(40)])
    found = judge()
    assert found["agreement"]["confusion"] is None and found["agreement"]["pearson"] > 0.8
    assert found["corrected"]["mean"] == pytest.approx(3.1)


@pytest.mark.slow
def test_every_view_says_which_figures_the_labels_corrected():
    run("--set", "group_by=seed", models=["strong", "sly"], seeds="0-59")
    give(sample(120))
    assert "the labels give another verdict. sly is worse" in run_cli("compare", "latest").stdout
    page = run_cli("export", "--format", "markdown", "--corrected").stdout
    assert "| Mean corrected `kind` |" in page and "| `sly` | 0.500 |" in page
    assert "A group has too few labels to be corrected" in page


@pytest.mark.slow
def test_a_mistyped_label_is_named():
    run(seeds="0-39")
    first, *rest = sample(40)
    assert f"the 11 of seed {first['seed']}" in give([first | {"label": 11}, *rest]).stderr
    assert "Most labels lie from 0 to 1" in run_cli("show").stdout
    assert "Warning" not in give([first]).stderr


@pytest.mark.slow
def test_a_model_judges_scale_is_that_of_its_scores_and_of_their_labels():
    def script(request):
        if request.body["model"] != "judge":
            return answer(request)
        return json.dumps({"score": 1 if "wrong\n" in request.prompt else 5})

    table = 'judge.five={builtin="llm", model="judge", prompt="Good?", scale=[1, 5]}'
    run("--set", table, "--score", "five", models=["plain", "sly"], seeds="0-19", script=script)
    assert run_cli("export", "--format", "junit").stdout.count("<failure") == 8 + 2
    give([row | {"label": 1} for row in sample(40)])
    found = cli_json("show")["arms"][1]["judges"]["five"]
    assert found["ci"][1] <= 5 and found["corrected"]["ci"][0] == 1
    assert found["agreement"]["disagreeing"] == 18


@pytest.mark.slow
def test_a_run_with_labels_is_not_deleted_by_mistake():
    run(seeds="0-9")
    give(sample(3))
    assert "has 3 labels" in run_cli("runs", "delete", "latest", expect=1).stderr
    run_cli("runs", "delete", "latest", "--force")


@pytest.mark.slow
@pytest.mark.parametrize(("failing", "is_in_doubt"), [(1, False), (100, True)])
def test_failed_repeats_put_a_corrected_verdict_in_doubt(failing, is_in_doubt):
    asked = Counter()

    def script(request):
        asked[key := (request.body["model"], int(request.prompt.split()[1]))] += 1
        fails = key[0] == "strong" and key[1] < failing and asked[key] == 1
        return refusal(400) if fails else answer(request)

    flags = ("--repeats", 2, "--max-error-rate", 1)
    run(*flags, models=["plain", "strong"], seeds="0-99", script=script)
    give(sample(200))
    [result] = cli_json("compare", "latest", "--corrected")["comparisons"]
    assert (result["verdict"], result["lost_pairs"]) == ("better", 0)
    assert (result["lost_repeats"], result["lost_could_overturn"]) == (failing, is_in_doubt)
