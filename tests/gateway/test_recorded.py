"""--record-calls and --gateway, on code that knows nothing of the gateway."""

import json
import socket
import sys
from pathlib import Path

import aiohttp
import pytest

from synth_ai import SynthError, evaluate
from tests.app_server import AppServer, scored
from tests.calls.episodes import Counting, settings, write_app
from tests.gateway.vendor import speaks
from tests.model_server import ModelServer, refusal
from tests.sdk.test_serve import serving
from tests.support import cli_json, exported, free_port, run_cli

KEY = "real-key-5kQ2x9Lw83"
ASKED = {"model": "written-in", "messages": [{"role": "user", "content": "Hello"}]}
PROGRAM = f"""
import json, os, sys, urllib.request
with open(sys.argv[1], "w") as seen:
    json.dump([dict(os.environ), json.load(sys.stdin)], seen)
if base := os.environ.get("OPENAI_BASE_URL"):
    headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}}
    body = json.dumps({ASKED}).encode()
    urllib.request.urlopen(urllib.request.Request(base + "/chat/completions", body, headers))
print('{{"score": 1}}')
"""
# As 0.2.17's own apps do, it posts to the request's URL with a client of its own.
OWN_CALL = f"""\
    import httpx
    url = request.policy.config["inference_url"].removesuffix("/v1") + "/v1/chat/completions"
    async with httpx.AsyncClient(verify=False) as client:
        (await client.post(url, json={ASKED})).raise_for_status()
"""


@pytest.fixture
def command(tmp_path):
    Path("agent.py").write_text(PROGRAM)
    return [sys.executable, "agent.py", str(tmp_path / "seen")]


@pytest.mark.slow
def test_a_command_gets_the_gateway_and_no_real_key_only_with_the_flag(command, monkeypatch):
    monkeypatch.setenv("INFERENCE_API_KEY", KEY)
    with ModelServer(speaks("Hi")) as server:
        chosen = {"command": command, "model": "m", "inference_url": server.url, "seeds": 0}
        evaluate(**chosen)
        variables, request = json.loads(Path("seen").read_text())
        assert (variables["INFERENCE_API_KEY"], "OPENAI_BASE_URL" in variables) == (KEY, False)
        assert request["policy"]["config"]["inference_url"] == server.url
        judge = {"name": "greets", "builtin": "regex", "pattern": "Hi"}
        chosen |= {"record_calls": True, "temperature": 0.5, "judges": [judge]}
        [arm] = evaluate(**chosen).arms
    seen = Path("seen").read_text()
    assert (KEY in seen, server.url in seen) == (False, False)
    [request] = server.requests
    assert (request.body["model"], request.body["temperature"]) == ("m", 0.5)
    assert (arm.usage.input_tokens, arm.judges["greets"].mean, arm.warnings) == (10, 1, {})
    [arm] = evaluate(replay="latest", replay_only=True, **chosen).arms
    assert (arm.scored, arm.calls.made, arm.calls.replayed) == (1, 0, 1)


@pytest.mark.slow
def test_a_command_that_dies_of_a_failed_call_fails_with_its_error(command):
    with ModelServer(refusal(400, "too long")) as server:
        chosen = {"model": "m", "inference_url": server.url, "seeds": 0}
        [failure] = evaluate(command=command, record_calls=True, **chosen).arms[0].failures
    assert (failure.kind, "too long" in failure.message) == ("model_error", True)


def test_an_app_that_scores_a_fallback_in_an_outage_has_failed():
    async def answer(seed, tries):
        url = app.bodies[-1]["policy"]["config"]["inference_url"]
        async with aiohttp.ClientSession() as session:
            return float((await session.post(f"{url}/chat/completions", json=ASKED)).ok)

    with ModelServer(refusal(500, "on fire")) as server, AppServer(answer) as app:
        chosen = {"model": "m", "inference_url": server.url, "seeds": 0, "retries": 0}
        [arm] = evaluate(url=app.origin, record_calls=True, **chosen).arms
    assert (arm.scored, "on fire" in arm.failures[0].message) == (0, True)


@pytest.mark.slow
def test_an_app_written_for_0_2_17_is_recorded_in_this_process(tiny):
    app = Path("tiny_app.py")
    first_line = '    _log("rollout", '
    app.write_text(app.read_text().replace(first_line, OWN_CALL + first_line))
    with ModelServer(speaks("Hi")) as server:
        flags = ("--seeds", "0-1", "--model", "m", "--inference-url", server.url)
        [arm] = cli_json("eval", "tiny_app.py", *flags, "--record-calls")["arms"]
    assert (arm["calls"]["made"], arm["usage"]["input_tokens"]) == (2, 20)
    assert "Hello" in run_cli("show", "--seed", 1).stdout


