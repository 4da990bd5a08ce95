"""`eval --baseline last`."""

from pathlib import Path

import pytest

from benchmarks.nightly import false_alarms
from synth_ai import evaluate
from tests.suites.nights import write
from tests.support import cli_json, run_cli


def night(server, *flags, name="n", expect=0):
    given = ("--model", "large", "--inference-url", server.url, "--name", name, *flags)
    gated = ("--baseline", "last", "--fail-on-regression")
    return cli_json("eval", "--config", "a/eval.toml", *gated, *given, expect=expect)


def baseline_of(summary):
    return summary["comparisons"][0]["baseline_mean"]


@pytest.mark.slow
def test_last_is_the_newest_good_run_of_that_name(server):
    write(server.url)
    first = night(server)
    assert "no earlier complete run" in first["notes"][0] and first["comparisons"] == []
    assert cli_json("resume")["status"] == "complete"
    server.model.skill["a", "large"] = 30
    assert night(server, name="other")["comparisons"] == []
    night(server, "--budget-tokens", 20, expect=3)
    assert "incomplete" in run_cli("accept", "n", expect=1).stderr
    server.model.skill["a", "large"] = 12
    night(server, "--limit", 2)
    for _ in range(2):
        assert baseline_of(night(server, expect=4)) == pytest.approx(0.8)
    run_cli("accept", "n")
    assert baseline_of(night(server)) == pytest.approx(0.4)
    [line] = cli_json("trend", "n")["evals"]
    assert [point["has_regressed"] for point in line["points"]] == [0, 0, 0, 1, 1, 0]
    [line] = cli_json("trend", "n", "--limit", 3)["evals"]
    assert line["points"][0]["cells"][0]["mean"] == pytest.approx(0.4)


def test_with_no_earlier_run_it_says_that_it_cannot_stop_early(server):
    write(server.url)
    first = night(server, "--stop-when-decided")
    assert "`stop_when_decided` is not used" in first["notes"][0]
    assert first["arms"][0]["scored"] == 30


@pytest.mark.slow
def test_a_run_that_is_called_last_is_meant(server):
    write(server.url)
    night(server, name="last")
    server.model.skill["a", "large"] = 30
    night(server)
    assert baseline_of(night(server)) == pytest.approx(0.8)


def test_last_does_not_freeze_the_seeds(server):
    Path("d.csv").write_text("prompt,answer\na 1,right\n")
    settings = {"model": "large", "inference_url": server.url, "baseline": "last"}
    evaluate("dataset", dataset={"path": "d.csv"}, **settings)
    Path("d.csv").write_text("prompt,answer\na 1,right\na 2,right\n")
    grown = evaluate("dataset", dataset={"path": "d.csv"}, **settings)
    assert (grown.arms[0].scored, grown.comparisons[0].pairs) == (2, 1)
    assert "d.csv" in run_cli("runs", "--app", "d", "--model", "LAR*").stdout
    assert "no such run" in run_cli("runs", "--status", "incomplete").stdout


def test_eighteen_unchanged_cells_seldom_raise_an_alarm():
    corrected, alone = false_alarms("continuous", 50, nights=150)
    assert corrected <= 0.05 and alone > 0.25
