"""A served app keeps its own log of calls, and spends nothing for a client that has gone."""

import asyncio
import contextlib
import copy
import json
import time
from pathlib import Path

import httpx
import pytest

from synth_ai import evaluate, task_app
from synth_ai.task import create_task_app
from tests.calls.episodes import Counting, settings
from tests.calls.test_roles import PRICES
from tests.decorator.driving import request_body
from tests.model_server import ModelServer, document, refusal, says
from tests.sdk.test_serve import serving
from tests.support import exported, query, run_cli, started, wait_until

KEY, HIDDEN = "test-key-0123456789abcdef", "Zq81xKw0Ty62LmPa93Vb"
APP = """
import asyncio, dataclasses, os, time
from pathlib import Path
from synth_ai import task_app

@task_app("talk", tasks=range(4))
async def talk(task, policy, episode):
    scope = {**globals(), "policy": policy, "task": task}
    exec("async def play():\\n    " + episode.config["code"].replace("\\n", "\\n    "), scope)
    return await scope["play"]()

@task_app("plain", tasks=range(4))
def plain(task, policy, episode):
    try:
        while True:
            policy.chat_sync("Hi")
    finally:
        Path(episode.config["ended"], str(task)).touch()
"""
STUBBORN = """
try:
    while True:
        await policy.chat("Hi")
except BaseException:
    try:
        await policy.chat("Once more")
    finally:
        Path(ENDED, str(task)).touch()
"""


@pytest.fixture(scope="module")
def apps(tmp_path_factory):
    env = {"ENVIRONMENT_API_KEY": KEY, "HIDDEN_API_KEY": HIDDEN}
    with contextlib.ExitStack() as servers:
        found = {}
        for name in ("talk", "plain"):
            (folder := tmp_path_factory.mktemp(name)).joinpath("apps.py").write_text(APP)
            found[name] = servers.enter_context(serving(folder, "serve", name, env=env))
        yield found


@pytest.fixture(autouse=True)
def key(isolated, monkeypatch):
    monkeypatch.setenv("ENVIRONMENT_API_KEY", KEY)


def run(apps, server, code, padding="", **more):
    chosen = {"seeds": "0-1", **settings(server), "env_config": {"code": code + padding}, **more}
    return evaluate(url=apps["talk"].url, **chosen).arms[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["talk", "plain"])
@pytest.mark.parametrize("leaving", ["kill", "timeout"])
def test_an_episode_ends_when_its_client_has_gone(apps, tmp_path, name, leaving):
    (ended := tmp_path / "ended").mkdir()
    code = json.dumps(STUBBORN.replace("ENDED", repr(str(ended))))
    Path("eval.toml").write_text(f'[eval.env_config]\ncode = {code}\nended = "{ended}"')
    with ModelServer(Counting(first=0.02)) as server:
        command = ["eval", "--url", apps[name].url, "--model=m", "--inference-url", server.url]
        command += ["--seeds=0-3", "--concurrency=4"]
        if leaving == "timeout":
            run_cli(*command, "--timeout=2", expect=None)
        else:
            with started(*command):
                wait_until(lambda: len(server.requests) > 20)
        at_exit = len(server.requests)
        wait_until(lambda: len(list(ended.iterdir())) == 4, "the episodes to end")
        time.sleep(0.2)
    assert 0 < at_exit <= len(server.requests) <= at_exit + 8
    assert "Once more" not in {each.prompt for each in server.requests}


