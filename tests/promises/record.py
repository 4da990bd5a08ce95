"""Records a release's fixture: a store with every kind of run, and what the commands said of it.

    python -m tests.promises.record SCRATCH

SCRATCH must not exist, and is removed again. Its path is stored in the runs, so choose a plain one.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from tests.model_server import ModelServer, says
from tests.support import FIXTURES, ROOT, cli_json, exported, query, run_cli

RELEASES = FIXTURES / "releases"
STORE = "traces/v3/synth_ai.db"
RUNS = ("arms", "decided", "unfinished", "bench", "paired")
PROJECT = {
    "app.py": """\
from synth_ai import task_app

@task_app("app", tasks=[{"n": n, "parity": n % 2} for n in range(40)])
async def app(task, policy, episode):
    if task["n"] == episode.config.get("fails"):
        raise ValueError("no luck")
    text = "nul \\0, half \\ud83d, whole \\U0001f600"
    if "inference_url" in policy.config:
        text = (await policy.chat("Hello")).text
    episode.step("Hello", text, 1)
    return {"score": policy.model == "good" or task["n"] % 8 == 0, "metrics": {"n": task["n"]}}
""",
    "judges.py": """\
def judge(payload, weight=1):
    return {"score": weight / payload["seed"], "reason": f"seed {payload['seed']}"}
""",
    "eval.toml": """\
[eval]
model = "bad"
judge.inverse.path = "judges.py"
prices.good = { input = 1, output = 2 }
""",
    "sums.csv": "id,prompt,answer,cluster\na,1+1,2,easy\nb,1+2,3,easy\nc,7-5,2,hard\n",
}


def readings():
    """The JSON of every command that reads the store in the working folder."""
    commands = [
        *(f"show {run}" for run in RUNS),
        *("show arms --seed 2", "show arms --seed 3", "compare arms --score inverse"),
        *("runs", "scoring results"),
    ]
    return {
        **{command: cli_json(*command.split()) for command in commands},
        **{f"export {run}": exported(run) for run in RUNS},
        "export arms --format chat": exported("arms", "--format", "chat"),
    }


def make_runs():
    def run(line, expect=0):
        run_cli(*line.split(), expect=expect)

    with ModelServer(says("It is 2", reasoning="Hm", gap=0.01)) as server:
        both, url = "--model bad --model good", f"--inference-url {server.url}"
        run(
            f"eval --name arms {both} {url} --seeds 0-3 --repeats 2 --group-by parity --retries 1 "
            "--set env_config.fails=3 --max-error-rate 0.5 --fail-under 0.1"
        )
        run("rescore --set judge.inverse.path=judges.py --set judge.inverse.weight=2")
        run(f"eval --name decided {both} --seeds all --stop-when-decided")
        run("eval --name unfinished --seeds 1-4 --max-per-minute 1 --budget-seconds 2", expect=3)
        run(f"bench --name bench --dataset sums.csv --model m {url} --runs 2 --concurrency 1")
    shutil.copytree(ROOT / "examples", "examples")
    spec = json.loads(Path("examples/paired/scripted-spec.json").read_text())
    Path("spec.json").write_text(json.dumps(spec | {"tasks": spec["tasks"][:2]}))
    run("paired freeze --spec spec.json --output protocol.json")
    run(
        "paired run --name paired --protocol protocol.json --output records.jsonl "
        "--adapter examples/paired/scripted-adapter.json"
    )
    subprocess.run([sys.executable, "examples/scoring/driver.py"], check=True)


def main(scratch):
    release = RELEASES / version("synth-ai-eval")
    release.mkdir(parents=True)
    os.mkdir(scratch)
    try:
        with contextlib.chdir(scratch):
            for name, text in PROJECT.items():
                Path(name).write_text(text)
                shutil.copy(name, release)
            make_runs()
            (release / "readings.json").write_text(json.dumps(readings()) + "\n")
            query(f"VACUUM INTO '{release / 'store.db'}'", STORE)
    finally:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main(sys.argv[1])
