"""`eval --url` of this tree works with `serve` of the last release, and the other way round."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.model_server import ModelServer, refusal, says
from tests.support import COMMAND, ROOT, free_port, wait_for_port

RELEASE = "c47a49a"  # 1.1.0
APP = """\
from synth_ai import task_app

@task_app("sums", tasks=[{"n": n, "parity": n % 2} for n in range(8)])
async def app(task, policy, episode):
    if task["n"] == 3:
        raise ValueError("no luck")
    turns = [{"role": "user", "content": f"Double {task['n']}"}]
    turns.append((await policy.chat(turns)).message)
    turns.append({"role": "user", "content": f"Sure of {task['n']}"})
    text = (await policy.chat(turns)).text
    episode.step("Double", text, 1)
    return {"score": text == str(2 * task["n"]), "metrics": {"n": task["n"]}}
"""
JUDGE = """\
import json

def judge(payload):
    return len(json.dumps(payload["trace"])) > 100 and payload["completion"].isdigit()
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """It skips in CI too, whose checkout may have no history."""
    if not shutil.which("git"):
        pytest.skip("needs git, to get the last release")
    archive = subprocess.run(["git", "archive", RELEASE, "synth_ai"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {RELEASE} in this clone's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder


def environment(tree):
    return {**os.environ, "PYTHONPATH": str(tree), "ENVIRONMENT_API_KEY": "a-key-of-both-sides"}


def command(tree, *args):
    line = [*COMMAND, *map(str, args)]
    return subprocess.run(line, env=environment(tree), capture_output=True, text=True, timeout=120)


@contextlib.contextmanager
def served(tree):
    port = free_port()
    line = [*COMMAND, "serve", "app.py", "--port", str(port)]
    with subprocess.Popen(line, env=environment(tree), stdout=subprocess.DEVNULL) as server:
        try:
            wait_for_port(port)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def model(request):
    """`weak` is right under 4. The second call of task 5 is refused."""
    n = int(request.prompt.split()[-1])
    if request.prompt == "Sure of 5":
        return refusal(400, "too long")
    return says(str(2 * n + (request.body["model"] == "weak" and n >= 4)), tokens=(10, 2))


@pytest.mark.parametrize("older", ["eval", "serve"])
def test_one_side_is_of_the_last_release(released, older):
    caller, callee = (released, ROOT) if older == "eval" else (ROOT, released)
    assert ["suite" in command(tree, "--help").stdout for tree in (released, ROOT)] == [False, True]
    Path("app.py").write_text(APP)
    Path("judges.py").write_text(JUDGE)
    with ModelServer(model) as server, served(callee) as url:
        flags = ("--url", url, "--model=weak", "--model=strong", "--inference-url", server.url)
        flags += ("--seeds=all", "--group-by=parity", "--retries=0", "--concurrency=2")
        done = command(caller, "eval", *flags, "--set=judge.traced.path=judges.py", "--json")
    assert done.returncode == 3, done.stderr

    arms = json.loads(done.stdout)["arms"]
    assert [arm["official"]["mean"] for arm in arms] == [0.5, 1]
    assert len(server.requests) == 2 * 14
    for arm in arms:
        assert (arm["scored"], arm["judges"]["traced"]["mean"]) == (6, 1)
        assert arm["metrics"]["n"]["mean"] == pytest.approx(20 / 6)
        assert {name: group["n"] for name, group in arm["groups"].items()} == {"0": 4, "1": 2}
        assert (arm["usage"]["input_tokens"], arm["usage"]["output_tokens"]) == (130, 26)
        causes = {each["seeds"][0]: each["message"] for each in arm["failures"]}
        assert "too long" in causes[5]
        # That release's server keeps an exception to itself.
        assert ("Internal Server Error" if older == "serve" else "no luck") in causes[3]
    row, chat = (
        json.loads(command(caller, "export", "--format", form).stdout.splitlines()[0])
        for form in ("jsonl", "chat")
    )
    said = [each["content"] for each in chat["messages"] if each["role"] != "system"]
    assert said == ["Double 0", "0", "Sure of 0", "0"]
    assert (row["input_tokens"], row["output_tokens"]) == (20, 4)
    assert "Sure of 0" in command(caller, "show", "--seed=0").stdout