def test_a_host_that_only_ever_repeats_the_body_is_not_asked_for_ever():
    @task_app("slow", tasks=[0])
    async def slow(task, policy):
        return await asyncio.sleep(0.2, 1)

    received, sent = [], []

    async def receive():
        received.append(await asyncio.sleep(0))
        return {"type": "http.request", "body": json.dumps(request_body()).encode()}

    async def send(message):
        sent.append(message)

    headers = [(b"x-api-key", KEY.encode()), (b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "path": "/rollout", "query_string": b""}
    asyncio.run(create_task_app(slow.task_app_config)({**scope, "headers": headers}, receive, send))
    assert (sent[0]["status"], len(received)) == (200, 2)


@pytest.mark.slow
def test_calls_are_stored_with_their_roles_and_prices(apps):
    code = """
await policy.role("user").chat("Your hidden goal is a refund.")
reply = await policy.chat("Hi")
reply.message["content"] = "changed later"
return 1
"""
    with ModelServer("Sorry") as server:
        arm = run(apps, server, code, roles={"user": {"model": "sim"}}, prices=PRICES)
    assert (arm.scored, arm.calls.made, arm.usage.input_tokens) == (2, 4, 40)
    assert (arm.usage.cost_usd, arm.usage.roles["user"].cost_usd) == pytest.approx((0.0202, 0.0002))
    stored = query("SELECT role, model, answer FROM run_calls ORDER BY position, number")
    assert [row[:2] for row in stored] == [("user", "sim"), ("policy", "m")] * 2
    assert all("Sorry" in row[2] for row in stored)
    assert [each["cost_usd"] for each in exported()] == pytest.approx([0.0101] * 2)
    replies = str(query("SELECT * FROM run_replies"))
    assert "pipeline_metadata" in replies and "call_log" not in replies


def test_large_requests_on_one_connection_each_have_a_log_of_their_own(apps):
    code = "await policy.chat('Hi')\nreturn 1\n"
    with ModelServer(says("a", first=0.05)) as server:
        arm = run(apps, server, code, "#" * 100_000, seeds="all", concurrency=1, retries=0)
    assert (arm.scored, arm.calls.made) == (4, 4)


@pytest.mark.parametrize(
    ("code", "kind", "made", "failed", "attempts"),
    [
        ("await policy.chat('Hi')\n1 / 0", "ZeroDivisionError", 1, 0, 1),
        ("1 / 0", "ZeroDivisionError", 0, 0, 2),
        ("await policy.chat('Hi')\nawait policy.chat('Hi')", "model_error", 1, 1, 1),
        ("await policy.chat('Hi')\nreturn 'no score'", "HTTP 500 bad_result", 1, 0, 1),
    ],
)
def test_a_failure_brings_its_calls_and_its_exception(apps, code, kind, made, failed, attempts):
    with ModelServer(says("a", tokens=(10, 1)), refusal(400)) as server:
        arm = run(apps, server, code, seeds=0, retries=1)
    assert (arm.failures[0].kind, arm.calls.made, arm.calls.failed) == (kind, made, failed)
    assert (arm.attempts, arm.usage_reported.input_tokens or 0) == (attempts, 10 * made)
    assert ("in play" in run_cli("show", "--seed", 0).stdout) == (kind == "ZeroDivisionError")


@pytest.mark.slow
@pytest.mark.parametrize("calls", [0, 1])
def test_an_app_that_needs_no_key_tells_its_failures_only_to_one_who_has_it(tmp_path, calls):
    Path("open.py").write_text(
        f"{APP}\nfrom synth_ai.task.apps import TaskAppEntry, register_task_app\n"
        "config = talk.task_app_config\n"
        "make = lambda: dataclasses.replace(config, app_id='open', require_api_key=False)\n"
        "register_task_app(entry=TaskAppEntry(app_id='open', description='', config_factory=make))"
    )
    code = "await policy.chat('private prompt')\n" * calls + "raise KeyError('private cause')"
    with ModelServer() as server, serving(tmp_path, "serve", "open") as app:
        body = request_body(env={"code": code}, model="m", inference_url=server.url)
        holder, *others = (
            httpx.post(f"{app.url}/rollout", json=body, headers=headers)
            for headers in ({"X-API-Key": KEY}, {}, {"X-API-Key": "wrong"})
        )
        wait_until(lambda: app.log.read_text().count("KeyError: 'private cause'") == 3)
    assert ("private cause" in holder.text, "private prompt" in holder.text) == (True, calls)
    for other in others:
        assert other.status_code == 500 and "private" not in other.text
        assert (
            (other.json()["detail"]["error"]["retryable"] is False)
            if calls
            else (other.text == "Internal Server Error")
        )


@pytest.mark.parametrize("end", ["return 1", "raise KeyError(text)"])
def test_the_servers_keys_stay_out_of_the_log_which_still_unpacks(apps, end):
    code = f"""
text = "word " * 20 + os.environ["HIDDEN_API_KEY"]
await policy.role("user").chat(text[:-10])
await policy.role("user").chat(text)
await policy.role("user").chat(text + " and more")
await policy.chat("Hi")
{end}
"""
    with ModelServer(f"It is {HIDDEN}", "b") as server:
        arm = run(apps, server, code, seeds=0, roles={"user": {"model": "sim"}})
    assert arm.calls.made == 4
    stored = b"".join(file.read_bytes() for file in Path("traces/v3").glob("*.db*"))
    assert HIDDEN.encode() not in stored and HIDDEN[10:].encode() not in stored
    assert b" and more" in stored and HIDDEN not in apps["talk"].log.read_text()


JUNK = [None, True, -1, 10**30, 1e308, "", "x\0\ud83d", [], [None], ["x"], {}, {"x": 1}]


def spoilt(value):
    """Copies with junk in one place each."""
    yield from JUNK
    if isinstance(value, dict | list):
        for place in list(value) if isinstance(value, dict) else range(len(value)):
            for inner in spoilt(value[place]):
                changed = copy.copy(value)
                changed[place] = inner
                yield changed


@pytest.mark.slow
def test_a_malformed_log_costs_only_a_warning(apps, caplog):
    code = "await policy.chat('a' * 70)\nawait policy.chat('a' * 80)\nreturn 1"
    with ModelServer(says("a b", tool_calls=[("f", {})])) as server:
        body = request_body(env={"code": code}, model="m", inference_url=server.url, trace=False)
        reply = httpx.post(f"{apps['talk'].url}/rollout", json=body, headers={"X-API-Key": KEY})
    reply = reply.json()
    logs = list(spoilt(reply["pipeline_metadata"]["call_log"]))

    def answer(request):
        if request.path != "/rollout":
            return document({})
        metadata = {**reply["pipeline_metadata"], "call_log": logs[request.body["env"]["seed"]]}
        return document({**reply, "pipeline_metadata": metadata})

    with ModelServer(answer) as app:
        chosen = {"model": "m", "seeds": f"0-{len(logs) - 1}", "concurrency": 8, "prices": PRICES}
        summary = evaluate(url=app.origin, **chosen)
    assert summary.arms[0].scored == len(logs) == len(exported()) > 500
    assert "log of calls cannot be read" in caplog.text and str(summary)
    run_cli("export", "--format", "chat")
