"""No finished work is lost, and none is paid for twice."""

import asyncio
import dataclasses
import random
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from synth_ai import SynthError, evaluate
from tests.app_server import AppServer, costing, never, scored
from tests.model_server import HANG_UP, refusal
from tests.support import (
    COMMAND,
    cli_json,
    count_scored,
    exported,
    query,
    run_cli,
    started,
    wait_until,
)

APP = """
import json
from synth_ai import task_app

@task_app("app", tasks=json.load(open("tasks.json")))
async def app(task, policy):
    open("played", "a").write(f"{task['n']} ")
    return task["n"] < 3
"""
JUDGES = """
def judge(payload, weight=1):
    open("judged", "a").write(f"{payload['seed']} ")
    return weight * helper(payload)

def helper(payload):
    return payload["seed"] / 10
"""


@pytest.fixture
def project(tmp_path):
    Path("app.py").write_text(APP)
    Path("judges.py").write_text(JUDGES)
    Path("tasks.json").write_text(str([{"n": n} for n in range(8)]).replace("'", '"'))
    Path("eval.toml").write_text('[eval]\nseeds = "0-2"\n[eval.judge.j]\npath = "judges.py"\n')
    return tmp_path


def edit(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


def log(name):
    return sorted(map(int, Path(name).read_text().split()))


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_finished_work_survives_and_resume_runs_the_rest_once(stop, trace_db):
    store = ["--trace-db", trace_db]
    with AppServer(lambda seed, _: 1 if seed < 3 else never()) as server:
        with started("eval", *server.flags, "--seeds", "0-9", "--concurrency", 10, *store) as run:
            wait_until(lambda: len(server.tries) == 10)
            wait_until(lambda: cli_json("show", *store)["arms"][0]["scored"] == 3)
            assert cli_json("runs", *store)["runs"][0]["status"] == "running"
            assert "Another process" in run_cli("resume", *store, expect=1).stderr
            assert "Another process" in run_cli("runs", "delete", "latest", *store, expect=1).stderr
            run.send_signal(stop)
            run.wait()
        assert cli_json("show", *store)["status"] == "interrupted"
        server.answer = lambda *_: 0
        for _ in range(2):
            summary = evaluate(resume="latest", trace_db=trace_db)
            [arm] = summary.arms
            assert (summary.status, arm.official.n, arm.official.mean) == ("complete", 10, 0.3)
            assert [server.tries[seed] for seed in range(10)] == [1] * 3 + [2] * 7


@pytest.mark.slow
def test_a_reply_is_not_rolled_out_again_for_a_judge_that_was_cut_off(project):
    edit("judges.py", "    return weight", "    __import__('time').sleep(PAUSE)\n    return weight")
    edit("judges.py", "PAUSE", "int(__import__('os').environ['PAUSE'])")
    with started("eval", env={"PAUSE": "600"}):
        wait_until(lambda: count_scored() == 3)
    assert cli_json("resume", env={"PAUSE": "0"})["arms"][0]["judges"]["j"]["n"] == 3
    assert log("played") == [0, 1, 2]
    scores = "SELECT json_extract(metadata, '$.judge_scores.j') FROM session_traces ORDER BY 1"
    assert query(scores) == [(0.0,), (0.1,), (0.2,)]


@pytest.mark.slow
def test_resume_extends_a_run_from_any_folder(project, trace_db):
    evaluate(config="eval.toml", name="mine", trace_db=trace_db)
    Path("eval.toml").unlink()
    resume = ["resume", "mine", "--trace-db", trace_db]
    [arm] = cli_json(*resume, "--seeds", "0-5", "--concurrency", 3, cwd="/")["arms"]
    assert (arm["official"]["n"], arm["official"]["mean"]) == (6, 0.5)
    assert log("played") == log("judged") == [0, 1, 2, 3, 4, 5]
    [arm] = cli_json(*resume, "--repeats", 2, "--seeds", 7, cwd="/")["arms"]
    assert (arm["official"]["n"], arm["scored"]) == (7, 14)
    assert log("played") == sorted([0, 1, 2, 3, 4, 5, 7] * 2)


@pytest.mark.slow
def test_a_run_follows_its_folder_when_that_is_moved(project):
    Path("before").mkdir()
    for name in ("app.py", "judges.py", "tasks.json", "eval.toml"):
        Path(name).rename(f"before/{name}")
    Path("before/agent.sh").write_text("""echo '{"score": 1}'""")
    arms = ["arms.app.model=m", "arms.program.command=['sh', 'agent.sh']"]
    run_cli("eval", *(f"--set={arm}" for arm in arms), cwd="before")
    Path("before").rename("after")
    store = ["--trace-db", project / "after/traces/v3/synth_ai.db"]
    assert "app.py" in run_cli("resume", *store, expect=1).stderr
    run_cli("rescore", cwd="after")
    run_cli("resume", "--seeds", 3, cwd="after")
    arms = cli_json("resume", "--seeds", 4, *store)["arms"]
    assert [arm["judges"]["j"]["n"] for arm in arms] == [5, 5]
    assert log("after/played") == [0, 1, 2, 3, 4]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("app.py", "< 3", "< 4", "the app's code"),
        ("judges.py", "/ 10", "/ 20", "judge `j`"),
        ("tasks.json", '"n": 1', '"n": 11', "the data (seed 1)"),
    ],
)
def test_resume_refuses_what_changed_unless_allowed(project, file, old, new, named):
    evaluate(config="eval.toml")
    edit(file, old, new)
    assert named in run_cli("resume", "--seeds", "0-3", expect=1).stderr
    assert log("played") == [0, 1, 2]
    assert named in cli_json("resume", "--seeds", "0-3", "--allow-changed")["notes"][0]
    assert evaluate(resume="latest").arms[0].scored == 4


