"""Stand-ins that refuse what the vendors' docs say that they refuse."""

import asyncio

import pytest

from synth_ai import evaluate
from synth_ai.inference import client, exchange
from synth_ai.inference.errors import ModelError
from synth_ai.inference.servers import key_for
from synth_ai.task import ProxyConfig
from synth_ai.task.proxy import prepare_for_openai
from tests.bench import driving
from tests.calls.episodes import settings, write_app
from tests.gateway.driving import ask, play
from tests.gateway.vendor import speaks
from tests.inference.test_replies import CHAT
from tests.model_server import DONE, ModelServer, delta, document, refusal, says, stream
from tests.sdk.test_routes import KEY as APP_KEY
from tests.sdk.test_routes import make_app, send
from tests.support import run_cli

KEY = "real-key-5kQ2x9Lw83"
CALL = {"index": 0, "id": "c", "function": {"name": "add", "arguments": "{}"}}
VERDICT = '{"reason": "so", "score": 1}'
NO_CAP = (
    "Unsupported parameter: 'max_tokens' is not supported with this model. "
    "Use 'max_completion_tokens' instead."
)


def reasoning_model(text):
    return lambda request: refusal(400, NO_CAP) if "max_tokens" in request.body else speaks(text)


def reply_to(*script, url="{}/v1", **how):
    with ModelServer(*script) as server:
        return asyncio.run(client.complete(url.format(server.origin), CHAT, **how)), server


def test_a_turn_keeps_the_reasoning_that_must_be_sent_back_with_a_tools_result():
    thought = [delta(reasoning_content="Add "), delta(reasoning_content="them.")]
    reply, _ = reply_to(stream(*thought, delta("tool_calls", tool_calls=[CALL]), DONE))
    assert reply.message["reasoning_content"] == "Add them."

    text = {"type": "reasoning.text", "index": 0, "format": "google-gemini-v1"}
    sealed = {"type": "reasoning.encrypted", "index": 1, "id": "c", "data": "abc"}
    pieces = [text | {"text": "Add "}, text | {"text": "them."}, text | {"signature": "s"}, sealed]
    thought = [delta(reasoning_details=[piece]) for piece in pieces]
    reply, _ = reply_to(stream(*thought, delta("tool_calls", tool_calls=[CALL]), DONE))
    whole = text | {"text": "Add them.", "signature": "s"}
    assert reply.message["reasoning_details"] == [whole, sealed]
    assert "reasoning_content" not in reply.message


def test_what_the_provider_behind_openrouter_said_is_in_the_error():
    said = {"message": "Provider returned error", "metadata": {"raw": "no thought_signature"}}
    with pytest.raises(ModelError, match="Provider returned error: no thought_signature"):
        reply_to(document({"error": said}, 400))


def test_a_refused_max_tokens_is_renamed_once_and_the_run_says_so_and_replays(caplog):
    write_app()
    with ModelServer(reasoning_model("Hi")) as server, ModelServer(reasoning_model(VERDICT)) as it:
        judge = {"name": "j", "builtin": "llm", "prompt": "Good?", "inference_url": it.url}
        judge |= {"max_tokens": 9, "stream": False, "extra_body": {"reasoning_effort": "low"}}
        chosen = settings(server, 2, seeds="0-1", concurrency=1, max_tokens=7, judges=[judge])
        run = evaluate("talk.py", **chosen)
    assert (run.arms[0].scored, run.arms[0].judges["j"].mean) == (2, 1)
    assert [each.body.get("max_completion_tokens") for each in server.requests] == [None] + [7] * 4
    assert "sent as `max_completion_tokens`" in str(run) and "Judging with m" in caplog.text
    asked = it.requests[-1].body
    assert (asked["max_completion_tokens"], asked["reasoning_effort"]) == (9, "low")
    assert not asked.get("stream")
    [arm] = evaluate("talk.py", replay="latest", replay_only=True, **chosen).arms
    assert (arm.scored, arm.calls.replayed) == (2, 6)


def test_a_refusal_of_the_caps_value_is_not_taken_for_one_of_its_name():
    write_app()
    with ModelServer(
        refusal(400, "'max_tokens' or 'max_completion_tokens' is too large")
    ) as server:
        [arm] = evaluate("talk.py", seeds=0, max_tokens=7, **settings(server)).arms
    assert (arm.failed, len(server.requests)) == (1, 1)


@pytest.mark.slow
def test_a_warm_up_adapts_too_and_one_that_fails_is_reported():
    with ModelServer(reasoning_model("It is 0")) as server:
        [arm] = driving.bench(server, "--warmup", 1, runs=1)["arms"]
    assert (arm["calls"]["failed"], arm["usage"]["roles"]["warm-up"]["input_tokens"] > 0) == (0, 1)
    with ModelServer(refusal(400, "not so"), driving.adds) as server:
        said = run_cli(*driving.flags(server, runs=1), "--warmup", 1).stderr
    assert "A warm-up request failed" in said and "not so" in said


@pytest.mark.parametrize("ending", ["", "/chat/completions"])
def test_an_azure_deployment_keeps_its_path_and_gets_its_header(ending):
    url = f"{{}}/openai/deployments/big{ending}?api-version=2024-10-21"
    [request] = reply_to("Hi", url=url, api_key=KEY)[1].requests
    assert request.path == "/openai/deployments/big/chat/completions?api-version=2024-10-21"
    assert (request.headers["api-key"], "authorization" in request.headers) == (KEY, False)


