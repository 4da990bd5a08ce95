"""Grids of arms, and the ranking of three or more."""

from pathlib import Path

import pytest

from synth_ai import evaluate
from synth_ai.config.arms import resolve_arms
from synth_ai.config.layers import resolve_settings
from synth_ai.errors import ConfigError
from tests.model_server import ModelServer, says
from tests.report.test_comparisons import scripted
from tests.support import cli_json, run_cli


def arms_of(text, **given):
    Path("grid.toml").write_text(text)
    return {arm.name: arm for arm in resolve_arms(resolve_settings(Path("grid.toml"), given))}


def test_every_combination_is_an_arm_with_a_readable_name():
    arms = arms_of(
        '[eval]\ntemperature = 9\n[eval.grid]\nmodel = ["s", "l"]\ntemperature = [0, 0.5]\n'
        'system_hint = { terse = "Be brief.", kind = "Be kind." }\nenv_config.deep.x = ["a b", "c"]'
    )
    assert len(arms) == 16 and next(iter(arms)) == "temperature=0/terse/x#1/s"
    arm = arms["temperature=0.5/kind/x#2/l"]
    assert arm.policy_config == {"model": "l", "temperature": 0.5, "system_hint": "Be kind."}
    assert arm.env_config["deep"] == {"x": "c"}


def test_a_grid_crosses_written_arms_and_models_and_yields_to_a_flag():
    text = '[eval]\nmodel = ["s", "l"]\n[eval.grid]\ntop_k = [1, 2]\n[eval.arms.a]\ntop_p = 1'
    assert list(arms_of(text)) == [f"a/top_k={k}/{model}" for k in (1, 2) for model in "sl"]
    assert list(arms_of(text, policy_config={"top_k": 5})) == ["a/s", "a/l"]
    text = '[eval.grid]\ntop_k = [1]\nmodel = ["s", "l"]'
    assert list(arms_of(text, model=["x", "y"])) == ["top_k=1/x", "top_k=1/y"]


@pytest.mark.parametrize(
    ("grid", "said"),
    [
        ("temperature = 0", "must be a list"),
        ("temperature = []", "must be a list"),
        ("top_k = [1, 1]", "a value twice"),
        ("temprature = [0]", "Did you mean `temperature`"),
        ('"roles.user.model" = ["a", "b"]', "without the quotes"),
        ("seeds = [1, 2]", "cannot set `seeds`"),
        (f"top_k = {list(range(20))}\ntop_p = {list(range(20))}", "400 arms"),
        ("top_k = [1]\n[eval.arms.a.policy_config]\ntop_k = 2", "both set `top_k`"),
    ],
)
def test_a_wrong_grid_is_refused(grid, said):
    with pytest.raises(ConfigError, match=said):
        arms_of(f"[eval.grid]\n{grid}")


@pytest.mark.slow
def test_prompts_by_models_give_one_ranked_table():
    def answer(request):
        seed, model = int(request.prompt.split()[-1]), request.body["model"]
        skill = {"Think": 38, "Guess": 10}[request.prompt.split()[0]] - (model == "s")
        return says("1" if seed < skill else "0", cost=0.01 if model == "s" else 0.05)

    Path("d.csv").write_text("q,answer\n" + "".join(f"{n},1\n" for n in range(40)))
    Path("eval.toml").write_text(
        '[eval]\nseeds = "all"\n[eval.dataset]\npath = "d.csv"\n[eval.grid]\nmodel = ["s", "l"]\n'
        'template = { guess = "Guess {{q}}", think = "Think {{q}}" }'
    )
    with ModelServer(answer) as server:
        lines = run_cli("eval", "--inference-url", server.url).stdout.splitlines()
    assert lines.index("Arm guess/s") < 12 and lines[2].split()[:3] == ["1", "think/l", "0.950"]
    assert [(r["arm"], r["standing"], r["beaten_by"]) for r in cli_json("show")["ranking"]] == [
        ("think/l", "best", None),
        ("think/s", "level", None),
        ("guess/l", "worse", "think/s"),
        ("guess/s", "worse", None),
    ]
    assert "not told apart" in run_cli("export", "--format", "markdown").stdout
    assert "Official mean: 0.250" in run_cli("show", "latest:guess/l").stdout
    assert [each["arm"] for each in cli_json("show", "latest:guess/l")["comparisons"]] == [
        "guess/l"
    ]
    assert cli_json("resume")["status"] == "complete"
    assert cli_json("show", "--lower-is-better")["ranking"][0]["arm"] == "guess/s"


@pytest.mark.slow
def test_the_choice_of_the_best_is_allowed_for():
    # Six losses have a p of 1/32, and three arms make three pairs.
    app = scripted(lambda model, seed, _: seed >= {"a": 6, "b": 0, "c": 7}[model])
    rows = evaluate(app, model=list("abc"), seeds="all", repeats=2).ranking
    assert [(row.arm, row.standing) for row in rows] == [
        ("b", "best"),
        ("a", "level"),
        ("c", "worse"),
    ]
    assert [row.p_value for row in rows] == [None, pytest.approx(3 / 32), pytest.approx(3 / 64)]


@pytest.mark.slow
def test_an_arm_that_leads_by_failing_is_not_said_to_beat_the_others():
    def score(model, seed, _):
        return 1 / (seed < 20) if model == "a" else 1 / 0 if model == "d" else seed < 20

    result = evaluate(scripted(score), model=list("abcd"), seeds="all", max_error_rate=1, retries=0)
    assert [row.standing for row in result.ranking] == ["best", "level", "level", None]
    assert "not all over the same seeds" in str(result)


def test_one_arm_of_several_can_be_held_to_a_threshold():
    evaluate(
        scripted(lambda model, seed, _: model == "b"), model=list("abc"), seeds="0-4", name="g"
    )
    run_cli("compare", "g:b", "--fail-under", 0.5)
    assert "0, is under 0.5" in run_cli("compare", "g:c", "--fail-under", 0.5, expect=4).stdout


@pytest.mark.parametrize(("behind", "is_in_doubt"), [(8, True), (12, False)])
def test_failures_are_weighed_by_the_rankings_own_threshold(behind, is_in_doubt):
    """Had its one lost seed been a win, 8 to 1 has p = 0.039: enough alone, but not as 1 of 6."""

    def score(model, seed, _):
        if model == "b":
            return float("nan") if seed == 39 else seed >= behind
        return model == "a" and seed < 39

    summary = evaluate(scripted(score), model=list("abcd"), seeds="all", retries=0)
    [row] = [row for row in summary.ranking if row.arm == "b"]
    assert (row.standing, row.lost_could_overturn) == ("worse", is_in_doubt)
    assert ("Failures could change the rank of b." in summary.notes) == is_in_doubt
    against_a = summary.comparisons[0]
    assert not against_a.lost_could_overturn
    deltas = sorted(each.delta for each in against_a.extremes)
    assert deltas == pytest.approx([-behind / 40, -(behind - 1) / 40])
