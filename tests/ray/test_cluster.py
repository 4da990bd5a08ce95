"""A real two-node cluster, for an app that exists only in the driver's folder."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.app_server import AppServer
from tests.model_server import ModelServer
from tests.support import (
    cli_json,
    count_scored,
    exported,
    run_cli,
    started,
    strict_json,
    wait_until,
)

KEY = "sk-live-4f9a1c77e2b0d35a"
PASSWORD = "hunter2-on-the-command-line"
APP = """
import asyncio, json, os
from synth_ai import task_app
from rules.arithmetic import parity

def note(name, text):
    with open(os.path.join(os.environ["NOTES"], name), "a") as file:
        file.write(text + "\\n")

@task_app("sums", tasks=json.load(open("data/tasks.json")))
async def sums(task, policy):
    note("played", json.dumps([task["n"], os.environ.get("RAY_RAYLET_PID"), __file__]))
    print("playing with", os.environ["NVIDIA_API_KEY"])
    while task["n"] >= 20 and os.path.exists(os.path.join(os.environ["NOTES"], "hold")):
        await asyncio.sleep(0.02)
    metrics = {"key": len(os.environ["NVIDIA_API_KEY"]), "level": int(os.environ["LEVEL"])}
    return {"score": parity(task["n"]), "metrics": metrics, "info": os.environ["NVIDIA_API_KEY"]}
"""
CONFIG = """
[eval]
app_id = "sums"
seeds = "all"
concurrency = 6
env_file = "keys.txt"
[eval.judge.by_module]
module = "rules.judging"
[eval.judge.by_path]
path = "../elsewhere/far.py"
weight = 3
"""


def make_project(tmp_path):
    files = {
        "sums_app.py": APP,
        "rules/arithmetic.py": "def parity(n): return n % 2",
        "rules/judging.py": "import os\ndef judge(p): return p['seed'] + os.system('bin/check')",
        "bin/check": "#!/bin/sh\nexit 0",
        "../elsewhere/far.py": "import near\ndef judge(p, weight): return weight * near.SEVEN",
        "../elsewhere/near.py": "SEVEN = 7",
        "data/tasks.json": json.dumps([{"n": n} for n in range(40)]),
        "eval.toml": CONFIG,
        "keys.txt": f"NVIDIA_API_KEY={KEY}\nLEVEL=3\n",
    }
    for name, text in files.items():
        path = Path(os.path.normpath(tmp_path / "project" / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    os.chdir(tmp_path / "project")
    os.chmod("bin/check", 0o755)
    (tmp_path / "notes").mkdir()
    os.environ["NOTES"] = str(tmp_path / "notes")
    return tmp_path / "notes"


def played(notes):
    path = notes / "played"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def results(run_id):
    kept = ("seed", "status", "attempts", "official_score", "judge_scores")
    return [{key: row[key] for key in kept} for row in exported(run_id)]


def figures(summary):
    arm = summary["arms"][0]
    means = {name: score["mean"] for name, score in {**arm["judges"], **arm["metrics"]}.items()}
    return summary["status"], arm["scored"], arm["official"], means


def files_holding(folder, text):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


def test_a_node_killed_halfway_changes_no_result(cluster, tmp_path):
    notes = make_project(tmp_path)
    local = cli_json("eval")
    (notes / "played").unlink()
    (notes / "hold").touch()
    secret_flag = ("--set", f"env_config.password={PASSWORD}")
    with started("eval", "--json", "--ray", cluster.address, *secret_flag) as process:
        wait_until(lambda: len(played(notes)) == 26 and count_scored() == 60, seconds=120)
        doomed = str(cluster.second.all_processes["raylet"][0].process.pid)
        in_flight_there = {n for n, node, _ in played(notes) if n >= 20 and node == doomed}
        cluster.kill_second()
        wait_until(lambda: len(played(notes)) == 26 + len(in_flight_there), seconds=120)
        (notes / "hold").unlink()
        output, log = process.communicate(timeout=120)
    assert process.returncode == 0, log
    summary = strict_json(output)
    assert figures(summary) == figures(local)
    assert figures(summary)[3]["key"] == len(KEY)
    assert results(summary["run_id"]) == results(local["run_id"])

    repeated = {n for n, count in Counter(n for n, *_ in played(notes)).items() if count > 1}
    assert repeated == in_flight_there != set()
    assert len({node for _, node, _ in played(notes)}) == 2
    assert all(Path(file).is_relative_to(cluster.folder) for *_, file in played(notes))
    assert "playing with [redacted]" in log and KEY not in log + output
    assert files_holding(cluster.folder, "def parity")
    for secret in (KEY, PASSWORD):
        assert files_holding(cluster.folder, secret) == []
        assert files_holding(Path("traces"), secret) == []


def test_a_run_goes_on_with_or_without_ray(cluster, tmp_path):
    notes = make_project(tmp_path)
    (notes / "hold").touch()
    with started("eval", "--ray", cluster.address) as process:
        wait_until(lambda: count_scored() == 20, seconds=120)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    (notes / "hold").unlink()
    (notes / "played").unlink()
    assert cli_json("resume", "--ray", "off", "--budget-seconds", 1e-9, expect=3)
    assert cli_json("resume", "--budget-seconds", "none")["arms"][0]["scored"] == 40
    assert sorted(played(notes)) == [
        [n, None, os.path.abspath("sums_app.py")] for n in range(20, 40)
    ]

    (notes / "played").unlink()
    os.chdir(tmp_path)
    store = ("--trace-db", "project/traces/v3/synth_ai.db")
    again = cli_json("resume", *store, "--repeats", 2, "--ray", cluster.address)
    assert again["arms"][0]["scored"] == 80 == again["arms"][0]["judges"]["by_module"]["n"] * 2
    assert len(played(notes)) == 40 and all(node for _, node, _ in played(notes))

    Path("where.py").write_text("import os\ndef judge(p): return 'RAY_RAYLET_PID' in os.environ")
    Path("new.toml").write_text('[eval.judge.on_ray]\npath = "where.py"')
    rescored = cli_json("rescore", *store, "--config", "new.toml")
    assert rescored["arms"][0]["judges"]["on_ray"]["mean"] == 1


def test_the_dataset_app_a_model_as_judge_and_their_key(cluster, tmp_path):
    rows = [{"question": f"Say {n}.", "answer": n} for n in range(4)]
    (tmp_path / "rows").mkdir()
    for name, half in (("a", rows[:2]), ("b", rows[2:])):
        (tmp_path / "rows" / f"{name}.jsonl").write_text("\n".join(map(json.dumps, half)))
    (tmp_path / "project").mkdir()
    os.chdir(tmp_path / "project")

    def answer(request):
        return '{"reason": "fine", "score": 1}' if request.body["model"] == "judge" else "2"

    with ModelServer(answer) as server:
        Path("eval.toml").write_text(f"""
            [eval]
            model = "m"
            inference_url = "{server.url}"
            api_key_env = "MY_SERVER"
            ray = {{ address = "{cluster.address}", cpus = 0.5 }}
            workers = 1
            dataset = {{ path = "../rows", text_field = "question" }}
            judge.polite = {{ builtin = "llm", model = "judge", prompt = "Is it polite?" }}
        """)
        arm = cli_json("eval", "--seeds", "all", env={"MY_SERVER": KEY})["arms"][0]
    assert (arm["official"]["mean"], arm["judges"]["polite"]["mean"]) == (0.25, 1)
    assert [each.headers["authorization"] for each in server.requests] == [f"Bearer {KEY}"] * 8
    assert files_holding(cluster.folder, KEY) == []


def test_functions_with_no_file_beside_an_arm_at_a_url(cluster):
    script = """
