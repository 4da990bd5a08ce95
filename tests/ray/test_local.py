"""`--ray local`: a Ray of the run's own, which ends with it."""

import os
import signal
from pathlib import Path

from tests.model_server import ModelServer
from tests.support import cli_json, count_scored, exported, started, wait_until


def processes_of(marker):
    """Those whose environment holds the marker, which they all inherit from the driver."""
    found = {}
    for path in Path("/proc").glob("[0-9]*"):
        try:
            variables = (path / "environ").read_bytes()
            if marker.encode() in variables:
                found[int(path.name)] = variables
        except OSError:
            pass
    return found


def test_it_gives_the_local_results_and_leaves_nothing_behind(ray_folder, tiny):
    before = set(ray_folder.iterdir())
    summary = cli_json(
        "eval", "--config", "tiny_eval.toml", "--ray", "local", "--workers", 2, timeout=300
    )
    local = cli_json("eval", "--config", "tiny_eval.toml")
    on_ray, here = (
        [(row["official_score"], row["judge_scores"], row["completion"]) for row in exported(run)]
        for run in (summary["run_id"], local["run_id"])
    )
    assert on_ray == here and len(here) == 6
    assert set(ray_folder.iterdir()) == before


def test_a_worker_keeps_to_the_rules_of_the_runs_scorer_version(ray_folder):
    Path("q.jsonl").write_text('{"prompt": "Q", "choices": ["x", "y"], "answer": "B"}')
    with ModelServer("The answer is (A) Vitamin B.") as server:
        flags = ("--dataset", "q.jsonl", "--model", "m", "--inference-url", server.url)
        more = ("--set", "dataset.scorer_version=100", "--ray", "local", "--workers", 1)
        summary = cli_json("eval", *flags, *more, timeout=300)
    assert (server.requests[0].prompt, summary["arms"][0]["official"]["mean"]) == ("Q", 1)


def test_it_reports_nothing_and_ends_with_a_driver_that_is_killed(ray_folder, tmp_path):
    Path("app.py").write_text(
        "import os, time\nfrom synth_ai import task_app\n"
        "@task_app('a', tasks=range(2))\ndef a(seed, policy):\n"
        "    open('home', 'w').write(os.environ['HOME'])\n"
        "    time.sleep(600 * seed)\n    return 1"
    )
    env = {"MARKER": str(tmp_path), "SOME_API_KEY": "sk-never-in-rays-environment"}
    args = ("eval", "app.py", "--ray", "local", "--workers", 1)
    with started(*args, env=env, fresh=True) as driver:
        wait_until(lambda: count_scored() == 1 and Path("home").read_text(), seconds=240)
        of_ray = processes_of(f"MARKER={tmp_path}")
        del of_ray[driver.pid]
        assert len(of_ray) > 3 and not any(b"sk-never" in each for each in of_ray.values())
        [scratch] = ray_folder.glob("sy*")
        assert (scratch / "ray_bootstrap_config.yaml").exists()
        assert any(f"\0HOME={scratch}\0".encode() in each for each in of_ray.values())
        assert Path("home").read_text() == os.environ["HOME"]
        driver.send_signal(signal.SIGKILL)
    wait_until(lambda: not processes_of(f"MARKER={tmp_path}"), "Ray to end")
    # The janitor inherits no variables, so it is not among those.
    wait_until(lambda: not scratch.exists(), "the janitor to remove the folder")
