"""`suite` and `trend`. Each eval is a new interpreter, so most of these are slow."""

import asyncio
import importlib.util
import json
import math
import shutil
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.model_server import DROP, ModelServer, delta, refusal, stream
from tests.suites.nights import cells, failed, night, write
from tests.support import ROOT, cli_json, count_scored, need, query, run_cli, started, wait_until
from tests.viewer.driving import links_of, text_of, viewing


@pytest.mark.slow
def test_one_table_of_ordinary_runs(server):
    write(server.url)
    server.model.skill["b", "small"] = 3
    outputs = ("-o", "out/s.md", "-o", "s.xml", "-o", "s.json")
    result = run_cli("suite", "suite.toml", "--fail-under", 0.3, *outputs, expect=4)
    summary = cli_json("suite", "--show", expect=4)
    found = cells(summary)
    assert [cell["mean"] for cell in found.values()] == pytest.approx([0.5, 0.8, 0.1, 0.8])
    assert failed(summary) == [("b", "small")]
    assert cli_json("show", "nightly/b")["arms"][0]["official"]["ci"] == found["b", "small"]["ci"]
    below = math.hypot(
        *(found[name, "small"]["mean"] - found[name, "small"]["ci"][0] for name in "ab")
    )
    average = summary["averages"]["small"]
    assert (average["mean"], average["ci"][0]) == pytest.approx((0.3, 0.3 - below / 2))
    assert (
        "Average  0.300 [" in result.stdout
        and "| Average | 0.300 [" in Path("out/s.md").read_text()
    )
    [failure] = ElementTree.parse("s.xml").iter("failure")
    assert "is under 0.3" in failure.text
    assert Path("s.json").read_text() == run_cli("suite", "--show", "--json", expect=4).stdout
    assert len(cli_json("runs", "--name", "nightly")["runs"]) == 2


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[eval]\n", "no [suite] table"),
        ("[suite]\nevals = []", "must list config files"),
        ('[suite]\nevals = ["none.toml"]', "none.toml"),
        ('[suite]\nevals = ["a/eval.toml", "a/eval.toml"]', "two evals are called"),
        ('[suite]\nevals = "a/eval.toml"\nbudget_usd = -1', "budget_usd"),
        ('[suite]\nevals = "a/eval.toml"\ntrace_db = "none"', "must be stored"),
        ('[suite]\nevals = "a/eval.toml"\nmodel = ["a", "b"]\nfail_on_regression = true', "last"),
        ('[suite]\nevals = "a/eval.toml"\nbaseline = "gone"', "no suite `gone`"),
        ('[suite]\nevals = "a/eval.toml"\nmodel = ["a", "b"]\nstop_when_decided = true', "alone"),
    ],
)
def test_a_wrong_file_gets_a_message(text, said):
    write("http://127.0.0.1:1/v1")
    Path("suite.toml").write_text(text)
    result = run_cli("suite", "suite.toml", expect=None)
    assert result.returncode in (1, 2) and said in result.stderr


@pytest.mark.slow
def test_every_eval_is_checked_before_any_is_paid_for(server):
    write(server.url, "abc")
    Path("b/b_app.py").write_text("import no_such_module")
    with open("c/eval.toml", "a") as file:
        file.write('[eval.judge]\nbuiltin = "regex"\n')
    said = run_cli("suite", "suite.toml", expect=1).stderr
    assert "no_such_module" in said and "pattern" in said and "a/eval.toml" not in said
    assert not server.requests and query("SELECT * FROM run_suites") == []


@pytest.mark.slow
def test_an_eval_that_crashes_or_fails_does_not_stop_the_rest(server):
    write(server.url, "abc")
    app = Path("a/a_app.py")
    crash = "    import os; os.path.exists('crash') and os.kill(os.getpid(), 9)\n    return"
    app.write_text(app.read_text().replace("    return", crash))
    Path("crash").touch()
    server.model.refuses = {"b"}
    summary = night("-o", "s.xml", expect=3)
    assert [row["status"] for row in summary["evals"]] == ["interrupted", "incomplete", "complete"]
    assert "SIGKILL" in summary["evals"][0]["problem"] and summary["averages"] == {}
    assert len(list(ElementTree.parse("s.xml").iter("error"))) == 2
    Path("crash").unlink()
    server.model.refuses = set()
    assert cli_json("suite", "--resume")["averages"]["large"]["mean"] == pytest.approx(0.8)