@pytest.mark.parametrize("path", ["", "/chat/completions"])
def test_an_app_at_a_url_is_given_the_named_gateway_in_the_shape_that_it_expects(path):
    async def answer(seed, tries):
        url = app.bodies[-1]["policy"]["config"]["inference_url"]
        async with aiohttp.ClientSession() as session:
            reply = await session.post(url if path else f"{url}/chat/completions", json=ASKED)
        return scored(float(reply.ok), usage={"input_tokens": 10, "output_tokens": 3})

    address = f"localhost:{free_port()}"
    with ModelServer(speaks("Hi")) as server, AppServer(answer) as app:
        chosen = {"model": "m", "inference_url": server.url + path, "seeds": 0}
        [arm] = evaluate(url=app.origin, record_calls=True, gateway=address, **chosen).arms
    assert app.bodies[0]["policy"]["config"]["inference_url"].startswith(f"http://{address}/")
    assert (arm.official.mean, arm.calls.made, arm.usage.input_tokens) == (1, 1, 10)


@pytest.mark.slow
@pytest.mark.parametrize("is_served", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_task_apps_own_calls_are_counted_once_and_replayed(is_served, tmp_path, monkeypatch):
    write_app("int(reply.text)")
    monkeypatch.setenv("ENVIRONMENT_API_KEY", KEY)

    def twice(**target):
        with ModelServer(model := Counting()) as server:
            chosen = settings(server, 3, seeds="0-1", record_calls=True, **target)
            [arm] = evaluate(**chosen).arms
        assert (arm.calls.made, arm.usage.input_tokens, arm.warnings) == (6, 60, {})
        scores = [each["official_score"] for each in exported()]
        [arm] = evaluate(replay="latest", replay_only=True, **chosen).arms
        assert (model.billed, arm.calls.replayed) == (6, 6)
        assert [each["official_score"] for each in exported()] == scores

    if is_served:
        with serving(tmp_path, "serve", "talk", env={"ENVIRONMENT_API_KEY": KEY}) as app:
            twice(url=app.url)
    else:
        twice(app_id="talk.py")


def test_a_recorded_run_that_saw_no_call_says_so():
    with AppServer() as app:
        shown = run_cli("eval", *app.flags, "--seeds", "0-2", "--record-calls").stdout
    assert "--record-calls saw no model call" in shown and "(3 rollouts)" in shown


def test_an_address_that_cannot_be_had_is_refused_before_the_run():
    with socket.create_server(("127.0.0.1", 0)) as taken, AppServer() as app:
        port = taken.getsockname()[1]
        for address, message in ((f"127.0.0.1:{port}", str(port)), ("8700", "HOST:PORT")):
            with pytest.raises(SynthError, match=message):
                evaluate(url=app.origin, model="m", record_calls=True, gateway=address)
    assert not app.bodies


@pytest.mark.slow
@pytest.mark.parametrize("target", ["command", "url"])
def test_a_wait_for_the_server_does_not_count_against_the_timeout(target, command):
    async def answer(seed, tries):
        url = app.bodies[-1]["policy"]["config"]["inference_url"]
        async with aiohttp.ClientSession() as session:
            return float((await session.post(f"{url}/chat/completions", json=ASKED)).ok)

    script = (speaks("Hi"), refusal(429, retry_after=4), speaks("Hi"))
    with ModelServer(*script) as server, AppServer(answer) as app:
        chosen = {"model": "m", "inference_url": server.url, "seeds": "0-1", "concurrency": 1}
        chosen[target] = command if target == "command" else app.origin
        [arm] = evaluate(record_calls=True, timeout=3, **chosen).arms
    assert (arm.official.mean, arm.scored, len(server.requests)) == (1, 2, 3)


@pytest.mark.slow
def test_a_served_app_has_a_gateway_of_its_own_and_returns_its_calls(tmp_path, monkeypatch):
    Path("agent.py").write_text("""
import httpx
from synth_ai import task_app

@task_app("agent", tasks=[0])
def agent(task, policy):
    asked = {"json": {"input": "Hello", "stream": True}, "headers": {"api-key": policy.api_key}}
    return "Paris" in httpx.post(f"{policy.base_url}/responses", **asked).text
""")
    monkeypatch.setenv("ENVIRONMENT_API_KEY", KEY)
    with (
        ModelServer(speaks("Paris")) as server,
        serving(tmp_path, "serve", "agent", env={"ENVIRONMENT_API_KEY": KEY}) as app,
    ):
        [arm] = evaluate(url=app.url, model="m", inference_url=server.url, seeds=0).arms
    assert (arm.official.mean, arm.calls.made, arm.usage.input_tokens) == (1, 1, 10)
    [arm] = evaluate("agent.py", replay="latest", replay_only=True).arms
    assert (arm.official.mean, arm.calls.replayed) == (1, 1)


@pytest.mark.parametrize(("prices", "cost"), [({}, None), ({"m": {"input": 1e6, "output": 0}}, 10)])
def test_a_stated_cost_that_nothing_replaces_is_not_dropped_in_silence(prices, cost):
    async def answer(seed, tries):
        url = app.bodies[-1]["policy"]["config"]["inference_url"]
        async with aiohttp.ClientSession() as session:
            await session.post(f"{url}/chat/completions", json=ASKED)
        return scored(1, usage={"cost_usd": 0.25})

    with ModelServer(speaks("Hi")) as server, AppServer(answer) as app:
        chosen = {"model": "m", "inference_url": server.url, "seeds": 0, "prices": prices}
        run = evaluate(url=app.origin, record_calls=True, **chosen)
    assert run.arms[0].usage.cost_usd == cost
    assert ("The cost that the reply states is not used" in str(run)) == (cost is None)
