"""Data stored with a release opens whole in this one. A release's fixture is never edited."""

import json
from pathlib import Path

import httpx
import pytest

from tests.promises.record import RELEASES, STORE, open_release, reading
from tests.support import cli_json, query, run_cli, started

# Wording may improve from release to release, and a run grows older.
MAY_CHANGE = {"sentence", "message", "method", "notes", "warnings", "limitations", "age_s"}


@pytest.fixture(params=sorted(RELEASES.glob("[0-9]*")), ids=lambda folder: folder.name)
def release(request, isolated):
    open_release(request.param)
    return request.param


def assert_still_given(then, now, place):
    """Fields may be added, but none may go or change."""
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), place
        for key in then.keys() - MAY_CHANGE:
            assert_still_given(then[key], now[key], f"{place}.{key}")
    elif isinstance(then, list):
        for old, new in zip(then, now, strict=True):
            assert_still_given(old, new, f"{place}[]")
    else:
        assert now == (pytest.approx(then, abs=1e-9) if isinstance(then, float) else then), place


def correct_the_test_of_repeats(said):
    """Repeats that agree went to Student's t, and so settled more than one rollout each did."""
    [official] = said["show arms"]["comparisons"]
    [inverse] = said["compare arms --score inverse"]["comparisons"]
    # What the same wins and ties give without repeats.
    for comparison, p_value, ci in (
        (official, 0.5, [-0.4711338461107809, 0.9385080552796037]),
        (official["groups"]["0"], 1.0, [-0.5483322284318133, 0.9054687942657693]),
        (official["groups"]["1"], 1.0, [-0.95, 1.0]),
        (inverse["groups"]["0"], 1.0, [-0.7934506856227626, 0.7934506856227626]),
    ):
        comparison |= {"p_value": p_value, "p_value_raw": p_value, "ci": ci}


@pytest.mark.slow
def test_every_command_still_says_what_it_said(release):
    said = json.loads((release / "readings.json").read_text())
    if release.name in ("1.0.0", "1.1.0"):
        correct_the_test_of_repeats(said)
    assert_still_given(said, {command: reading(command) for command in said}, "")


def test_an_unfinished_run_resumes_and_the_others_keep_their_rows(release):
    def other_rows():
        others = "run_id IN (SELECT id FROM runs WHERE name != 'unfinished')"
        tables = ("run_tasks", "run_slots", "run_attempts", "run_replies", "run_scores")
        return [query(f"SELECT count(*) FROM {table} WHERE {others}") for table in tables]

    before = other_rows()
    lifted = ["--max-per-minute", "none", "--budget-seconds", "none"]
    summary = cli_json("resume", "unfinished", *lifted)
    [arm] = summary["arms"]
    assert (summary["status"], arm["attempts"], summary["notes"]) == ("complete", 4, [])
    assert arm["judges"]["inverse"]["mean"] == pytest.approx((1 + 1 / 2 + 1 / 3 + 1 / 4) / 4)
    assert other_rows() == before


def test_its_traces_still_filter(release):
    Path("filter.toml").write_text(f'[filter]\ndb = "{STORE}"\noutput = "good.jsonl"\nmodels = "m"')
    run_cli("filter", "--config", "filter.toml")
    assert len(Path("good.jsonl").read_text().splitlines()) == 6


@pytest.mark.slow
def test_its_schema_becomes_that_of_a_new_store(release):
    for location in (STORE, "new.db"):
        run_cli("eval", "app.py", "--seeds", 1, "--trace-db", location)
    columns = "SELECT m.name, c.* FROM sqlite_master m LEFT JOIN pragma_table_info(m.name) c"
    assert set(query(columns, STORE)) == set(query(columns, "new.db"))


@pytest.mark.slow
def test_the_viewer_opens_it(release):
    with started("view", "--port", 0, "--no-browser") as viewer:
        url = viewer.stdout.readline().strip()
        assert "against" in httpx.get(f"{url}runs/arms", trust_env=False).text
