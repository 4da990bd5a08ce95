"""A verdict is the run's own, names its sides, and says no more than is known."""

import asyncio
import html
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from synth_ai import evaluate, task_app
from tests.app_server import AppServer, costing
from tests.databases import change
from tests.databases import scored as count_scored
from tests.model_server import ModelServer, refusal, says
from tests.support import cli_json, run_cli, wait_until
from tests.viewer.driving import links_of, seeds_of, text_of, viewing
from tests.viewer.samples import run_replies

STORE = "traces/v3/synth_ai.db"


def opposite(payload):
    return 1 - payload["metrics"]["mean_return"]


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after", "outcome"), [(0, 1, "passed"), (1, 0, "failed")])
def test_a_gate_stands_whatever_is_picked_or_deleted(before, after, outcome):
    judges = {"opposite": opposite}
    run_replies(STORE, [before] * 12, name="base", judges=judges)
    gates = {"baseline": "base", "fail_on_regression": True, "fail_under": 0.5}
    run_replies(STORE, [after] * 12, name="new", judges=judges, **gates)
    with viewing(STORE) as viewer:
        for _ in ("with its baseline", "without"):
            for query in ("", "?score=opposite", "?better=lower"):
                text = text_of(viewer.get(f"/runs/new{query}"))
                assert text.count("Gate ") == text.count(f"Gate {outcome}.") == 2, query
            shown = cli_json("show", "new", "--score", "opposite")["gates"]
            assert [gate["passed"] for gate in shown] == [outcome == "passed"] * 2
            assert f"complete gate {outcome}" in text_of(viewer.get("/"))
            assert ("gate FAILED" in run_cli("runs").stdout) == (outcome == "failed")
            run_cli("runs", "delete", "base", expect=None)
        assert "as they stood when the run ended" in text_of(viewer.get("/runs/new"))


def test_a_stored_gate_gives_way_when_the_run_is_extended():
    with AppServer(lambda seed, tries: seed < 2) as app:
        first = evaluate(url=app.origin, model="m", seeds="0-1", fail_under=0.9)
        later = evaluate(resume="latest", seeds="0-3")
    assert [summary.gates[0].passed for summary in (first, later)] == [True, False]
    assert cli_json("runs")["runs"][0]["gate"] == "failed"


@pytest.mark.slow
def test_a_gate_is_not_decided_while_its_run_goes_on():
    may_finish = threading.Event()

    async def answer(seed, tries):
        while seed >= 2 and not may_finish.is_set():
            await asyncio.sleep(0.02)
        return seed >= 2

    with AppServer(answer) as app, viewing("s.db") as viewer, ThreadPoolExecutor(1) as thread:
        settings = {"model": "m", "seeds": "0-9", "fail_under": 0.5, "trace_db": "s.db"}
        run = thread.submit(evaluate, url=app.origin, **settings)
        try:
            wait_until(lambda: count_scored("s.db") == 2)
            assert "Gate not decided yet." in text_of(viewer.get("/runs/latest"))
            assert "gate" not in text_of(viewer.get("/"))
        finally:
            may_finish.set()
        run.result()
        assert "Gate passed." in text_of(viewer.get("/runs/latest"))


@pytest.mark.slow
def test_the_cost_includes_the_judges():
    def dear(payload):
        return {"score": 1, "usage": {"input_tokens": 9, "output_tokens": 1, "cost_usd": 1.25}}

    summary = run_replies(STORE, [costing(1, 5, 5, 0.007)] * 2, judges={"dear": dear})
    assert vars(summary.arms[0].cost) == {
        "usd": pytest.approx(2.514),
        "judges_usd": 2.5,
        "is_whole": True,
        "is_estimate": False,
    }
    with viewing(STORE) as viewer:
        assert "Cost $2.51 $2.50 of it for judges" in text_of(viewer.get("/runs/latest"))
        assert "$2.51" in text_of(viewer.get("/"))
    for command in (["runs"], ["show"], ["export", "--format", "markdown"]):
        assert "$2.51" in run_cli(*command).stdout, command


