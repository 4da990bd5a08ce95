"""Input past a limit of docs/limits.md is refused by the real command, in bounded memory."""

import itertools
import resource
import subprocess
from pathlib import Path

import pytest

from tests.app_server import AppServer
from tests.model_server import ModelServer, Reply, delta, stream
from tests.support import COMMAND, run_cli

pytestmark = pytest.mark.slow

MEMORY = 2**30
ENDLESS = "/dev/zero"
DEEP = b"[" * 1_000_000
APP = """
from synth_ai import task_app
@task_app("asks", tasks=lambda seed: {"n": seed})
async def asks(task, policy):
    return len((await policy.chat("Hello")).text)
"""


@pytest.fixture(autouse=True)
def files(isolated):
    Path("app.py").write_text(APP)
    for name in ("endless.jsonl", "endless.csv"):
        Path(name).symlink_to(ENDLESS)
    for name in ("deep.json", "deep.jsonl"):
        Path(name).write_bytes(DEEP)
    Path("deep.toml").write_bytes(b"a = " + DEEP)


def refusal(*args, code=1):
    result = subprocess.run(
        [*COMMAND, *map(str, args)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY)),
        capture_output=True,
        text=True,
        timeout=120,
    )
    said = result.stdout + result.stderr
    assert (result.returncode, "Traceback" in said, len(said) < 10_000) == (code, False, True), said
    return said


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("eval --seeds 0-99999999999", "10,000,000"),
        ("eval --seeds 0-9999999 --repeats 2", "10,000,000"),
        ("eval --seeds 0-9999999 --model a --model b", "10,000,000"),
        ("eval --limit 99999999999", "10000000"),
        ("eval --concurrency 99999999", "10,000"),
        ("eval --set max_llm_calls=9999999", "100,000"),
        (f"eval --config {ENDLESS}", "8 MiB"),
        ("eval --config deep.toml", "not valid TOML"),
        (f"eval --env-file {ENDLESS}", "1 MiB"),
        (f"filter --config {ENDLESS}", "8 MiB"),
        ("bench --model m --dataset endless.jsonl", "256 MiB"),
        ("bench --model m --dataset endless.csv", "256 MiB"),
        ("bench --model m --dataset deep.json", "nested"),
        ("bench --model m --dataset deep.jsonl", "nested"),
        (f"paired freeze --output out.json --spec {ENDLESS}", "20 MiB"),
        ("paired freeze --output out.json --spec deep.json", "nested"),
    ],
)
def test_flags_and_files(command, limit):
    assert limit in refusal(*command.split())


def test_extending_a_run():
    with AppServer() as server:
        run_cli("eval", *server.flags)
        assert "10,000,000" in refusal("resume", "--repeats", 9_999_999)


@pytest.mark.parametrize(
    ("parts", "limit"), [(itertools.repeat(b"x" * 2**20), "64 MiB"), ([DEEP], "nested")]
)
def test_an_apps_reply(parts, limit):
    with AppServer(lambda *_: Reply(parts)) as server:
        assert limit in refusal("eval", *server.flags, "--seeds", 0, code=3)


@pytest.mark.parametrize("part", [b"x" * 2**20, delta(content="x" * 2**20)], ids=["line", "chunks"])
def test_an_endless_reply_of_a_model(part):
    with ModelServer(Reply(itertools.repeat(part), headers=stream().headers)) as server:
        flags = ["--model", "m", "--inference-url", server.url, "--seeds", 0]
        assert "128 MiB" in refusal("eval", *flags, code=3)


def test_endless_output_of_a_command():
    Path("eval.toml").write_text('command = ["yes"]')
    assert "64 MiB" in refusal("eval", "--seeds", 0, code=3)