@pytest.mark.slow
def test_one_budget_covers_the_whole_suite(server):
    write(server.url, "abc")
    summary = cli_json("suite", "suite.toml", "--budget-tokens", 1000, expect=3)
    assert [row["status"] for row in summary["evals"]] == ["complete", "incomplete", "not started"]
    assert 1000 <= 11 * len(server.requests) < 1000 + 11 * 5
    assert all("suite's budget is spent" in row["problem"] for row in summary["evals"][1:])
    assert "only the unfinished" in run_cli("suite", "--resume", "--repeats", 2, expect=1).stderr
    write(server.url, "abc", 'model = "other"')
    assert "`model` in" in run_cli("suite", "--resume", expect=1).stderr
    write(server.url, "abc")
    paid = len(server.requests)
    advice = run_cli("suite", "--resume", expect=3).stderr.rpartition("To go on: ")[2].split()
    assert len(server.requests) == paid
    assert int(advice[advice.index("--budget-tokens") + 1]) == round(22 * paid, -2)
    run_cli("suite", "suite.toml", "--resume", "--budget-tokens", "none")
    assert len(server.requests) == 180


@pytest.mark.slow
def test_an_evals_own_budget_is_raised_in_its_config(server):
    write(server.url, "a")
    config = Path("a/eval.toml").resolve()
    text = config.read_text()
    config.write_text(text.replace("[eval]", "[eval]\nbudget_tokens = 50"))
    [row] = cli_json("suite", "suite.toml", expect=3)["evals"]
    assert row["problem"] == f"Its own budget is spent. Raise `budget_tokens` in {config}."
    config.write_text(text.replace("[eval]", "[eval]\nbudget_tokens = 5000"))
    assert cli_json("suite", "--resume")["status"] == "complete"


@pytest.mark.slow
def test_a_broken_stream_makes_the_suites_cost_a_lower_bound(server):
    server.script.insert(0, stream(delta(content="ri"), DROP))
    write(server.url, more='model = "small"\nprices = { small = { input = 1e5, output = 0 } }')
    assert "for at least $60" in run_cli("suite", "suite.toml").stdout
    summary = cli_json("suite", "--show")
    assert (summary["cost_usd"], summary["least_cost_usd"]) == (None, pytest.approx(60))
    assert [cell["cost_usd"] for cell in cells(summary).values()] == [None, pytest.approx(30)]


@pytest.mark.slow
def test_a_started_eval_takes_new_pacing_from_the_file(server):
    def pacing():
        [(stored,)] = query("SELECT settings FROM runs")
        return [json.loads(stored)[key] for key in ("timeout", "retries")]

    write(server.url, "a", 'model = "small"\ntimeout = 50\nretries = 1')
    run_cli("suite", "suite.toml", "--budget-tokens", 50, expect=3)
    assert pacing() == [50, 1]
    write(server.url, "a", 'model = "small"\ntimeout = 70\nretries = 4')
    run_cli("suite", "--resume", "--budget-tokens", "none", "--retries", 5)
    assert pacing() == [70, 5]


@pytest.mark.slow
def test_a_regression_is_no_baseline_until_it_is_accepted(server, trace_db):
    write(server.url, more=f'model = ["small", "large"]\ntrace_db = "{trace_db}"')
    store, first = ("--trace-db", trace_db), night()
    assert "no earlier complete run" in first["notes"][0]
    server.model.skill["b", "large"] = 10
    for _ in range(2):
        worse = night(expect=4)
        assert (failed(worse), worse["baseline"]) == ([("b", "large")], first["suite_id"])
    run_cli("accept", "nightly", *store)
    assert night()["baseline"] == worse["suite_id"]

    points = cli_json("trend", "nightly", *store)["evals"][1]["points"]
    changes = [point["cells"][1]["change"] for point in points]
    assert [each and each["verdict"] for each in changes] == [None, "worse", *["inconclusive"] * 2]
    printed = run_cli("trend", "nightly", *store).stdout
    assert "gate failed" in printed and "regression accepted" in printed
    with viewing(trace_db) as client:
        assert "gate failed" in text_of(client.get("/suites"))
        page = client.get(f"/suites/{worse['suite_id']}")
        assert "large is worse than its baseline" in text_of(page)
        for each in (page, chart := client.get("/trend?name=nightly")):
            assert f"/runs/{worse['evals'][1]['run_id']}" in links_of(each)
            assert all(client.get(link).is_success for link in links_of(each) if link[0] == "/")
        assert chart.text.count("▼") == 1
        assert client.get("/trend?name=other").status_code == 404


@pytest.mark.slow
def test_no_trial_hides_a_regression(server):
    write(server.url, "a")
    first = night()
    server.model.skill["a", "large"] = 5
    night("--limit", 2)
    night("--model", "small")
    cli_json("suite", "suite.toml", "--baseline", "last")
    worse = night(expect=4)
    assert (failed(worse), worse["baseline"]) == ([("a", "large")], first["suite_id"])
    assert cli_json("trend", "nightly")["evals"][0]["columns"] == ["small", "large"]


@pytest.mark.slow
def test_models_are_crossed_with_a_configs_arms_and_lost_pairs_are_named(server):
    write(server.url, "a", 'model = ["small", "large"]\nmax_error_rate = 0.9')
    with open("a/eval.toml", "a") as file:
        file.write("[eval.arms.cold]\ntemperature = 0\n[eval.arms.hot]\n")
    assert night()["columns"] == ["cold/small", "cold/large", "hot/small", "hot/large"]
    app = Path("a/a_app.py")
    app.write_text(app.read_text().replace("    return", "    1 / (task['n'] > 15)\n    return"))
    assert "Failures cost `hot/large` 16 pairs" in " ".join(night()["notes"])


