"""Each message that docs/errors.md quotes is one that the real command gives for that mistake."""

import re
import sys
from pathlib import Path

import pytest

from tests.model_server import ModelServer, refusal, says
from tests.support import ROOT, free_port, run_cli

PAGE = (ROOT / "docs/errors.md").read_text(encoding="utf-8")
QUOTED = re.findall(r"^\| `(.*?)` \|", PAGE, re.MULTILINE)
ASKS = "return int((await policy.chat('Say 1.')).text)"


def printed(*args, **options):
    result = run_cli(*args, expect=None, **options)
    return result.stdout + result.stderr


def write_app(body, tasks="[0, 1, 2, 3, 4]"):
    Path("app.py").write_text(
        "import asyncio, random\nfrom synth_ai import task_app\n"
        f"@task_app('app', tasks={tasks})\nasync def app(task, policy, episode):\n    {body}\n"
    )


def without_model(*flags, body=ASKS, env=None, **app):
    write_app(body, **app)
    return printed("eval", *flags, env=env)


def with_model(answer, *flags, body=ASKS):
    with ModelServer(answer) as server:
        return without_model("--model", "m", "--inference-url", server.url, *flags, body=body)


def server_is_down():
    url = f"http://127.0.0.1:{free_port()}/v1"
    return without_model("--model", "m", "--inference-url", url, "--retries", 0)


def dataset_has_no_prompt():
    Path("rows.csv").write_text("ask,answer\nWhat is 1?,1\n")
    return printed("eval", "--dataset", "rows.csv", "--dry-run")


def resume_after_an_edit():
    with_model("1", "--budget-tokens", 15)
    write_app("return 1")
    return printed("resume")


def bubblewrap_is_missing():
    if sys.platform != "linux":
        pytest.skip("only Linux is told to install bubblewrap")
    return without_model(body="await episode.exec(['true'])", env={"PATH": str(Path.cwd())})


MISTAKES = {
    "No task app was found here": lambda: printed("eval"),
    "Cannot load … ModuleNotFoundError": lambda: without_model(body="pass\nimport not_installed"),
    "No model server is set": without_model,
    "cannot be reached: connection refused": server_is_down,
    "answered 401 to a call with no key": lambda: with_model(refusal(401)),
    "answered 404": lambda: with_model(refusal(404)),
    "There is no seed 5 in the app": lambda: without_model("--seeds", "0-9"),
    "It is not known how many tasks": lambda: without_model("--seeds", "all", tasks="lambda n: n"),
    "the row has no 'prompt'": dataset_has_no_prompt,
    "The run has no role": lambda: with_model("1", body="await policy.role('user').chat('Hi')"),
    "needs bubblewrap": bubblewrap_is_missing,
    "The app raised an exception after the model had answered": lambda: with_model("one"),
    "It must return a bool, a number, or a mapping": lambda: without_model(body="pass"),
    "gave another task for seed": lambda: without_model(tasks="lambda n: random.random()"),
    "no reply within … (see --timeout)": lambda: without_model(
        "--seeds", 0, "--timeout", 0.1, body="await asyncio.sleep(60)"
    ),
    "cut short by a token limit": lambda: with_model(says("1", finish="length")),
    "rollouts failed, and --max-error-rate is 0": lambda: with_model("one"),
    "--budget-usd cannot be kept": lambda: with_model("1", "--budget-usd", 1),
    "cannot go on, since the app's code … changed": resume_after_an_edit,
    "It is not settled whether": lambda: with_model("1", "--model", "other"),
    "There is no database at": lambda: printed("show"),
}


def test_every_quoted_message_has_its_mistake():
    assert list(MISTAKES) == QUOTED


@pytest.mark.slow
@pytest.mark.parametrize("message", QUOTED)
def test_the_mistake_gives_the_quoted_message(message):
    assert re.search(".*".join(map(re.escape, message.split("…"))), MISTAKES[message]())
