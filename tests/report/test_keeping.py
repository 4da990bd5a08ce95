"""Kept figures are those that would be worked out, and are never used once they might not be."""

import asyncio
import dataclasses
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from synth_ai import evaluate, task_app
from synth_ai.bench.measures import model_measures
from synth_ai.report import cache
from synth_ai.report.run_list import list_entry
from synth_ai.report.summary import summarise, summarise_with_shapes
from synth_ai.store.database import open_database
from synth_ai.store.runs import find_run, list_runs
from tests.databases import change, sql
from tests.promises.record import RELEASES
from tests.support import cli_json, query, run_cli
from tests.viewer.driving import text_of, viewing

# Behind the harness's back, so that a mean tells where it came from.
SPOIL = "UPDATE run_slots SET score = 0.125 WHERE score IS NOT NULL"
COUNT_KEPT = "SELECT count(*) FROM run_kept_figures"


@task_app("app", tasks=[{"n": n, "parity": n % 2} for n in range(12)])
async def app(task, policy):
    if task["n"] == 3:
        raise ValueError("nul \0, half \ud83d")
    return {"score": policy.model == "good" or task["n"] < 2, "metrics": {"n\ud83d": task["n"]}}


def halves(payload):
    return payload["seed"] / 2


@pytest.fixture
def run_app(trace_db, monkeypatch):
    monkeypatch.setattr(cache, "LEAST_SLOTS", 1)
    usual = {"seeds": "0-7", "retries": 0, "max_error_rate": 1, "trace_db": trace_db}
    return lambda **settings: evaluate(app, **usual | settings)


def shown(location, name="latest", **given):
    async def show():
        async with open_database(location, create=False) as database:
            return await summarise(database, await find_run(database, name), given)

    return asyncio.run(show())


@pytest.mark.slow
def test_every_kind_of_run_reads_back_as_it_was_worked_out(monkeypatch):
    async def figures():
        found = []
        async with open_database("store.db") as database:
            for run in await list_runs(database):
                found.append(dataclasses.replace(await list_entry(database, run), age_s=0))
                found.append(await summarise_with_shapes(database, run, {}))
                found += await model_measures(database, run) if run.kind == "bench" else []
        return [repr(each) for each in found]  # It tells 1 from 1.0, and a tuple from a list.

    shutil.copy(RELEASES / "1.0.0" / "store.db", ".")
    monkeypatch.setattr(cache, "LEAST_SLOTS", 1)
    worked_out = asyncio.run(figures())
    for statement in (SPOIL, "DELETE FROM run_replies", "DELETE FROM run_scores"):
        change("store.db", statement)
    assert asyncio.run(figures()) == worked_out


@pytest.mark.slow
def test_the_figures_that_a_run_ends_with_answer_the_same_question_only(run_app, trace_db):
    arms = {"bad": {"model": "bad"}, "good": {"model": "good"}}
    summary = run_app(arms=arms, group_by="parity", judges={"halves": halves})
    change(trace_db, SPOIL)
    assert asdict(shown(trace_db)) == asdict(summary)
    assert summary.comparisons[0].delta == pytest.approx(5 / 7)
    assert shown(trace_db, fail_under=0.5).gates[0].passed is False
    for given in ({"group_by": None}, {"cluster_by": "parity"}, {"score": "halves"}):
        assert shown(trace_db, **given).arms[0].official.mean == 0.125
    assert shown(trace_db, lower_is_better=True).comparisons[0].delta == 0
    assert sql(trace_db, COUNT_KEPT) == [(3,)]  # Reading adds none.


@pytest.mark.slow
def test_the_viewer_keeps_what_it_works_out_and_writes_nothing(run_app, trace_db):
    run_app(model="good")
    with viewing(trace_db) as viewer:
        first = text_of(viewer.get("/runs/latest?group_by=parity"))
        change(trace_db, SPOIL)
        assert "Official mean 1.000" in first
        assert "Official mean 1.000" in text_of(viewer.get("/runs/latest?group_by=parity"))
        assert "Official mean 0.125" in text_of(viewer.get("/runs/latest?group_by=n"))
    assert sql(trace_db, COUNT_KEPT) == [(1,)]


def test_other_code_works_them_out_again(run_app, trace_db, monkeypatch):
    run_app(model="good")
    change(trace_db, SPOIL)
    assert shown(trace_db).arms[0].official.mean == 1
    monkeypatch.setattr(cache, "_hash_of_code", lambda: "another version")
    assert shown(trace_db).arms[0].official.mean == 0.125


def test_code_that_was_upgraded_meanwhile_matches_nothing(monkeypatch):
    hash_now = cache._hash_of_code.__wrapped__
    assert hash_now() == hash_now()
    monkeypatch.setattr(cache, "_LOADED_AT", 0)
    assert hash_now() != hash_now()


@pytest.mark.slow
def test_they_follow_a_run_and_its_baseline_to_the_end(run_app, trace_db):
    run_app(name="before", model="bad", seeds="0-4")
    assert run_app(name="after", model="good", baseline="before").comparisons[0].pairs == 4
    run_app(resume="before")
    assert shown(trace_db, "before").arms[0].scored == 7
    assert shown(trace_db, "after").comparisons[0].pairs == 7
    assert sql(trace_db, COUNT_KEPT) == [(3,)]  # The two arms, and the old comparison.
    for name in ("before", "after"):
        run_cli("runs", "delete", name, "--trace-db", trace_db)
    assert sql(trace_db, COUNT_KEPT) == [(0,)]


def test_a_run_that_cannot_keep_them_still_reports(run_app, trace_db):
    run_app(model="good")
    change(trace_db, "DELETE FROM run_kept_figures")
    change(trace_db, "ALTER TABLE run_kept_figures ADD COLUMN no_room text CHECK (stamp = '')")
    assert run_app(model="good").arms[0].official.mean == 1
    assert sql(trace_db, COUNT_KEPT) == [(0,)]


@pytest.mark.slow
def test_only_a_large_run_keeps_any():
    Path("app.py").write_text(
        "from synth_ai import task_app\n"
        "@task_app('app', tasks=lambda seed: {'seed': seed})\n"
        "async def app(task, policy): return task['seed'] % 4 == 0\n"
    )
    run_cli("eval", "app.py", "--model", "m", "--seeds", "0-4")
    assert query(COUNT_KEPT) == [(0,)]
    ended = cli_json("resume", "--seeds", f"0-{cache.LEAST_SLOTS - 1}", "--concurrency", 64)
    change("traces/v3/synth_ai.db", SPOIL)
    assert cli_json("show") == ended and ended["arms"][0]["official"]["mean"] == 0.25
    assert cli_json("runs")["runs"][0]["arms"][0]["official"] == ended["arms"][0]["official"]