@pytest.mark.slow
def test_the_gate_allows_for_all_cells(server):
    write(server.url)
    night()
    server.model.skill["a", "large"] = 17  # Seven losses: p is 1/64, and four cells make it 1/16.
    summary = night()
    assert cells(summary)["a", "large"]["change"]["p_value"] == pytest.approx(1 / 16)
    assert cli_json("show", "nightly/a")["comparisons"][1]["verdict"] == "worse"


@pytest.mark.slow
def test_new_models_evals_and_data_pass_with_a_note(server):
    write(server.url)
    night()
    write(server.url, "abc", 'model = ["small", "large", "tiny"]')
    server.model.skill["a", "tiny"] = 0
    app = Path("b/b_app.py")
    app.write_text(app.read_text().replace('{"n": n}', '{"n": n, "new": 1}'))
    notes = "\n".join(night()["notes"])
    assert "a: `tiny` is new" in notes and "c: There is no earlier" in notes
    assert "b: Runs" in notes and "cannot be compared" in notes
    evals = cli_json("trend", "nightly")["evals"]
    assert [each["points"][-1]["changed"] for each in evals] == [[], ["app", "data"], []]


@pytest.mark.slow
def test_ctrl_c_ends_the_eval_in_good_order_and_starts_no_other(server):
    write(server.url, more='model = "small"\nmax_per_minute = 120')
    with started("suite", "suite.toml") as process:
        wait_until(count_scored)
        process.send_signal(signal.SIGINT)
        printed, _ = process.communicate(timeout=60)
    assert process.returncode == 130 and "b is not started" in printed
    assert query("SELECT status FROM runs") == [("interrupted",)]


@pytest.mark.slow
def test_three_nights_of_four_examples(shared_data, monkeypatch):
    names = ["lanterns", "banking77", "returns", "reasoning"]
    need(importlib.util.find_spec("reasoning_gym"), "needs the `reasoning-gym` package")
    for name in names:
        shutil.copytree(ROOT / "examples" / name, name)
    monkeypatch.setenv("BANKING77_DIR", str(shared_data / "banking77"))
    labels = (shared_data / "banking77/test.csv").read_text()
    state = {"hangs_after": math.inf, "forgets": False}

    async def answer(request):
        if len(server.requests) > state["hangs_after"]:
            await asyncio.Event().wait()
        if "Classify the query" not in str(request.body["messages"][0]["content"]):
            return "I do not know."
        if state["forgets"] and request.body["model"] == "large":
            return "What?"
        return labels.partition(request.prompt)[2].splitlines()[0].rpartition(",")[2]

    with ModelServer(answer) as server:
        Path("suite.toml").write_text(
            f'[suite]\nname = "nightly"\nevals = {[f"{name}/eval.toml" for name in names]}\n'
            f'model = ["small", "large"]\ninference_url = "{server.url}"\nseeds = "0-11"\n'
            "repeats = 1\n"
        )
        first = night()
        calls = len(server.requests)
        state["hangs_after"] = calls * 1.5
        gated = ("suite", "suite.toml", "--baseline", "last", "--fail-on-regression")
        with started(*gated, output=subprocess.DEVNULL):
            wait_until(lambda: len(server.requests) > state["hangs_after"], seconds=180)
        state["hangs_after"] = math.inf
        wait_until(lambda: not cli_json("runs", "--status", "running")["runs"], "its eval to end")
        assert cli_json("suite", "--show", expect=3)["status"] == "incomplete"
        second = cli_json("suite", "--resume")
        assert second["baseline"] == first["suite_id"] and len(cli_json("runs")["runs"]) == 8
        assert second["averages"] == first["averages"] != {}
        state["forgets"] = True
        third = night(expect=4)
    assert cells(first)["banking77", "large"]["mean"] == 1
    assert (third["baseline"], failed(third)) == (second["suite_id"], [("banking77", "large")])


@pytest.mark.slow
@pytest.mark.parametrize(("behind", "is_in_doubt"), [(8, True), (12, False)])
def test_failures_are_weighed_by_the_suites_own_threshold(behind, is_in_doubt):
    def before(request):
        return "wrong" if request.prompt == "a 29" else "right"

    def after(request):
        name, seed = request.prompt.split()
        if request.prompt == "a 29":
            return refusal(400)
        return "wrong" if name == "a" and int(seed) < behind else "right"

    with ModelServer(before) as server:
        write(server.url, more='model = "large"\nmax_error_rate = 0.1')
        night()
        server.script = [after]
        summary = night(expect=4)
    assert failed(summary) == [("a", "large")]
    doubt = "a: Failures cost `large` 1 pair, which could hide a change."
    assert (doubt in summary["notes"]) == is_in_doubt
