"""Other projects' code may contact their makers, so it runs where there is only loopback."""

import contextlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.ray.namespace import WHY, has_only_loopback
from tests.support import need

HERE = Path(__file__).parent

_EVAL = """
import json, sys
import inspect_ai

for options in json.loads(sys.argv[1]):
    [log] = inspect_ai.eval(display="none", fail_on_error=False, **options)
    scores = {
        f"{sample.id}/{sample.epoch}": {name: score.value for name, score in sample.scores.items()}
        for sample in log.samples
    }
    print(json.dumps({"file": log.location, "scores": scores}))
"""


def need_peer(*modules):
    need(has_only_loopback(), WHY)
    for module in modules:
        need(importlib.util.find_spec(module), f"needs the package that provides `{module}`")


def place_tasks(folder):
    shutil.copyfile(HERE / "inspect_tasks.py", Path(folder, "tasks.py"))


@contextlib.contextmanager
def inspect_started(folder, url, *evals):
    """Inspect itself on each set of options, killed on leaving."""
    env = {**os.environ, "LOCAL_BASE_URL": url, "LOCAL_API_KEY": "unused"}
    env["XDG_DATA_HOME"] = str(Path(folder, "inspect-data").absolute())
    command = [sys.executable, "-c", _EVAL, json.dumps(evals)]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def in_inspect(folder, url, *evals):
    """Its log and its scores, for each set of options."""
    with inspect_started(folder, url, *evals) as process:
        printed = process.communicate()[0].decode()
    assert process.returncode == 0
    return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


def served(model):
    return f"openai-api/local/{model}"
