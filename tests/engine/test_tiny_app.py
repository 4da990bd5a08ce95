"""The app, judges and config that were written for 0.2.17, unchanged."""

import json
import shutil

import pytest

from synth_ai import evaluate
from tests.support import (
    FIXTURES,
    cli_json,
    exported,
    free_port,
    query,
    run_cli,
    started,
    wait_for_port,
)

LINES_OF_0_2_17 = [
    "Eval complete: 6 ok, 0 failed; model=tiny-model, split=train",
    "Outcome summary: correct=4/6 (66.67%), mean_outcome=0.667",
    "  Official mean: 0.667",
    "  [exact] mean: 0.750",
    "    Pearson r: 1.000",
    "  [length] mean: 0.583",
    "    Pearson r: -0.632",
    "Seed  Prompt  Official  exact  length",
    "----  ------  --------  -----  ------",
    "2     2       0.000     0.250  0.500",
]


def assert_has_the_old_lines(output):
    assert [line for line in output.splitlines() if line in LINES_OF_0_2_17] == LINES_OF_0_2_17


def tiny_run(**settings):
    return evaluate(config="tiny_eval.toml", **settings)


@pytest.mark.slow
def test_in_process_and_later_from_the_store(tiny, trace_db):
    live = run_cli("eval", "--trace-db", trace_db, env={"TINY_LOG": "log"})
    assert_has_the_old_lines(live.stdout)
    assert "seed=2 status=200 mean_return=0.0 outcome=0.0 tool_calls=1 task_id=sum-2" in live.stderr
    assert run_cli("show", "--trace-db", trace_db).stdout == live.stdout
    events = [json.loads(line)["kind"] for line in (tiny / "log").read_text().splitlines()]
    assert events == ["build_config", "startup", *["rollout"] * 6, "shutdown"]


@pytest.mark.slow
def test_through_serve_and_url(tiny):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with started("serve", "tiny", "--port", port, "--env-file", "tiny.env"):
        wait_for_port(port)
        assert_has_the_old_lines(run_cli("eval", "--url", url, "--env-file", "tiny.env").stdout)
        faults = {"faults": {"1": "raise", "2": "http500", "3": "hang"}}
        [arm] = tiny_run(url=url, env_file="tiny.env", env_config=faults, timeout=2, retries=0).arms
        assert {cause.kind: cause.seeds for cause in arm.failures} == {
            "HTTP 500": [1],
            "HTTP 500 boom": [2],
            "timeout": [3],
        }
        refused = run_cli("eval", "--url", url, env={"ENVIRONMENT_API_KEY": "wrong"}, expect=1)
    assert refused.stdout == ""
    assert refused.stderr.count("refused the key") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "kind", "attempts"),
    [
        ("raise", "RuntimeError", 7),
        ("http500", "HTTP 500 boom", 7),
        ("hang", "timeout", 6),
        ("aborted", "aborted", 6),
    ],
)
def test_a_fault_costs_its_own_seed_only(tiny, fault, kind, attempts):
    summary = tiny_run(env_config={"faults": {"1": fault}}, timeout=2, retries=1)
    [arm] = summary.arms
    assert (summary.status, arm.scored, arm.failed, arm.attempts) == ("incomplete", 5, 1, attempts)
    assert [(cause.kind, cause.seeds) for cause in arm.failures] == [(kind, [1])]
    assert (arm.official.mean, arm.official.mean_failed_as_zero) == (0.6, 0.5)
    assert arm.judges["exact"].n == 5


@pytest.mark.parametrize("fault", ["needs_startup", "no_trace", "same_session"])
def test_a_fault_that_0_2_17_tripped_on_is_harmless(tiny, fault):
    summary = tiny_run(env_config={"faults": dict.fromkeys("012", fault), "sleep": 0.01})
    assert (summary.status, summary.arms[0].official.n) == ("complete", 6)
    seeds = query("SELECT json_extract(metadata, '$.eval_seed') FROM session_traces ORDER BY 1")
    assert seeds == [(seed,) for seed in range(6)]
    assert query("SELECT count(*) FROM messages") == [(12,)]


@pytest.mark.parametrize("settings", [{"trace_format": "compact"}, {"return_trace": "false"}])
def test_no_trace_is_required(tiny, settings):
    assert tiny_run(**settings).arms[0].judges["exact"].mean == 0.75


def test_scores_are_not_clamped(tiny):
    rewards = {"rewards": {"0": -3, "1": 7, "2": "inf"}}
    [arm] = tiny_run(seeds="0-2", env_config=rewards).arms
    assert (arm.official.mean, arm.failed) == (2, 1)
    assert arm.official.mean_failed_as_zero is None


