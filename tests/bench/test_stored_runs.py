"""`resume`, `compare`, `rescore` and judges on bench runs, and the stats file over many runs."""

import asyncio
import fcntl
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from synth_ai.textfiles import replacing
from tests.bench.driving import (
    ROWS,
    adds,
    bench,
    by_cluster,
    flags,
    number_in,
    refusal_of,
    results,
    stats,
    warnings_of,
    write_rows,
)
from tests.model_server import ModelServer, refusal
from tests.support import cli_json, count_scored, run_cli, started, wait_until

THEIRS = {
    "cluster_sizes": {"easy": 3, "hard": 3},
    "scorer_version": 2,
    "error_tol": 0.01,
    "models": {"theirs": {"errors": {"easy": 0.1234567, "hard": 0.5}}},
}


@pytest.mark.slow
def test_a_killed_run_resumes_and_only_the_broken_wave_has_no_throughput():
    hanging = {5}

    async def answer(request):
        await asyncio.sleep(3600 if number_in(request) in hanging else 0)
        return adds

    Path("sums.toml").write_text('grader = "integer"\n')
    with ModelServer(answer) as server:
        with started(*flags(server), "--task", "sums.toml") as process:
            wait_until(lambda: count_scored() == 5 and len(server.requests) == 6)
            process.send_signal(signal.SIGKILL)
            process.wait()
        hanging.clear()
        Path("sums.toml").unlink()
        assert not Path("stats.json").exists()

        write_rows([*ROWS, {**ROWS[0], "id": "new"}])
        assert "since the dataset changed" in run_cli("resume", expect=1).stderr
        write_rows(ROWS[::-1])
        assert "were moved" in run_cli("resume", "--allow-changed", expect=1).stderr
        write_rows()
        document = cli_json("resume", "--concurrency", 2)
        assert len(server.requests) == 13

    easy, hard = by_cluster(document).values()
    assert easy["request_throughput"] > 0 and hard["request_throughput"] is None
    assert ["request_throughput" in row for row in results("raw")] == [True, True, False, True]
    assert "Throughput is unknown in cluster hard" in warnings_of(document)
    assert "began at a concurrency of 3 and went on at 2" in warnings_of(document)
    assert stats()["models"]["m"]["errors"] == {"easy": 0, "hard": 0}
    assert "cluster_request_throughput" not in stats()["models"]["m"]


@pytest.mark.slow
def test_an_incomplete_run_leaves_the_stats_file_alone_and_a_complete_one_the_other_models():
    Path("stats.json").write_text(before := json.dumps(THEIRS))
    with ModelServer(refusal(400), adds) as server:
        first = run_cli(*flags(server), expect=3)
        assert "`theirs` was graded by other rules" in first.stderr
        assert Path("stats.json").read_text() == before and not any(Path("results").iterdir())
        run_cli("resume")
    after = stats()
    assert after["models"].pop("m")["scorer_version"] == 101 and after == THEIRS


@pytest.mark.slow
def test_a_model_that_another_process_is_writing_is_not_lost():
    folder = os.open(".", os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    with ModelServer(adds) as server, started(*flags(server)) as process:
        wait_until(lambda: any(Path().glob("results/*_raw.jsonl")))
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        Path("stats.json").write_text(json.dumps(THEIRS))
        os.close(folder)
        assert process.wait() == 0
    assert list(stats()["models"]) == ["theirs", "m"]


@pytest.mark.slow
def test_runs_pair_by_qid_and_an_older_run_does_not_overwrite_a_newer():
    Path("judges.py").write_text(
        "from pathlib import Path\n"
        "def judge(payload):\n"
        "    Path('judged').touch()\n"
        "    return payload['task']['cluster'] == 'easy'\n"
    )
    Path("judged.toml").write_text('[[eval.judges]]\nname = "is_easy"\npath = "judges.py"\n')

    def wrong_on_1(request):
        return "0" if number_in(request) == 1 or Path("judged").exists() else adds

    with ModelServer(wrong_on_1) as server:
        old = bench(server, "--config", "judged.toml")
    # Had a judge run beside the requests, more answers would have been wrong.
    assert old["arms"][0]["official"]["mean"] == pytest.approx(5 / 6)
    assert old["arms"][0]["judges"]["is_easy"]["mean"] == 0.5

    write_rows(ROWS[::-1])
    with ModelServer(adds) as server:
        new = bench(server)
        write_rows([*ROWS[1:], {**ROWS[0], "answer": 1}])
        assert "measured on another dataset" in refusal_of(server, model="other")
    assert new["bench"]["dataset_hash"] == old["bench"]["dataset_hash"]
    (comparison,) = cli_json("compare", old["run_id"], new["run_id"])["comparisons"]
    assert (comparison["pairs"], comparison["flips"]["better"]) == (6, 1)
    assert comparison["flips"]["worse"] == 0

    rescored = run_cli("rescore", old["run_id"])
    assert "[is_easy] mean: 0.500" in rescored.stdout and "TPOT" in rescored.stdout
    assert "from a later run" in rescored.stderr
    assert stats()["models"]["m"]["run_id"] == new["run_id"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "more", "message"),
    [
        ('{"models": ', (), "is not valid JSON"),
        ('{"name": "a package.json"}', (), "is not a stats file"),
        (json.dumps(THEIRS), ("--limit", 4), "on other rows"),
        ("", ("--results-dir", "stats.json/x"), "Cannot write in"),
    ],
)
def test_files_that_could_not_be_written_are_refused_before_any_request(content, more, message):
    Path("stats.json").write_text(content)
    with ModelServer() as server:
        assert message in refusal_of(server, *more)
    assert Path("stats.json").read_text() == content


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    (path := tmp_path / "stats.json").write_text("old")
    path.chmod(0o640)
    with pytest.raises(OSError, match="full"), replacing(path) as file:
        file.write(b"half")
        raise OSError("full")
    with replacing(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_text() == "old"
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o640)
    assert list(tmp_path.iterdir()) == [path]