import os, sys
from synth_ai import evaluate, task_app

def main(bonus):
    @task_app("inline", tasks=range(4), score_range=(0, 9))
    def inline(task, policy):
        return bonus + ("RAY_RAYLET_PID" in os.environ)

    arms = {"here": {}, "there": {"url": sys.argv[2]}}
    judges = {"on_ray": lambda payload: "RAY_RAYLET_PID" in os.environ}
    summary = evaluate(inline, judges=judges, arms=arms, model="m", ray=sys.argv[1], workers=1)
    print([(arm.official.mean, arm.judges["on_ray"].mean) for arm in summary.arms])

main(4)
"""
    with AppServer(size=4) as server:
        command = [sys.executable, "-c", script, cluster.address, server.origin]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.stdout == "[(5.0, 1.0), (1.0, 1.0)]\n", result.stderr


def test_an_app_that_a_node_cannot_load_is_explained(cluster):
    Path("app.py").write_text(
        "import json\nfrom synth_ai import task_app\n"
        "@task_app('a', tasks=json.load(open('big/tasks.json')))\ndef a(task, policy): return 1"
    )
    Path("big").mkdir()
    Path("big/tasks.json").write_text("[1]")
    flags = ("--ray", cluster.address, "--workers", 1, "--set", 'ray.exclude=["big/"]')
    log = run_cli("eval", "app.py", *flags, expect=1).stderr
    assert "Cannot start the app on" in log and "app.py, line 3: FileNotFoundError" in log
    assert "Traceback" not in log