def test_a_changed_setting_is_refused_but_an_unrelated_edit_is_not(project):
    evaluate(config="eval.toml")
    edit("judges.py", "def helper", "def other(payload):\n    return 1\n\n# Note.\ndef helper")
    with pytest.raises(SynthError, match="the setting `temperature` changed"):
        evaluate(resume="latest", temperature=1)
    assert evaluate(resume="latest", concurrency=5, timeout=9).status == "complete"


@pytest.mark.slow
def test_rescore_judges_stored_replies_and_keeps_the_earlier_scores(project, trace_db):
    evaluate(config="eval.toml", trace_db=trace_db)
    Path("app.py").unlink()
    Path("new.toml").write_text(
        '[eval.judge.j]\npath = "judges.py"\nweight = 2\n'
        '[eval.judge.seed]\npath = "judges.py"\nfunction = "helper"\n'
    )
    for _ in range(2):
        [arm] = cli_json("rescore", "--config", "new.toml", "--trace-db", trace_db)["arms"]
        means = {name: round(judge["mean"], 9) for name, judge in arm["judges"].items()}
        assert means == {"j": 0.2, "j@1": 0.1, "seed": 0.1}
        assert (log("played"), log("judged")) == ([0, 1, 2], [0, 0, 1, 1, 2, 2])


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_leaves_the_database_whole():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))

    with AppServer(lambda *_: scored(1, padding="x" * 20_000)) as server:
        command = [*COMMAND, "eval", *server.flags, "--seeds", "0-199", "--concurrency", "4"]
        full = subprocess.run(command, preexec_fn=limit_files, capture_output=True, text=True)
        assert (full.returncode, "Traceback" in full.stderr) == (1, False)
        assert "the disk is full" in full.stderr
        assert query("PRAGMA integrity_check") == [("ok",)]
        assert 0 < count_scored() < 200
        assert evaluate(resume="latest").arms[0].scored == 200
    assert server.tries.total() <= 200 + 2 * 4


@pytest.mark.slow
def test_runs_that_start_together_share_one_store(trace_db):
    with AppServer() as server:
        command = [*COMMAND, "eval", *server.flags, "--seeds", "0-199", "--trace-db", trace_db]
        runs = [subprocess.Popen([*command, "--concurrency", "8"]) for _ in range(3)]
        assert [run.wait() for run in runs] == [0, 0, 0]
    listed = cli_json("runs", "--trace-db", trace_db)["runs"]
    assert [run["arms"][0]["scored"] for run in listed] == [200] * 3


