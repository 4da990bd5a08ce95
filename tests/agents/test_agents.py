"""The agents of docs/existing-agents.md, with the real SDKs."""

import asyncio
import sqlite3
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.gateway.vendor import Adder
from tests.model_server import ModelServer, refusal
from tests.support import cli_json, exported, query, run_cli, started, wait_until

KEY = "real-key-5kQ2x9Lw83"
AGENTS = {
    "openai": ["with_openai.py"],
    "responses": ["with_responses.py"],
    "anthropic": ["with_anthropic.py"],
    "pydantic-ai": ["with_pydantic_ai.py"],
    "agents-sdk": ["with_agents_sdk.py"],
    "node": ["--config", "node.toml"],
}
# What makes an agent stream, through the helper that puts the events together again.
STREAMING = {
    "openai": (
        "reply = await client.chat.completions.create(",
        "reply = await whole(client.chat.completions.create, stream=True, ",
        """
async def whole(create, **asked):
    from openai.lib.streaming.chat import ChatCompletionStreamState
    state = ChatCompletionStreamState()
    async for chunk in await create(**asked):
        assert chunk.choices[0]
        state.handle_chunk(chunk)
    return state.get_final_completion()
""",
    ),
    "responses": (
        "reply = await client.responses.create(",
        "reply = await whole(client.responses.stream, ",
        """
async def whole(stream, **asked):
    async with stream(**asked) as events:
        return await events.get_final_response()
""",
    ),
    "anthropic": (
        "reply = await client.messages.create(",
        "reply = await whole(client.messages.stream, ",
        """
async def whole(stream, **asked):
    async with stream(**asked) as events:
        return await events.get_final_message()
""",
    ),
    "pydantic-ai": (
        "result = await adder.run(",
        "result = await adder.run(event_stream_handler=drain, user_prompt=",
        "\nasync def drain(_, events):\n    return [event async for event in events]\n",
    ),
    "agents-sdk": (
        "result = await Runner.run(",
        "result = await whole(",
        """
async def whole(*given, **named):
    result = Runner.run_streamed(*given, **named)
    assert [event async for event in result.stream_events()]
    return result
""",
    ),
}


def make_it_stream(agent):
    (old, new, helper), file = STREAMING[agent], Path(AGENTS[agent][0])
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new) + helper)


def stored_calls():
    try:
        return query("SELECT count(*) FROM run_calls")[0][0]
    except sqlite3.OperationalError:
        return 0


def results(summary):
    return [
        (arm["official"]["mean"], arm["calls"]["made"], arm["calls"]["replayed"])
        for arm in summary["arms"]
    ]


@pytest.mark.parametrize(
    ("agent", "streams"), [(name, False) for name in AGENTS] + [(name, True) for name in STREAMING]
)
def test_an_agent_is_recorded_compared_killed_resumed_and_replayed(agent, streams, monkeypatch):
    monkeypatch.setenv("INFERENCE_API_KEY", KEY)
    if streams:
        make_it_stream(agent)
    model, hangs = Adder(), True

    async def answer(request):
        if hangs and len(model.billed) >= 7:  # In the middle of the fourth episode.
            await asyncio.Event().wait()
        return model(request)

    arms = ("--model", "bad", "--model", "good", "--temperature", "0.25", "--seeds", "0-5")
    with ModelServer(answer) as server:
        flags = (*AGENTS[agent], *arms, "--inference-url", server.url, "--concurrency", 1)
        with started("eval", *flags, output=subprocess.DEVNULL) as process:
            wait_until(lambda: stored_calls() == 7 or process.poll() is not None, "7 calls")
        assert len(model.billed) == 7
        hangs, cut_off = False, model.billed[-1][0]
        summary = cli_json("resume")
    assert results(summary) == [(0, 12, cut_off == "bad"), (1, 12, cut_off == "good")]
    assert set(Counter(model.billed).values()) == {1}
    assert [each["verdict"] for each in summary["comparisons"]] == ["better"]
    for arm in summary["arms"]:
        usage = arm["usage"]
        assert (usage["input_tokens"], usage["output_tokens"], arm["warnings"]) == (180, 42, {})
    for request in server.requests:
        assert request.body["temperature"] == 0.25
        assert bool(request.body.get("stream")) == (streams or agent == "node")
        assert request.headers["authorization"] == f"Bearer {KEY}"

    last = [it for it in exported("--format", "chat") if "It is 12" in str(it)][-1]
    asked, called, result, said = last["messages"]
    assert (asked["content"], result["content"]) == ("What is 5 + 7?", "12")
    assert (called["tool_calls"][0]["function"]["name"], said["content"]) == ("add", "It is 12")
    shown = run_cli("show", "--seed", 5).stdout
    assert shown.count("Use the tool.") == 2  # Once for each arm.

    again = cli_json("eval", *AGENTS[agent], *arms, "--replay", "latest", "--replay-only")
    assert results(again) == [(0, 0, 12), (1, 0, 12)]


@pytest.mark.parametrize("agent", AGENTS)
def test_an_sdks_retries_do_not_multiply_ours(agent):
    with ModelServer(refusal(500, "on fire", retry_after=0)) as server:
        flags = ("--model", "m", "--inference-url", server.url, "--seeds", 0, "--retries", 1)
        [arm] = cli_json("eval", *AGENTS[agent], *flags, expect=3)["arms"]
    [failure] = arm["failures"]
    assert (len(server.requests), failure["kind"]) == (2, "model_error")
    assert "on fire" in failure["message"]


def test_both_vendors_sdks_list_the_model_at_one_address():
    Path("listing.py").write_text("""
import anthropic, openai
from synth_ai import task_app

@task_app("listing", tasks=[0])
def listing(task, policy):
    kinds = (openai.OpenAI, anthropic.Anthropic)
    clients = [kind(base_url=policy.base_url, api_key=policy.api_key) for kind in kinds]
    return [model.id for client in clients for model in client.models.list()] == ["m", "m"]
""")
    assert cli_json("eval", "listing.py", "--model", "m")["arms"][0]["official"]["mean"] == 1
