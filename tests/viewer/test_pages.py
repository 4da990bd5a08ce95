import asyncio
import html
import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from synth_ai import evaluate
from synth_ai.errors import StoreError
from synth_ai.report.summary import summarise_with_shapes
from synth_ai.store import migrations
from synth_ai.store.runs import find_run
from synth_ai.web.viewer.visit import unchanged_store
from tests.app_server import AppServer, scored
from tests.model_server import ModelServer, refusal, says
from tests.scoring.driving import in_background
from tests.support import FIXTURES, run_cli
from tests.viewer.driving import links_of, seeds_of, text_of, viewing
from tests.viewer.samples import PIXEL, run_replies, run_sums


def test_a_run_shows_the_figures_of_its_summary(viewer, store):
    [arm], text = store.weak.arms, text_of(viewer.get("/runs/weak"))
    low, high = arm.official.ci
    assert f"0.339 0.333 with failures as zero 95% interval {low:.3f} to {high:.3f} over 59" in text
    assert "Scored 59 of 60 Failed 1" in text and "Cost $0.1180" in text
    assert f"Pearson {arm.judges['brevity'].pearson:.3f}" in text
    assert "1 error : ValueError: no opinion" in text
    assert "the calculator is on fire seed 7" in text
    for label, group in arm.groups.items():
        assert f"{label} {group.mean:.3f} {group.ci[0]:.3f} to {group.ci[1]:.3f} {group.n}" in text
    assert "Mean brevity by parity" in text_of(viewer.get("/runs/weak?score=brevity"))


@pytest.mark.parametrize(
    ("reply", "flags", "command"),
    [
        (1, ["--config", "judge.toml"], "rescore"),
        (refusal(400, "no"), ["--trace-db", "my runs.db"], "resume"),
    ],
)
def test_a_stopped_run_gives_the_command_that_the_terminal_gave(reply, flags, command):
    Path("judge.py").write_text("def judge(payload):\n    return 1 / 0\n")
    Path("judge.toml").write_text('[eval.judges.j]\npath = "judge.py"\ncallable = "judge"\n')
    with AppServer(lambda seed, tries: reply if seed else 1) as app:
        said = run_cli("eval", "--url", app.origin, "--model", "m", *flags, expect=3).stderr
    [advice] = re.findall(f"To go on: synth-ai {command} .*", said)
    with viewing(flags[1] if "--trace-db" in flags else "traces/v3/synth_ai.db") as viewer:
        assert f"{advice} Official mean" in text_of(viewer.get("/runs/latest"))


def test_the_list_is_searched_by_every_word(viewer, store):
    def names(query):
        return re.findall('class="open"[^>]*>([^<]*)', viewer.get("/", params={"q": query}).text)

    assert names("") == ["markup", "strong", "weak"]
    assert names("SUMS") == ["strong", "weak"]
    assert names("sums strong") == ["strong"]
    assert names(store.weak.run_id[:9]) == ["weak"] and names(store.weak.run_id[1:]) == []
    assert "No run fits" in text_of(viewer.get("/?q=nothing"))