@pytest.mark.slow
@pytest.mark.parametrize("chaos_seed", [1, 2])
def test_a_run_killed_at_random_ends_with_the_results_of_a_clean_one(chaos_seed):
    dice, concurrency, kills = random.Random(chaos_seed), 8, 5
    answered = []

    def truth(seed, _=None):
        return costing(seed % 7 / 6, seed, 1) | {"completion": f"answer {seed}"}

    async def chaos(seed, tries):
        luck = random.Random(f"{chaos_seed} {seed} {tries}").random()
        await asyncio.sleep(luck / 100)
        if luck < 0.08 and tries < 4:
            return await never() if luck < 0.01 else HANG_UP if luck < 0.04 else refusal(503)
        answered.append(seed)
        return truth(seed)

    def results(run):
        kept = ("seed", "status", "official_score", "judge_scores", "completion", "input_tokens")
        return [[row[key] for key in kept] for row in exported(run)]

    Path("judges.py").write_text("def judge(payload):\n    return len(payload['completion'])")
    Path("eval.toml").write_text(
        f'seeds = "0-299"\nconcurrency = {concurrency}\ntimeout = 2\njudge.path = "judges.py"'
    )
    with AppServer(chaos) as server:
        for kill in range(kills):
            goal = len(answered) + dice.randrange(1, 50)
            with started(*(["resume"] if kill else ["eval", *server.flags, "--name", "chaos"])):
                wait_until(lambda goal=goal: len(answered) >= goal)
        for _ in range(4):
            if (summary := evaluate(resume="chaos")).status == "complete":
                break
        assert len(answered) <= 300 + kills * 2 * concurrency
        assert query("SELECT count(*) FROM session_traces") == [(300,)]
        server.answer = truth
        clean = evaluate(config="eval.toml", url=server.origin, model="m")
    # Of these faults only a timeout could be the model's doing, and counts against the first try.
    late = query("SELECT DISTINCT position FROM run_attempts WHERE error_kind = 'timeout'")
    lost = sum(seed % 7 / 6 for (seed,) in late) / 300
    expected = clean.arms[0].official
    first_try = pytest.approx(expected.mean - lost) if late else None
    assert summary.arms[0].official == dataclasses.replace(expected, mean_first_try=first_try)
    assert summary.arms[0].scored_after_error == len(late)
    assert results("chaos") == results(clean.run_id)
    assert query("PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("status", [403, 404])
def test_one_task_that_is_always_refused_does_not_block_every_resume(status):
    with AppServer(lambda seed, _: refusal(status) if seed == 1 else 1) as server:
        evaluate(url=server.origin, model="m", seeds="0-2")
        [arm] = evaluate(resume="latest", seeds="3-5").arms
    assert (arm.scored, arm.failed, arm.pending) == (5, 1, 0)


@pytest.mark.slow
def test_a_run_can_be_completed_without_a_judge_that_was_taken_out():
    with AppServer() as server:
        first = evaluate(url=server.origin, model="m", judges={"broken": lambda payload: None})
        assert first.stop_reason == "Judge `broken` scored nothing."
        assert evaluate(resume="latest", judges={"sound": lambda payload: 1}).status == "complete"


@pytest.mark.slow
def test_a_larger_sample_pays_only_for_the_difference():
    with AppServer(size=300) as server:
        evaluate(url=server.origin, model="m", sample=80)
        [arm] = evaluate(resume="latest", sample=100).arms
    assert arm.planned == server.tries.total() == 100


def test_a_stored_limit_that_cuts_new_seeds_is_pointed_out(caplog):
    with AppServer(size=6) as server:
        evaluate(url=server.origin, model="m", limit=2)
        assert evaluate(resume="latest", seeds="all").arms[0].scored == 2
        assert "`limit = 2` cuts these seeds too" in caplog.text
        assert evaluate(resume="latest", limit=6).arms[0].scored == 6


def test_a_sqlite_that_would_fail_halfway_is_refused_before_any_rollout(monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 31, 1))
    with AppServer() as server, pytest.raises(SynthError, match=r"needs 3\.33 or later"):
        evaluate(url=server.origin, model="m")
    assert not server.tries
