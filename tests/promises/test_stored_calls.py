"""What schema 3 added goes on working: calls, images, labels, an import and suites."""

import json
import re
import runpy
from pathlib import Path

import pytest

from synth_ai import load
from tests.model_server import ModelServer
from tests.promises.record import KEY, RELEASES, STORE, answer, open_release
from tests.support import cli_json, exported, query, run_cli

WITH_CALLS = [file.parent for file in sorted(RELEASES.glob("*/agent.py"))]
CALLS = 6  # Of one rollout of `agent.py`.


@pytest.fixture(autouse=True, params=WITH_CALLS, ids=lambda folder: folder.name)
def release(request, isolated):
    open_release(request.param)
    return request.param


def test_it_is_sound_and_holds_no_key_or_path(release):
    assert query("PRAGMA integrity_check") == [("ok",)]
    assert query("PRAGMA foreign_key_check") == []
    assert KEY.encode() not in Path(STORE).read_bytes()
    said = (release / "readings.json").read_text()
    assert set(re.findall(r'"(/\w+)/', said)) <= {"/project"}


@pytest.mark.slow
def test_a_run_stopped_in_an_episode_pays_only_for_what_it_had_not_asked():
    with ModelServer(answer) as server:
        summary = cli_json("resume", "halfway", env={"INFERENCE_URL": server.url})
    sent = [json.dumps(each.body) for each in server.requests if each.body["model"] != "judge"]
    assert "Last of 1" in sent[0]
    assert [bool(re.search("(of|on,) 2", text)) for text in sent] == [False] + [True] * CALLS
    assert runpy.run_path("agent.py")["IMAGE_URL"] in sent[0]
    [arm] = summary["arms"]
    assert (summary["status"], arm["scored"], arm["official"]["mean"]) == ("complete", 3, 1)
    assert (arm["calls"]["replayed"], arm["judges"]["fair"]["n"]) == (CALLS - 1, 3)


@pytest.mark.slow
@pytest.mark.parametrize(("run", "rollouts"), [("calls", 2), ("replayed", 1)])
def test_its_calls_answer_a_new_run_in_every_dialect(run, rollouts):
    [arm] = cli_json("eval", "--config", "agent.toml", "--replay", run, "--replay-only")["arms"]
    assert (arm["scored"], arm["official"]["mean"], arm["judges"]["fair"]["mean"]) == (
        rollouts,
        1,
        1,
    )
    assert (arm["calls"]["made"], arm["calls"]["replayed"]) == (0, rollouts * (CALLS + 1))


@pytest.mark.slow
@pytest.mark.parametrize("run", ["calls", "replayed"])
def test_a_large_image_comes_back_whole_also_once_another_run_with_it_is_gone(run):
    for other in {"calls", "replayed", "halfway"} - {run}:
        run_cli("runs", "delete", other)
    image = runpy.run_path("agent.py")["IMAGE_URL"]
    showing = [call for call in load(run).calls() if image in json.dumps(call["request"])]
    assert [(call["seed"], call["number"]) for call in showing][:2] == [(1, 1), (1, CALLS)]
    assert image in json.dumps(exported(run)[-1]["messages"])


@pytest.mark.slow
def test_its_draw_can_be_finished_and_its_labels_then_correct_a_mean():
    run_cli("labels", "sample", "labelled", "--again", "--output", "left.jsonl")
    left = [json.loads(line) for line in Path("left.jsonl").read_text().splitlines()]
    Path("left.jsonl").write_text("".join(json.dumps(row | {"label": 1}) + "\n" for row in left))
    run_cli("labels", "import", "left.jsonl", "--by", "script")
    for arm in cli_json("show", "labelled")["arms"]:
        assert (arm["labels"]["at_random"], arm["labels"]["blank"]) == (7, 0)
        assert arm["judges"]["even"]["corrected"]["labels"] == 7


def test_its_import_is_judged_without_the_log():
    flags = ("--set", "judge.two.builtin=regex", "--set", "judge.two.pattern=^2$")
    [arm] = cli_json("rescore", "imported", *flags)["arms"]
    assert (arm["official"]["mean"], arm["judges"]["two"]["mean"]) == (pytest.approx(1 / 3), 1)


@pytest.mark.slow
def test_its_last_night_is_the_baseline_of_the_next():
    last = cli_json("suite", "--show", "nightly")
    with ModelServer("2") as server:
        flags = ("--inference-url", server.url, "--baseline", "last", "--fail-on-regression")
        night = cli_json("suite", "nightly.toml", *flags)
    changes = [each["cells"][0]["change"] for each in night["evals"]]
    assert [(each["delta"], each["verdict"] == "better") for each in changes] == [
        (1, True),
        (0, False),
    ]
    for then, now in zip(last["evals"], night["evals"], strict=True):
        assert then["run_id"] in now["baseline"]
