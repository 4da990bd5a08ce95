"""One task's samples through `eval inspect:...`, against Inspect itself with the same model.

Run it in a network namespace that has only loopback. Usage: inspect_tasks.py [SAMPLES] [ROUNDS]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.adapters.peers import place_tasks, served
from tests.adapters.scripted import answer
from tests.model_server import ModelServer
from tests.ray.namespace import WHY, has_only_loopback

CONCURRENCY = 32
MOST = 1.25


def commands(count):
    ours = [sys.executable, "-m", "synth_ai", "eval", "inspect:tasks.py@plain", "--model=weak"]
    ours += ["--seeds=all", f"--concurrency={CONCURRENCY}", f"--set=env_config.count={count}"]
    theirs = [Path(sys.executable).with_name("inspect"), "eval", "tasks.py@plain", "--display=none"]
    theirs += ["--model", served("weak"), f"--max-connections={CONCURRENCY}", f"-Tcount={count}"]
    return {"synth-ai": ours, "Inspect": theirs}


def seconds(command, server, count):
    urls = {"INFERENCE_URL": server.url, "LOCAL_BASE_URL": server.url, "LOCAL_API_KEY": "unused"}
    server.requests.clear()
    with tempfile.TemporaryDirectory() as folder:
        place_tasks(folder)
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, env=os.environ | urls, check=True, capture_output=True)
        taken = time.perf_counter() - started
    assert len(server.requests) == count
    return taken


def main(count=500, rounds=3):
    if not has_only_loopback():
        sys.exit(f"This {WHY}")
    times = {name: [] for name in commands(count)}
    with ModelServer(answer) as server:
        for _ in range(rounds):
            for name, command in commands(count).items():
                times[name].append(seconds(command, server, count))
                print(f"{name}: {times[name][-1]:.1f} s for {count} samples", flush=True)
    ours, theirs = map(statistics.median, times.values())
    print(f"{ours:.1f} s against {theirs:.1f} s: {ours / theirs:.2f} times Inspect's time")
    if ours > MOST * theirs:
        sys.exit(f"The target is {MOST} times.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