@pytest.mark.slow
def test_nan_is_a_failure_live_and_from_the_store(tiny, trace_db):
    store = ["--trace-db", trace_db]
    rewards = 'env_config.rewards={"0" = 1, "1" = 0, "2" = "nan"}'
    live = cli_json("eval", "--seeds", "0-2", "--set", rewards, *store, expect=3)
    [arm] = live["arms"]
    assert (arm["official"]["mean"], arm["official"]["n"], arm["failed"]) == (0.5, 2, 1)
    assert cli_json("show", *store) == live
    assert [row["official_score"] for row in exported(*store)] == [1, 0, None]


def test_show_gives_the_transcript_or_the_traceback(tiny, trace_db):
    tiny_run(env_config={"faults": {"1": "raise"}}, retries=0, trace_db=trace_db)
    played = run_cli("show", "--seed", 2, "--trace-db", trace_db).stdout
    assert "user:\n    What is 2 + 2?\n\nassistant:\n    5" in played
    assert "[exact] 0.250" in played
    failed = run_cli("show", "--seed", 1, "--trace-db", trace_db).stdout
    assert 'tiny_app.py", line 99, in rollout' in failed
    assert "starlette" not in failed


def test_the_judge_gets_the_protocols_payload(tiny):
    judge = {"path": "tiny_judges.py", "function": "dump", "to": "seen.json", "extra": {"a": 1}}
    tiny_run(seeds=1, judges=[judge | {"judge_timeout": 60}])
    seen = json.loads((tiny / "seen.json").read_text())
    payload = seen["payload"]
    assert seen["kwargs"] == {"extra": {"a": 1}}
    assert [payload[key] for key in ("seed", "prompt_index", "prompt", "completion")] == [
        *(1, 1, "What is 1 + 1?", "2")
    ]
    assert payload["metrics"] == payload["response"]["metrics"]
    assert payload["trace"]["metadata"] == {"env_name": "tiny", "seed": 1}
    assert payload["task"] == {"seed": 1, "difficulty": "medium", "parity": "odd"}
    assert [message["role"] for message in payload["messages"]] == ["user", "assistant"]


@pytest.mark.slow
def test_every_kind_of_judge_in_the_fixture(tiny):
    names = ("asynchronous", "as_dict", "broken", "not_a_number", "slow")
    judges = [{"name": name, "module": "tiny_judges", "callable": name} for name in names]
    summary = tiny_run(judges=judges, concurrency=6)
    results = {name: (j.mean, j.n, j.errors) for name, j in summary.arms[0].judges.items()}
    assert results == {
        "asynchronous": (0.5, 6, 0),
        "as_dict": (0.5, 6, 0),
        "broken": (None, 0, 6),
        "not_a_number": (0.5, 5, 1),
        "slow": (0.5, 6, 0),
    }
    assert summary.stop_reason == "Judge `broken` scored nothing."
    assert summary.arms[0].judges["slow"].mean_duration_s >= 0.5


def test_a_run_goes_beside_the_traces_of_0_2_17_and_leaves_with_its_own(tiny):
    shutil.copyfile(FIXTURES / "task-app" / "traces-0.2.17.db", "old.db")
    tables = ("session_traces", "session_timesteps", "events", "messages", "outcome_rewards")
    before = {table: query(f"SELECT * FROM {table}", "old.db") for table in tables}
    assert "holds no runs" in run_cli("runs", "--trace-db", "old.db").stdout
    run = tiny_run(trace_db="sqlite+aiosqlite:///old.db", name="first")
    scores = "SELECT json_extract(metadata, '$.judge_scores.exact') FROM session_traces"
    assert sorted(query(scores, "old.db")) == [(0.25,)] * 4 + [(1.0,)] * 8
    [listed] = cli_json("runs", "--trace-db", "old.db")["runs"]
    assert (listed["run_id"], listed["name"]) == (run.run_id, "first")
    run_cli("runs", "delete", run.run_id[:5], "--trace-db", "old.db")
    assert {table: query(f"SELECT * FROM {table}", "old.db") for table in tables} == before
    for table in ("runs", "run_slots", "run_attempts", "run_replies", "run_scores", "run_tasks"):
        assert query(f"SELECT * FROM {table}", "old.db") == []


def test_a_dry_run_rolls_nothing_out_and_stores_nothing(tiny):
    flags = ["--metadata", "parity=odd", "--set", "policy_config.top_p=0.5", "--model", "other"]
    plan = cli_json("eval", "tiny-alias", "--dry-run", *flags, env={"TINY_LOG": "log"})
    assert plan["seeds"] == [1, 3, 5]
    assert plan["settings"]["concurrency"] == 2
    assert plan["request"]["env"] == {"seed": 1, "config": {"split": "train", "index": 1}}
    assert plan["request"]["policy"]["config"] == {"model": "other", "top_p": 0.5}
    assert "rollout" not in (tiny / "log").read_text()
    assert not (tiny / "traces").exists()


def test_the_apps_default_model_and_a_throwaway_store(tiny):
    (tiny / "tiny_eval.toml").unlink()
    [arm] = cli_json("eval", "--trace-db", "none")["arms"]
    assert (arm["model"], arm["planned"]) == ("tiny-model", 5)
    assert not (tiny / "traces").exists()
