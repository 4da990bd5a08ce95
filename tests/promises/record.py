"""Records a release's fixture: a store with every kind of run, and what the commands said of it.

    ../shared/tools/offline python -m tests.promises.record /project

It runs Inspect, and so needs that extra and a namespace with only loopback. The scratch folder
must not exist, and is removed again. Its path is stored in the runs, so choose a plain one.
"""

import asyncio
import contextlib
import csv
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

from synth_ai import load
from tests.adapters.peers import in_inspect, need_peer, served
from tests.gateway.vendor import speaks
from tests.model_server import ModelServer, says
from tests.promises.recorded_project import PROJECT
from tests.support import FIXTURES, ROOT, exported, query, run_cli, started, wait_until

RELEASES = FIXTURES / "releases"
STORE = "traces/v3/synth_ai.db"
KEY = "a-key-that-no-store-may-hold"
RUNS = (
    *("arms", "decided", "unfinished", "bench", "paired"),
    *("calls", "halfway", "replayed", "labelled", "imported", "nightly/sums"),
)
COMMANDS = (
    *(f"{verb} {run}" for verb in ("show", "export") for run in RUNS),
    *(f"calls {run}" for run in ("arms", "calls", "halfway", "replayed", "imported")),
    *("show arms --seed 2", "show arms --seed 3", "compare arms --score inverse"),
    *("show calls --seed 0", "show calls --seed 0 --call 1", "show imported --seed 1"),
    *("export arms --format chat", "export calls --format chat", "export imported --format chat"),
    *("compare labelled --score even --corrected", "compare labelled --score liked"),
    *("labels export labelled", "labels export labelled --history"),
    *("labels sample labelled --again", "suite --show nightly", "trend nightly"),
    *("runs --limit 100", "scoring results"),
)
_LONG_TEXT = 10_000


def open_release(folder):
    """Makes the working folder a copy of the project that it recorded."""
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    Path(STORE).parent.mkdir(parents=True)
    Path("store.db").rename(STORE)


def reading(command):
    """What a command says of the store in the working folder. `calls` stands for Python's."""
    verb, *rest = command.split()
    if verb == "export":
        said = exported(*rest)
    elif verb == "calls":
        said = list(load(*rest).calls())
    elif verb == "labels":
        run_cli(verb, *rest, "--output", "read.jsonl")
        said = list(map(json.loads, Path("read.jsonl").read_text().splitlines()))
        os.remove("read.jsonl")
    else:
        said = json.loads(run_cli(verb, *rest, "--json").stdout)
    return _with_long_texts_hashed(said)


def _with_long_texts_hashed(value):
    if isinstance(value, dict):
        return {key: _with_long_texts_hashed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_long_texts_hashed, value))
    if isinstance(value, str) and len(value) > _LONG_TEXT:
        return f"sha256:{hashlib.sha256(value.encode()).hexdigest()}"
    return value


def run(line, expect=0):
    run_cli(*line.split(), expect=expect)


def make_runs():
    with ModelServer(says("It is 2", reasoning="Hm", gap=0.01)) as server:
        both, url = "--model bad --model good", f"--inference-url {server.url}"
        run(
            f"eval app.py --name arms {both} {url} --seeds 0-3 --repeats 2 --group-by parity "
            "--retries 1 --set env_config.fails=3 --max-error-rate 0.5 --fail-under 0.1"
        )
        run("rescore --set judge.inverse.path=judges.py --set judge.inverse.weight=2")
        run(f"eval app.py --name decided {both} --seeds all --stop-when-decided")
        run("eval app.py --name unfinished --seeds 1-4 --max-per-minute 1 --budget-seconds 2", 3)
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


def answer(request):
    """For `agent.py`, and for a judge, who prefers whichever reply comes first."""
    if request.body["model"] == "judge":
        return says(json.dumps({"reason": "It is fine.", "score": 1, "winner": "A"}))
    return speaks("It is 2", call=("add", {"a": 1}), thinking="Hm")


def make_runs_with_calls():
    """`halfway` is stopped at the last call of its second rollout."""

    async def stalling(request):
        if "Last of 1" in json.dumps(request.body):
            stalled.append(request)
            await asyncio.Future()
        return answer(request)

    stalled, line = [], "eval --config agent.toml"
    with ModelServer(answer) as server:
        url = f"--inference-url {server.url}"
        run(f"{line} {url} --name calls --seeds 0-1")
        run(f"{line} --name replayed --replay calls --replay-only --seeds 1")
        server.script = [stalling]
        # An address that is no setting may change for a resume.
        env = {"INFERENCE_URL": server.url}
        with started(*f"{line} --name halfway --seeds 0-2".split(), env=env) as process:
            wait_until(lambda: stalled)
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=120)
        assert process.returncode == 130


def make_labels():
    """Of three arms, with one label that was changed, and one drawn rollout that has none."""
    with ModelServer(answer) as server:
        run(f"eval --config labelled.toml --inference-url {server.url}")
    run("labels sample labelled --count 18 --output sample.csv")
    with open("sample.csv", encoding="utf-8-sig", newline="") as file:
        drawn = [{key: row[key] for key in ("arm", "seed")} for row in csv.DictReader(file)]
    rows = [row | {"label": int(row["seed"]) % 3 > 0} for row in drawn]
    for labels in ([rows[0] | {"label": not rows[0]["label"]}], rows):
        Path("labels.jsonl").write_text("".join(json.dumps(row) + "\n" for row in labels))
        run("labels import labels.jsonl --run labelled --by script")
    run("labels sample labelled --count 3 --output more.csv")


def make_an_import():
    with ModelServer(speaks("2")) as server:
        [log] = in_inspect(".", server.url, {"tasks": "inspected.py", "model": served("peer")})
    shutil.copyfile(log["file"], "inspect-log.eval")
    run("import inspect-log.eval --name imported")


def make_suites():
    """Three nights: a first, a regression that is accepted, and one that is level with that."""
    with ModelServer("2") as server:
        night = f"suite nightly.toml --inference-url {server.url} --baseline last"
        run(night)
        Path("broken").touch()
        run(f"{night} --fail-on-regression", expect=4)
        run("accept nightly")
        run(f"{night} --fail-on-regression")


def check_that_it_is_of_no_machine(files):
    """The readings have in plain text what the store may have packed."""
    private = {str(ROOT), sys.prefix, sys.base_prefix, f"{Path.home()}/", KEY}
    for file in files:
        found = [text for text in private if text.encode() in Path(file).read_bytes()]
        assert not found, f"{file} holds {found}"


def main(scratch):
    need_peer("inspect_ai")
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    if (release := RELEASES / version).exists():
        sys.exit(f"{release} exists, and a released fixture is never written again.")
    os.mkdir(scratch)
    os.environ["INFERENCE_API_KEY"] = KEY
    try:
        with contextlib.chdir(scratch):
            for name, text in PROJECT.items():
                Path(name).write_text(text)
            # The last is `latest`.
            for make in (make_runs_with_calls, make_labels, make_an_import, make_suites, make_runs):
                make()
            readings = {command: reading(command) for command in COMMANDS}
            Path("readings.json").write_text(json.dumps(readings) + "\n")
            query("VACUUM INTO 'store.db'", STORE)
            check_that_it_is_of_no_machine(files := [*PROJECT, "readings.json", "store.db"])
            release.mkdir()
            for name in files:
                shutil.copy(name, release)
    finally:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main(sys.argv[1])