@pytest.mark.slow
def test_a_metric_and_a_judge_of_one_name_each_lead_to_their_own_values():
    replies = [{"score": 1, "metrics": {"length": seed // 3}} for seed in range(4)]
    run_replies("s.db", replies, judges={"length": lambda payload: payload["seed"] < 2})
    with viewing("s.db") as viewer:
        links = [link for link in links_of(viewer.get("/runs/latest")) if "length" in link]
        assert [seeds_of(viewer.get(link)) for link in links[:6]] == [
            *([2, 3, 0, 1], [0, 1], [2, 3]),
            *([0, 1, 2, 3], [3], [0, 1, 2]),
        ]
        assert "Official length (metric) length Prompt" in text_of(viewer.get(links[3]))


@pytest.mark.slow
def test_a_small_difference_has_enough_digits():
    run_replies(STORE, [0.5] * 20, name="a")
    run_replies(STORE, [0.4998 + (-1) ** seed * 1e-5 for seed in range(20)], name="b")
    said = run_cli("compare", "a", "b").stdout
    assert "b is worse than a (-0.00020, 95% interval [-0.00020, -0.00020]" in said
    assert "0.50000 -> 0.49980" in said
    with viewing(STORE) as viewer:
        text = text_of(viewer.get("/compare?run=a&run=b"))
    assert "−0.00020 worse" in text and not re.search(r"[-−]0\.000\b", text)


def test_without_a_pair_there_is_no_verdict():
    run_replies(STORE, [1, refusal(400)], name="a")
    run_replies(STORE, [refusal(400), 1], name="b", baseline="a")
    with viewing(STORE) as viewer:
        text = text_of(viewer.get("/compare?run=b"))
    for said in (text, run_cli("export", "--format", "markdown").stdout):
        assert "no verdict" in said.lower() and "Failures cost 2 pairs." in said
        assert not re.search("(?i)too few|inconclusive|scored differently", said)


@pytest.mark.slow
def test_the_sides_are_named_by_model_or_date_with_what_differs():
    with AppServer(lambda seed, tries: tries % 2, size=12) as app:
        ids = [
            evaluate(url=app.origin, seeds="all", **settings).run_id
            for settings in (
                {"model": "large"},
                {"model": "small", "temperature": 0.7},
                *[{"model": "m", "name": "same"}] * 2,
            )
        ]
    change(STORE, f"UPDATE runs SET created_at = 86400 WHERE id = '{ids[2]}'")
    with viewing(STORE) as viewer:
        pages = [text_of(viewer.get("/compare", params={"pick": ids[n : n + 2]})) for n in (0, 2)]
    said = [run_cli("compare", *ids[n : n + 2]).stdout for n in (0, 2)]
    for unnamed, alike in (pages, said):
        assert "small is worse than large" in unnamed
        assert re.search(r"same \(2.* UTC\) is worse than same \(1970-01-02 00:00 UTC\)", alike)
    assert "Setting large small temperature unset 0.7" in pages[0] and "Setting" not in pages[1]
    assert "Settings: temperature unset -> 0.7\n" in said[0]
    [result] = cli_json("compare", *ids[:2])["comparisons"]
    assert [result["baseline"], result["arm"]] == ids[:2]


@pytest.mark.slow
def test_a_judge_that_one_side_lacks_is_no_dead_end():
    run_replies(STORE, [0] * 12, name="a")
    run_replies(STORE, [1] * 12, name="b", judges={"opposite": opposite}, score="opposite")
    with viewing(STORE) as viewer:
        page = viewer.get("/compare?pick=a&pick=b")
        assert "no score opposite" in text_of(page) and "b is better than a" in text_of(page)
        flipped = next(link for link in links_of(page) if "/compare/seeds/" in link)
        assert "b against a" in text_of(viewer.get(flipped))
    assert "Choose one with --score" in run_cli("compare", "a", "b", expect=1).stderr


@pytest.mark.slow
def test_the_arm_of_each_side_can_be_chosen():
    @task_app("app", tasks=list(range(8)))
    async def app(task, policy):
        return policy.model == "z"

    def run(name):
        return evaluate(app, model=list("xyz"), seeds="all", name=name, trace_db="s.db").run_id

    first, _ = run("n1"), run("n2")

    def choose(page, side, arm):
        choices = re.search(f'(?s)aria-label="{side}">.*?</nav>', page.text)[0]
        return viewer.get(html.unescape(re.search(f'href="([^"]*)"[^>]*>{arm}<', choices)[1]))

    def compared(page):
        return re.findall(r"(\S+) against (\S+)", text_of(page))

    with viewing("s.db") as viewer:
        page = choose(viewer.get("/compare?run=n1&run=n2"), "Baseline", "x")
        assert compared(page) == [(f"n2:{arm}", "n1:x") for arm in "xyz"]
        assert compared(choose(page, "Arm", "z")) == [("n2:z", "n1:x")]
        namesakes = text_of(viewer.get(f"/compare?run={first}:x&run={run('n1')}:z"))
        assert re.search(r"n1:z \([^)]+\) against n1:x \(", namesakes)
        page = choose(viewer.get("/compare?run=n1"), "Baseline", "z")
        assert compared(page) == [("x", "z"), ("y", "z")]
        assert compared(choose(page, "Arm", "y")) == [("y", "z")]


@pytest.mark.slow
def test_bench_runs_of_unlike_load_get_a_caution_and_a_slower_one_is_worse():
    rows = (json.dumps({"prompt": f"{n}", "answer": 1}) for n in range(12))
    Path("d.jsonl").write_text("\n".join(rows))
    for name, wait, flags in (
        ("quick", 0, ["--concurrency", 1]),
        ("slow", 1, ["--concurrency", 8, "--limit", 8]),
    ):
        with ModelServer(says("The answer is 1", first=wait, gap=0.002)) as model:
            server = ["--inference-url", model.url, "--model", "m", "--runs", 1, "--name", name]
            run_cli("bench", "--dataset", "d.jsonl", "--grader", "integer", *server, *flags)
    with viewing(STORE) as viewer:
        page = viewer.get("/compare?run=quick&run=slow")
        assert "Score official e2el_ms tpot_ms ttft_ms Better" in text_of(page)
        timed = viewer.get(next(link for link in links_of(page) if link.endswith("=ttft_ms")))
    assert 'aria-current="true">lower<' in timed.text
    for said in (text_of(timed), run_cli("compare", "quick", "slow", "--score", "ttft_ms").stdout):
        assert "slow is worse than quick (+" in said
        assert "at a concurrency of 1 and of 8" in said and "asked different questions" in said
