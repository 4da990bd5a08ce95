"""Runs whose true labels are known, and whose judge passes some wrong replies."""

import csv
import io
from pathlib import Path

from tests.model_server import ModelServer
from tests.support import cli_json, run_cli

APP = """
from synth_ai import task_app

@task_app("essays", tasks=[{"n": n} for n in range(400)])
async def app(task, policy, episode):
    await policy.chat([
        {"role": "system", "content": "Be " + policy.model},
        {"role": "user", "content": f"Topic {task['n']}"},
    ])

def kind(payload):
    return "right" in payload["completion"] or "charming" in payload["completion"]
"""
CONFIG = '[eval]\napp_id = "app.py"\n[eval.judge.kind]\npath = "app.py"\nfunction = "kind"\n'


def answer(request):
    """`plain` and `sly` are right on half of the seeds, and the judge passes 60% and 90%."""
    model, digit = request.body["model"], int(request.prompt.split()[1]) % 10
    if digit < (9 if model == "strong" else 5):
        return "right"
    return "wrong, charming" if digit < (9 if model == "sly" else 6) else "wrong"


def run(*flags, models=("plain",), seeds="all", script=answer, expect=0):
    Path("app.py").write_text(APP)
    Path("run.toml").write_text(CONFIG)
    flags += tuple(part for model in models for part in ("--model", model))
    with ModelServer(script) as server:
        given = ("--config", "run.toml", "--seeds", seeds, "--inference-url", server.url)
        return cli_json("eval", *given, *flags, expect=expect)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


def sample(count, *flags):
    """The drawn rows, each with its true label."""
    rows = rows_of(run_cli("labels", "sample", "--count", count, *flags).stdout)
    return [row | {"label": "yes" if row["completion"] == "right" else "no"} for row in rows]


def save(rows, **options):
    with open("labels.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], **options)
        writer.writeheader()
        writer.writerows(rows)


def give(rows, *flags, expect=0):
    save(rows)
    return run_cli("labels", "import", "labels.csv", *flags, expect=expect)


def judge(*flags, arm=0):
    return cli_json("show", *flags)["arms"][arm]["judges"]["kind"]
