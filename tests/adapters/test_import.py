"""`synth-ai import`, on logs that Inspect wrote."""

import json
import shutil
from pathlib import Path

import pytest

import synth_ai
from tests.adapters.peers import in_inspect, inspect_started, need_peer, place_tasks, served
from tests.adapters.scripted import answer
from tests.model_server import ModelServer
from tests.support import cli_json, exported, query, run_cli, strict_json, wait_until
from tests.viewer.driving import text_of, viewing

SHUFFLED = {"tasks": "tasks.py@plain", "task_args": {"shuffle": True, "ids": False}, "epochs": 2}
LOGS = {
    "weak.eval": SHUFFLED | {"model": served("weak")},
    "strong.json": SHUFFLED | {"model": served("strong"), "log_format": "json"},
    "tools.eval": {"tasks": "tasks.py@tools", "model": served("weak")},
    "unreadable.eval": {"tasks": "tasks.py@unreadable", "model": served("weak")},
    "faulty.eval": {"tasks": "tasks.py@faulty", "model": served("weak")},
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    need_peer("inspect_ai")
    place_tasks(folder := tmp_path_factory.mktemp("logs"))
    with ModelServer(answer) as server:
        logs = in_inspect(folder, server.url, *LOGS.values())
    return {name: folder / log["file"] for name, log in zip(LOGS, logs, strict=True)}


@pytest.fixture(autouse=True)
def logs(written, isolated):
    for name, file in written.items():
        shutil.copyfile(file, name)


def imported(*files):
    return [run["run_id"] for run in cli_json("import", *files)["runs"]]


def test_two_logs_compare_with_each_other_and_with_a_run_made_here():
    weak, strong = imported("weak.eval", "strong.json")

    rows = exported(weak)
    assert sorted((row["metadata"]["n"], row["repeat"], row["official_score"]) for row in rows) == [
        (n, repeat, n % 3 != 0) for n in range(12) for repeat in range(2)
    ]
    assert {(row["input_tokens"], row["output_tokens"]) for row in rows} == {(10, 3)}
    said = run_cli("compare", weak, strong).stdout
    assert "+0.167" in said
    assert "over 12 seeds" in said
    place_tasks(".")
    with ModelServer(answer) as server:
        settings = {"model": "strong", "inference_url": server.url, "seeds": "all"}
        here = synth_ai.evaluate(
            "inspect:tasks.py@plain", env_config=SHUFFLED["task_args"], baseline=weak, **settings
        )
    assert "+0.167" in str(here)
    assert "over 12 seeds" in str(here)
    again = strict_json(run_cli("import", "weak.eval", "--json").stdout)["runs"]
    assert [(run["run_id"], run["is_new"]) for run in again] == [(weak, False)]
    assert query("SELECT count(*) FROM runs") == [(3,)]


def test_unreadable_scores_another_scorer_and_an_idle_role_do_not_pass_in_silence():
    [old] = imported("unreadable.eval")
    gate = ("--score", "mumble", "--fail-under", 0.9)
    assert "2 of 3 rollouts have no mumble" in run_cli("compare", old, *gate, expect=3).stdout
    place_tasks(".")
    with ModelServer(answer) as server:
        flags = ("--model", "weak", "--inference-url", server.url, "--seeds", "all")
        run_cli("eval", "inspect:tasks.py@unreadable", *flags, *gate, expect=3)
        more = ("--baseline", old, "--set", "roles.usr.model=strong")
        said = run_cli("eval", "inspect:tasks.py@spread", *flags, *more).stdout
    assert f"`includes` in run {old} and of `match`" in said
    assert "`usr` was never called" in said and "split default ->" not in said


def test_a_named_run_shows_rescores_and_exports_but_does_not_resume(trace_db):
    store = f"--trace-db={trace_db}"
    run_cli("import", "tools.eval", "--name=old", store)
    Path("judges.py").write_text("def judge(payload):\n    return 'It is' in payload['completion']")
    Path("judges.toml").write_text('[[eval.judges]]\nname = "told"\npath = "judges.py"\n')

    shown = run_cli("show", "old", "--seed=2", store).stdout
    rescored = cli_json("rescore", "old", "--config=judges.toml", store)

    assert 'add({"a":2,"b":2})' in shown.replace(": ", ":").replace(", ", ",")
    assert "It is 4" in shown
    assert rescored["arms"][0]["judges"]["told"]["mean"] == pytest.approx(11 / 12)
    assert "</html>" in run_cli("export", "old", "--format=html", store).stdout
    with viewing(trace_db) as viewer:
        assert "imported" in text_of(viewer.get("/"))
        assert "It is 4" in text_of(viewer.get(f"/runs/{rescored['run_id']}/rollouts/2"))
    assert "cannot be resumed" in run_cli("resume", "old", store, expect=1).stderr


def test_broken_logs_are_named_and_an_unfinished_one_gives_what_it_holds():
    Path("cut.eval").write_bytes(Path("weak.eval").read_bytes()[:3000])
    Path("other.json").write_text('{"a": 1}')
    log = json.loads(Path("strong.json").read_text())
    Path("early.json").write_text(
        json.dumps(log | {"status": "started", "samples": log["samples"][:5]})
    )
    files = ("cut.eval", "other.json", "gone.eval", "early.json", "faulty.eval", "strong.json")

    done = run_cli("import", *files, expect=1)

    assert "cut.eval is not a log of Inspect, or is damaged" in done.stderr
    assert "other.json is not a log" in done.stderr
    assert "There is no file gone.eval" in done.stderr
    assert "strong.json was imported as run" in done.stderr
    assert "The log lacks 19 of 24 samples" in done.stdout
    assert query("SELECT status FROM runs") == [("incomplete",)] * 2
    shown = run_cli("show", "--seed=1").stdout
    assert 'raise KeyError("no such drawer")' in shown
    assert "What is 1 + 1?" in shown
    assert "resume" not in run_cli("show", expect=None).stdout


def test_the_log_of_a_killed_inspect_gives_the_samples_that_it_had_written():
    place_tasks(".")
    Path("hold").touch()
    options = LOGS["tools.eval"] | {"max_samples": 1, "log_buffer": 1}
    with ModelServer(answer) as server, inspect_started(".", server.url, options):
        wait_until(Path("held").exists, "the fourth sample", 120)
    Path("marked.json").write_bytes(b"\xef\xbb\xbf" + Path("strong.json").read_bytes())

    killed, marked = imported(*Path("logs").glob("*.eval"), "marked.json")

    assert [row["official_score"] for row in exported(killed)] == [0, 1, 1, *[None] * 9]
    assert len(exported(marked)) == 24
