"""`eval openenv:URL`, against a server of the real package with room for two sessions."""

import asyncio
import contextlib
import json
import subprocess
import sys

import pytest

import synth_ai
from tests.adapters.peers import HERE, need_peer
from tests.model_server import ModelServer, refusal, says
from tests.support import cli_json, exported, free_port, run_cli, started, wait_for_port, wait_until


@contextlib.contextmanager
def serving(file, *arguments):
    need_peer("openenv")
    port = free_port()
    with subprocess.Popen([sys.executable, HERE / file, str(port), *arguments]) as server:
        try:
            wait_for_port(port)
            yield f"openenv:http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def app():
    with serving("counting_env.py", "2") as address:
        yield address


def count(request):
    said = (str(message["content"]) for message in request.body["messages"])
    seen = [text for text in said if '"next"' in text]
    action = {"number": json.loads(seen[-1])["next"]}
    if "tools" in request.body:
        return says(tool_calls=[("act", action)], first=0.05)
    return says(f"Then {{this}}:\n```json\n{json.dumps(action)}\n```")


async def never(request):
    await asyncio.Future()


def run(app, server, **settings):
    return synth_ai.evaluate(app, model="m", inference_url=server.url, **settings)


@pytest.mark.parametrize("more", ["--concurrency=8", "--concurrency=auto", "--processes=3"])
def test_a_full_server_lowers_the_concurrency_and_fails_nothing(app, more):
    with ModelServer(count) as server:
        flags = ("--model=m", f"--inference-url={server.url}", "--seeds=0-23", "--retries=0")
        done = run_cli("eval", app, *flags, more)

    rows = exported()
    assert [row["official_score"] for row in rows] == [0.25, 0.5, 0.75] * 8
    assert {row["attempts"] for row in rows} == {1}
    assert len(server.requests) == 48
    assert "concurrency is lowered to 2" in done.stderr
    assert "Rewards by step: 0.25, 0.25, 0.25" in run_cli("show", "--seed=2").stdout
    offered = server.requests[0].body["tools"][0]["function"]["parameters"]
    assert list(offered["properties"]) == ["number"]


def test_an_invalid_action_goes_back_to_the_model(app):
    with ModelServer("Hello", says(tool_calls=[("act", {"number": "one"})]), count) as server:
        run(app, server, seeds="0", env_config={"start": 40})

    assert json.loads(server.requests[0].prompt)["next"] == 41
    assert "no action could be read" in server.requests[1].prompt
    assert "Invalid action: number: Input should be a valid integer" in server.requests[2].prompt
    [row] = exported()
    assert row["official_score"] == 0.25
    assert row["metrics"] == {"done": 1, "steps": 1, "invalid_actions": 2}


@pytest.mark.parametrize("config", [{"action_format": "text"}, {}])
def test_a_server_without_tools_plays_in_text(app, config):
    def without_tools(request):
        return (
            refusal(400, "tools are not supported") if "tools" in request.body else count(request)
        )

    with ModelServer(without_tools) as server:
        summary = run(app, server, seeds="2", env_config=config)

    assert summary.arms[0].official.mean == 0.75
    assert ("refused tools" in str(summary)) == (not config)


def test_the_limit_on_calls_ends_an_episode_with_its_rewards_so_far(app):
    with ModelServer(count) as server:
        summary = run(app, server, seeds="2", max_llm_calls=2)

    assert (summary.arms[0].official.mean, len(server.requests)) == (0.5, 2)
    assert "reached max_llm_calls = 2" in str(summary)


def test_an_error_of_the_environment_is_a_failure(app):
    with ModelServer(says(tool_calls=[("act", {"number": -1})])) as server:
        run(app, server, seeds="0")

    [row] = exported()
    assert (row["status"], len(server.requests)) == ("failed", 1)
    assert "the counter broke" in row["error"]


def test_an_environments_own_invalid_data_is_not_held_against_the_model(app):
    with ModelServer(says(tool_calls=[("act", {"number": 404})])) as server:
        [arm] = run(app, server, seeds="0", retries=0).arms
    assert (arm.scored, arm.failed, len(server.requests)) == (0, 1, 1)
    assert "its own data is not valid: next" in arm.failures[0].message


def test_the_model_is_told_the_tools_of_an_mcp_environment():
    def knock(request):
        system = request.body["messages"][0]["content"]
        [tool] = json.loads(system.partition("these tools:\n")[2].splitlines()[0])
        arguments = dict.fromkeys(tool["inputSchema"]["properties"], 3)
        return says(tool_calls=[("act", {"tool_name": tool["name"], "arguments": arguments})])

    with serving("tool_env.py") as app, ModelServer(knock) as server:
        run(app, server, seeds="0")
    [row] = exported()
    assert (row["official_score"], row["metrics"]["steps"]) == (1, 1)


def test_a_timeout_frees_the_session(app):
    with ModelServer(never, never, count) as server:
        run(app, server, seeds="0-3", concurrency=2, timeout=3, outage_seconds=20)

    assert [row["error_kind"] for row in exported()] == ["timeout", "timeout", None, None]


def test_a_run_gives_up_on_a_server_that_stays_full_and_a_kill_frees_its_sessions(app):
    with ModelServer() as server:
        flags = ("--model=m", f"--inference-url={server.url}", "--seeds=2,5", "--concurrency=2")
        server.script = [lambda it: count(it) if '"next":1' in it.prompt else never(it)]
        with started("eval", app, *flags, "--name=killed"):
            wait_until(lambda: len(server.requests) == 4)
            other = run(app, server, seeds="0", outage_seconds=1, trace_db="other.db")
        server.script = [count]
        resumed = cli_json("resume", "killed")

    assert (other.arms[0].pending, other.arms[0].failed) == (1, 0)
    assert "no session free" in other.stop_reason
    assert resumed["arms"][0]["official"]["mean"] == 0.75
    assert resumed["arms"][0]["calls"]["replayed"] == 2


def test_what_is_no_openenv_server_is_said_before_any_call():
    with ModelServer() as server:
        for address, said in [
            (server.origin, "is no OpenEnv server"),
            (f"http://127.0.0.1:{free_port()}", "Cannot reach"),
            ("127.0.0.1", "Write the server's URL"),
        ]:
            with pytest.raises(synth_ai.SynthError, match=said):
                run(f"openenv:{address}", server)

    assert {request.method for request in server.requests} == {"GET"}