@pytest.mark.parametrize("through_gateway", [False, True])
def test_a_spent_quota_stops_the_run_at_once_and_fails_nothing(through_gateway):
    spent = document({"error": {"message": "Pay up.", "code": "insufficient_quota"}}, 429)
    agent = ask if through_gateway else lambda policy: policy.chat_sync("Hello")
    with ModelServer(speaks("Hi"), spent) as server:
        run, _ = play(server, agent, seeds="0-9", concurrency=1)
    [arm] = run.arms
    assert (len(server.requests), arm.scored, arm.failed, arm.pending) == (2, 1, 0, 9)
    assert "quota is spent" in run.to_dict()["stop_reason"]


def test_the_sdks_proxy_sends_only_what_the_model_takes(monkeypatch):
    asked = {"messages": [], "max_tokens": 5, "parallel_tool_calls": True}
    assert prepare_for_openai("o3", asked) == {"messages": [], "max_completion_tokens": 5}
    assert prepare_for_openai("gpt-4o", asked) == {"messages": [], "max_tokens": 5}
    assert "parallel_tool_calls" not in prepare_for_openai("gpt-5", asked)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ENVIRONMENT_API_KEY", APP_KEY)
    with ModelServer(reasoning_model("Hi")) as server:
        app = make_app(proxy=ProxyConfig(True, openai_url=f"{server.url}/chat/completions"))
        reply = send(app, "POST", "/proxy/v1/chat/completions", json={**asked, "model": "new"})
    assert (reply.status_code, server.requests[-1].body["max_completion_tokens"]) == (200, 5)


@pytest.fixture
def vendor(monkeypatch):
    """Takes the requests for every address, so that none leaves this machine."""
    really_send = exchange._send

    async def send_here(url, *rest):
        server.urls.append(url)
        return await really_send(f"{server.url}/{url.rpartition('/')[2]}", *rest)

    monkeypatch.setattr(exchange, "_send", send_here)
    with ModelServer(speaks("Hi", tokens=(1000, 100))) as server:
        server.urls = []
        yield server


def test_anthropics_key_goes_to_anthropic_alone(vendor, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    play(None, lambda policy: ask(policy, "messages"))
    [request] = vendor.requests
    assert vendor.urls == ["https://api.anthropic.com/v1/messages"]
    assert (request.headers["x-api-key"], "authorization" in request.headers) == (KEY, False)
    assert [key_for(url) for url in ("http://api.anthropic.com", vendor.url)] == [None, None]


@pytest.mark.slow
def test_a_known_model_at_its_vendor_has_a_list_price_until_the_user_gives_one(vendor, trace_db):
    write_app()
    chosen = {
        "model": "gpt-4o-2024-08-06",
        "inference_url": "https://api.openai.com",
        "seeds": "0-9",
    }
    run = evaluate("talk.py", budget_usd=0.007, concurrency=1, trace_db=trace_db, **chosen)
    [arm] = run.arms  # $2.50 and $10 a million.
    assert (arm.scored, arm.usage.cost_usd) == (2, pytest.approx(0.007))
    assert arm.usage.cost_is_estimate and "The cost is an estimate" in str(run)
    assert "~$0.0070" in run_cli("runs", "--trace-db", trace_db).stdout
    prices = {chosen["model"]: {"input": 1, "output": 0}}
    [arm] = evaluate(resume="latest", prices=prices, budget_usd=1, trace_db=trace_db).arms
    assert (arm.usage.cost_usd, arm.usage.cost_is_estimate) == (pytest.approx(0.01), False)


@pytest.mark.parametrize(
    ("model", "url", "reply", "cost"),
    [
        ("gpt-4o", "https://llm.example", speaks("Hi"), None),
        ("my-own", "https://api.openai.com", speaks("Hi"), None),
        ("openai/gpt-4o", "https://openrouter.ai/api/v1", says("Hi", cost=0.5), 0.5),
    ],
)
def test_nothing_else_gets_a_list_price(vendor, model, url, reply, cost):
    vendor.script = [reply]
    [arm] = play(None, lambda it: it.chat_sync("Hi"), model=model, inference_url=url)[0].arms
    assert (arm.usage.cost_usd, arm.usage.cost_is_estimate) == (cost, False)


def test_what_anthropic_reads_from_its_cache_and_writes_to_it_has_its_own_price(vendor):
    counts = {"input_tokens": 1000, "output_tokens": 100}
    counts |= {"cache_read_input_tokens": 2000, "cache_creation_input_tokens": 4000}
    vendor.script = [document({"content": [], "stop_reason": "end_turn", "usage": counts})]
    chosen = {"model": "claude-haiku-4-5", "inference_url": "https://api.anthropic.com"}
    [arm] = play(None, lambda policy: ask(policy, "messages"), **chosen)[0].arms
    cost = (1000 * 1 + 100 * 5 + 2000 * 0.1 + 4000 * 1.25) / 1e6
    assert (arm.usage.input_tokens, arm.usage.cost_usd) == (7000, pytest.approx(cost))