@pytest.mark.slow
def test_rollouts_are_sorted_filtered_searched_and_paged(trace_db):
    run_sums(trace_db, "weak")
    right = list(range(0, 60, 3))
    wrong = [seed for seed in range(60) if seed % 3 and seed != 7]
    with viewing(trace_db) as viewer:

        def seeds(**asked):
            return seeds_of(viewer.get("/runs/weak/rollouts", params=asked))

        assert seeds() + seeds(page=2) == list(range(60))
        beyond = viewer.get("/runs/weak/rollouts?page=3")
        assert seeds_of(beyond) == list(range(50, 60))
        assert "51 to 60 of 60 rollouts · page 2 of 2 ← Previous Next → Seed" in text_of(beyond)
        assert seeds(sort="-seed")[:2] == [59, 58]
        assert seeds(sort="-official") + seeds(sort="-official", page=2) == [*right, *wrong, 7]
        assert seeds(sort="official", page=2)[-1] == 7
        assert seeds(sort="[brevity]", page=2)[-2:] == [7, 9]
        assert seeds(status="failed") == seeds(q="ON FIRE") == [7]
        assert seeds(judge_error="brevity") == [9]
        assert seeds(where="official < 0.5") == seeds(q="DÉSOLÉ") == wrong
        assert seeds(where=["brevity>0.3", "seed<=12"]) == [0, 3, 6, 12]
        assert seeds(where="[latency]==4") == list(range(4, 60, 5))
        assert seeds(where="latency>1e6") == seeds(where="attempts>99999999999") == []
        assert seeds(group_by="parity", group="odd", where="official=1") == right[1::2]
        assert seeds(q="42") == [40, 42]
        assert seeds(q="42", where="seed>40") == [42]
        assert seeds(q="plus", page=2) == list(range(51, 60))
        assert seeds(q="no%all") == seeds(q="no_idea") == seeds(q="'; --") == seeds(q="a\0") == []
        assert "Official mean 0.339" in text_of(viewer.get("/runs/weak"))
        assert "brevity" in text_of(viewer.get("/runs/weak/seeds/3"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "scores",
    [
        [0.1, 0.2, 0.30000000000000004, 0.3, 0.6, 0.7, 0.95, 1.0, 0.0],
        [-250.5, 3, 17, 1e6, 40, 41.5, 12, 9],
        [-1.5e308, 1.5e308, 0, 1, 2, 3, 4],
        [5, 5],
    ],
)
def test_every_bar_and_cell_leads_to_as_many_rollouts_as_it_counts(scores):
    run_replies("s.db", scores, judges={"seventh": lambda payload: payload["seed"] / 7})
    with viewing("s.db") as viewer:
        page = viewer.get("/runs/latest")
        assert page.status_code == 200 and not re.search(r'"-?(nan|inf)', page.text)
        counted = re.findall(r'href="([^"]*)" aria-label="[^"]*?(\d+) rollout', page.text)
        assert sum(int(amount) for _, amount in counted) == 3 * len(scores)
        for href, amount in counted:
            assert len(seeds_of(viewer.get(html.unescape(href)))) == int(amount), href


@pytest.mark.slow
@pytest.mark.parametrize("start", ["/runs/markup", "/compare?run=markup", "/runs/markup/rollouts"])
def test_no_link_is_broken(viewer, start):
    links = {link for link in links_of(viewer.get(start)) if link.startswith("/")}
    assert len(links) > 10
    for link in links:
        text = text_of(page := viewer.get(link))
        assert "No rollout fits" not in text and 'role="alert"' not in page.text, link


def test_a_comparison_pairs_the_runs_and_shows_what_flipped(viewer, store):
    page = viewer.get("/compare", params={"pick": [store.strong.run_id, store.weak.run_id]})
    text = text_of(page)
    assert "strong is better than weak (+0.644" in text
    assert "Difference by parity" in text and "Worse on 1 seed" in text
    assert seeds_of(page)[:4] == [0, 1, 2, 4]
    assert "weak is worse than strong" in text_of(viewer.get("/compare?run=strong&run=weak"))
    assert "weak is better" in text_of(viewer.get("/compare?run=strong&run=weak&better=lower"))


@pytest.mark.slow
def test_side_by_side_shows_the_repeat_that_differs(trace_db):
    def answer(seed, tries):
        return scored(float(tries != 5), completion=f"try number {tries}")

    with AppServer(answer) as app:
        for name in ("before", "after"):
            evaluate(url=app.origin, model="m", seeds="0", repeats=3, name=name, trace_db=trace_db)
    with viewing(trace_db) as viewer:
        address = "/compare/seeds/0?run=before&run=after"
        assert re.findall(r"try number (\d)", text_of(viewer.get(address))) == ["2", "5"]
        assert re.findall(r"try number (\d)", text_of(viewer.get(f"{address}&repeat=2"))) == [
            "3",
            "6",
        ]
        assert seeds_of(viewer.get("/runs/after/seeds/0")) == [0, 0, 0]


@pytest.mark.slow
def test_a_seed_that_got_worse_opens_on_a_repeat_that_got_worse():
    scores = [1, 0.5, 1, 1, refusal(400), 1, 0.75, 0]

    def answer(seed, tries):
        score = scores[tries - 1]
        return score if tries == 5 else scored(score, completion=f"try number {tries}")

    with AppServer(answer) as app:
        for name in ("before", "after"):
            evaluate(url=app.origin, model="m", seeds="0", repeats=4, name=name, trace_db="s.db")
    with viewing("s.db") as viewer:
        for runs, tries in (("before&run=after", ["4", "8"]), ("after&run=before", ["8", "4"])):
            page = text_of(viewer.get(f"/compare/seeds/0?run={runs}"))
            assert re.findall(r"try number (\d)", page) == tries


@pytest.mark.slow
def test_arms_share_the_axis_of_their_latencies():
    async def answer(seed, tries):
        await asyncio.sleep(0.3 * (app.bodies[-1]["policy"]["config"]["model"] == "slow"))
        return 1

    async def shapes():
        async with unchanged_store("s.db") as database:
            _, found = await summarise_with_shapes(database, await find_run(database, "latest"), {})
            return found["quick"].latencies, found["slow"].latencies

    with AppServer(answer) as app:
        arms = {model: {"model": model} for model in ("quick", "slow")}
        evaluate(url=app.origin, arms=arms, seeds="0-1", trace_db="s.db")
    quick, slow = asyncio.run(shapes())
    assert quick.bins == slow.bins and sum(quick.counts) == sum(slow.counts) == 2


@pytest.mark.slow
def test_a_rollout_shows_attempts_thinking_images_and_the_raw_reply():
    image = {"type": "image", "source": {"media_type": "image/png", "data": PIXEL.split(",")[1]}}
    messages = [
        {"role": "user", "content": [image]},
        {"role": "assistant", "content": "<think>maybe 12</think>It is 13."},
        {"role": "assistant", "content": "<think>and then"},
    ]
    reply = scored(1, messages=messages)
    with AppServer(lambda seed, tries: reply if tries > 1 else refusal(503, "busy", 0)) as app:
        evaluate(url=app.origin, model="m", seeds="0", trace_db="s.db")
    with viewing("s.db") as viewer:
        text = text_of(page := viewer.get("/runs/latest/seeds/0"))
        assert "Thinking 8 characters maybe 12 It is 13." in text
        assert "and then No answer followed." in text
        assert re.search("1. HTTP 503 .*busy.* 2. Answered", text)
        assert f'<img src="{PIXEL}"' in page.text
        assert viewer.get("/runs/latest/rollouts/0/reply").json() == reply


@pytest.mark.slow
def test_replies_of_any_shape_have_a_page():
    odd = [None, 3, "text", [], [None, 1, [2]], {}, {"text": 1, "image_url": 2, "source": 3}]
    replies = [
        {
            "messages": [{"role": value, "content": value, "tool_calls": [value], "name": value}],
            "trajectories": [{"steps": [value, {"obs": value, "info": value, "reward": value}]}],
            "pipeline_metadata": {"calls": [value], "tools": value},
        }
        for value in odd
    ]
    run_replies("s.db", [*replies, {}])
    with viewing("s.db") as viewer:
        assert "No rollout has this score" in text_of(viewer.get("/runs/latest"))
        for seed in range(len(replies) + 1):
            assert f"Seed {seed} –" in text_of(viewer.get(f"/runs/latest/seeds/{seed}"))


@pytest.mark.slow
def test_a_kept_summary_gives_way_when_the_run_changes():
    with AppServer(lambda seed, tries: seed < 2) as app, viewing("s.db") as viewer:
        evaluate(url=app.origin, model="m", seeds="0-1", trace_db="s.db")
        assert "Official mean 1.000" in text_of(viewer.get("/runs/latest"))
        assert " 1.000 " in text_of(viewer.get("/"))
        evaluate(resume="latest", seeds="0-3", trace_db="s.db")
        assert "Official mean 0.500" in text_of(viewer.get("/runs/latest"))
        assert " 0.500 " in text_of(viewer.get("/"))


@pytest.mark.slow
def test_a_bench_run_plots_accuracy_against_tpot():
    rows = [
        {"prompt": f"{n}", "answer": n, "cluster": "low" if n < 2 else "high"} for n in range(4)
    ]
    Path("d.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with ModelServer(says("The answer is 1", gap=0.005)) as model:
        server = ["--inference-url", model.url, "--model", "a", "--model", "b", "--runs", 1]
        run_cli("bench", "--dataset", "d.jsonl", "--grader", "integer", *server)
    with viewing("traces/v3/synth_ai.db") as viewer:
        pages = [viewer.get("/runs/latest"), viewer.get("/compare?run=latest")]
        of_cluster = next(link for link in links_of(pages[0]) if link.endswith("group=low"))
        assert seeds_of(viewer.get(of_cluster)) == [0, 1]
    for page in (*(page.text for page in pages), run_cli("export", "--format", "html").stdout):
        points = re.findall(r"<title>(\w): ([\d.]+) at [\d.]+ ms</title>", page)
        assert sorted(points) == [(m, a) for m in "ab" for a in ("0.000", "0.250", "0.500")]
        assert "Too few questions to reach a concurrency" in page
    markdown = run_cli("export", "--format", "markdown").stdout
    assert re.search(r"\| `b` \| `low` \| 0.500 \| \[.*\] \| \d+\.\d\d \|", markdown)
    assert "**Warning:** Too few questions to reach a concurrency" in markdown


@pytest.mark.slow
def test_a_scoring_run_shows_its_best_score_over_attempts():
    with in_background("s.db") as service:
        service.register()
        service.operate("start_timer")
        for score in (1.5, 1.25, 2):
            service.submit(score)
        service.submit("raise ValueError('<b>broken</b>')", expect=500)
    with viewing("s.db") as viewer:
        assert "/scoring" in links_of(viewer.get("/"))[-1]
        listing = viewer.get("/scoring")
        assert "+1.0000" in text_of(listing)
        page = viewer.get(next(link for link in links_of(listing) if link.startswith("/scoring/")))
    assert "At attempt 3 of 4" in text_of(page) and "2 +0.2500 +0.5000" in text_of(page)
    assert "Attempt 4: failed" in text_of(page) and "<b>" not in page.text


@pytest.mark.slow
def test_a_late_best_and_a_replaced_run_are_shown_as_scoring_results_says():
    with in_background("s.db") as service:
        service.register(timeout=600)
        service.operate("start_timer")
        service.submit(1.23456)
        service.register(timeout=600, force=True)
        service.operate("start_timer")
        service.operate("pause_timer")
        assert service.submit(0.9)["late"]
    said = run_cli("scoring", "results", "--all", "--trace-db", "s.db").stdout
    assert "-0.1000" in said and "+0.2346" in said and "late, and none scored on time." in said
    with viewing("s.db") as viewer:
        listing = viewer.get("/scoring")
        assert "−0.1000 late" in text_of(listing) and "+0.2346" not in text_of(listing)
        *_, current, every = links_of(listing)
        text = text_of(viewer.get(current))
        assert "−0.1000 late" in text and "late, and none scored on time." in text
        assert "within the time limit" not in text
        replaced = next(link for link in links_of(viewer.get(every)) if "/scoring/" in link)
        assert re.search(r"replaced .* \+0.2346 At attempt 1", text_of(viewer.get(replaced)))


@pytest.mark.parametrize(
    ("address", "status", "says"),
    [
        ("/runs/nope", 404, "No run nope in"),
        ("/runs/%00", 404, "No such run"),
        ("/runs/weak/rollouts/60", 404, "has no rollout 60"),
        ("/runs/weak/rollouts/" + "9" * 30, 404, "No such rollout"),
        ("/runs/weak/rollouts/7/reply", 404, "stored no reply"),
        ("/runs/weak/seeds/x", 404, "has no seed x"),
        ("/runs/weak?score=brevty", 400, "Did you mean brevity"),
        ("/runs/weak?group_by=colour", 400, "no task has the key colour"),
        ("/runs/weak/rollouts?page=-1", 400, "must be a whole number"),
        ("/runs/weak/rollouts?where=official", 200, "is not a condition"),
        ("/runs/weak/rollouts?where=official<nan", 200, "is not a condition"),
        ("/runs/weak/rollouts?sort=colour", 200, "This run has no colour"),
        ("/runs/weak/rollouts?q=" + "x" * 201, 200, "at most 200 characters"),
        ("/compare?pick=weak", 400, "Tick two runs"),
        ("/compare?run=weak", 400, "nothing to be compared with"),
        ("/compare?run=weak&run=nope", 404, "No such run"),
        ("/compare?run=weak&run=markup", 400, "cannot be compared"),
        ("/compare/seeds/99?run=weak&run=strong", 404, "not on both sides"),
        ("/scoring", 200, "No scoring runs"),
        ("/scoring/nope", 404, "No such run"),
        ("/elsewhere", 404, "No such page"),
    ],
)
def test_a_wrong_address_gets_a_helpful_page(viewer, address, status, says):
    assert says in text_of(viewer.get(address), status)


@pytest.mark.slow
def test_a_store_without_runs_is_explained_and_left_as_it_is():
    def first_page(path, status=200):
        with viewing(path) as viewer:
            assert viewer.get("/runs/latest").status_code in (404, status)
            assert viewer.get("/scoring").status_code == status
            return text_of(viewer.get("/"), status)

    assert "There is no database at" in first_page("absent/store.db")
    Path("empty.db").touch()
    assert "holds no runs" in (text := first_page("empty.db"))
    assert f"synth-ai eval --trace-db {Path('empty.db').absolute()} A run appears" in text
    Path("notes.db").write_text("These are notes. " * 100)
    assert "is not a SQLite database" in first_page("notes.db", 503)
    old = FIXTURES / "task-app" / "traces-0.2.17.db"
    shutil.copyfile(old, "old.db")
    assert "Traces, but no runs" in first_page("old.db")
    assert Path("old.db").read_bytes() == old.read_bytes() and not Path("empty.db").read_bytes()
    assert sorted(path.name for path in Path().iterdir()) == ["empty.db", "notes.db", "old.db"]


def test_a_store_of_another_version_is_never_migrated(store, monkeypatch):
    with closing(sqlite3.connect(store.path)) as source, closing(sqlite3.connect("s.db")) as copy:
        source.backup(copy)
    before, steps = Path("s.db").read_bytes(), migrations.STEPS

    async def look():
        async with unchanged_store("s.db"):
            pass

    for known, message in (
        ([*steps, None], "an earlier synth-ai"),
        (steps[:-1], "a newer synth-ai"),
    ):
        monkeypatch.setattr(migrations, "STEPS", known)
        with pytest.raises(StoreError, match=message):
            asyncio.run(look())
    assert Path("s.db").read_bytes() == before


def test_a_list_shows_the_score_that_it_was_filtered_by(viewer):
    text = text_of(viewer.get("/runs/weak/rollouts", params={"where": ["[latency]=4", "seed=4"]}))
    assert "Seed Official latency brevity Prompt" in text and " 4 0.000 4.000 0.200 " in text


@pytest.mark.slow
def test_a_run_that_only_a_judge_scored_leads_with_that_judge():
    judges = {"odd": lambda payload: payload["seed"] % 2}
    run_replies("s.db", [{"completion": "Hi"}] * 4, judges=judges, score="odd")
    with viewing("s.db") as viewer:
        assert "Mean odd 0.500 95% interval" in text_of(viewer.get("/runs/latest"))
        assert "0.500 odd 0.150 to 0.850" in text_of(viewer.get("/"))
    assert "0.500 (odd)  [0.150, 0.850]" in run_cli("runs", "--trace-db", "s.db").stdout


@pytest.mark.slow
def test_arms_with_long_names_are_told_apart_and_keep_one_order():
    models = [f"accounts/fireworks/models/llama-v3p1-{size}b-instruct" for size in (70, 8)]
    with AppServer(lambda seed, tries: tries - 1, size=4, metadata=lambda s: {"k": s % 2}) as app:
        arms = {model: {"model": model} for model in models}
        evaluate(url=app.origin, arms=arms, seeds="all", group_by="k", trace_db="s.db")
    listed = run_cli("runs", "--trace-db", "s.db").stdout
    assert re.findall(r" llama-v3p1-(\d+)b", listed) == ["70", "8"]
    with viewing("s.db") as viewer:

        def sizes(path):
            return re.findall(r"(?<!/)llama-v3p1-(\d+)b", text_of(viewer.get(path)))

        for path in ("/", "/runs/latest", "/compare?run=latest"):
            assert sizes(path)[0] == "70" and "8" in sizes(path), path
        assert sizes("/runs/latest/rollouts")[2:] == ["70", "8"] * 4
        for path in ("/runs/latest", "/compare?run=latest"):
            of_group = next(link for link in links_of(viewer.get(path)) if "group=1" in link)
            assert seeds_of(viewer.get(of_group)) == [1, 1, 3, 3]


def test_each_count_of_a_comparison_is_a_link(viewer):
    page = viewer.get("/compare?run=weak&run=strong")
    anchors = {link[1:] for link in links_of(page) if link.startswith("#")}
    assert {"better0", "worse0"} <= anchors <= set(re.findall(' id="([^"]*)"', page.text))
    failed = [link for link in links_of(page) if "status=failed" in link]
    assert [seeds_of(viewer.get(link)) for link in failed] == [[7], [7]]
