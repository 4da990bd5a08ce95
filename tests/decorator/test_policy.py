import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from synth_ai import task_app
from synth_ai.task import RolloutResponse
from synth_ai.task._context import RolloutContext, current_context
from synth_ai.task.policy import CallLimitError, ModelError
from tests.decorator.driving import client_for, request_body, roll
from tests.model_server import ModelServer, once_all_are_open, refusal, says
from tests.support import free_port, wait_until

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


@pytest.fixture
def capitals():
    @task_app("capitals", tasks=[{"country": "France", "capital": "Paris", "region": "Europe"}])
    async def capitals(task, policy):
        reply = await policy.chat(f"What is the capital of {task['country']}?")
        return task["capital"] in reply.text

    return capitals


def playing(play):
    """An app that only makes these calls."""

    async def function(task, policy):
        await play(policy)
        return True

    return task_app("calls", tasks=[0])(function)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


SYSTEM = {"role": "system", "content": "rules"}


def test_a_chat_is_recorded_with_its_tokens_and_timings(capitals):
    answer = says("It is Paris", reasoning="Hm", tokens=(12, 4), cost=0.002, first=0.01)
    with ModelServer(answer) as server:
        reply = RolloutResponse.model_validate(roll(capitals, model="m", inference_url=server.url))
    question = "What is the capital of France?"
    assert reply.metrics.mean_return == 1
    assert reply.trajectories[0].steps[0].obs["prompt"] == question
    assert reply.trajectories[0].final["observation"]["completion"] == "It is Paris"

    recorded = reply.pipeline_metadata
    assert recorded["messages"] == [user(question), {**assistant("It is Paris"), "reasoning": "Hm"}]
    assert recorded["usage"] == {"input_tokens": 12, "output_tokens": 4, "cost_usd": 0.002}
    (call,) = recorded["calls"]
    assert (call["model"], call["finish_reason"], len(call["itl_s"])) == ("m", "stop", 4)
    assert 0.01 <= call["ttft_s"] <= call["e2el_s"]

    messages = reply.trace["markov_blanket_message_history"]
    assert [(each["message_type"], each["content"]["text"]) for each in messages] == [
        ("user", question),
        ("assistant", "It is Paris"),
    ]
    model_event, environment_event = reply.trace["event_history"]
    assert (model_event["model_name"], model_event["total_tokens"]) == ("m", 16)
    assert model_event["latency_ms"] >= 10
    assert environment_event["reward"] == 1


def test_a_tool_loop_is_one_conversation():
    @task_app("adder", tasks=["Add 2 and 3"])
    def adder(task, policy, episode):
        messages = [user(task)]
        while (reply := policy.chat_sync(messages, tools=TOOLS)).tool_calls:
            (call,) = reply.tool_calls
            total = str(sum(call.arguments.values()))
            messages += [reply.message, {"role": "tool", "tool_call_id": call.id, "content": total}]
            episode.step(task, call.name)
        episode.step(total, reply.text, 1)
        return reply.text == "5"

    script = says(tool_calls=[("add", {"a": 2, "b": 3})]), lambda request: request.prompt
    with ModelServer(*script) as server:
        reply = roll(adder, inference_url=server.url, tool_choice="auto")
    recorded, last_request = reply["pipeline_metadata"], server.requests[-1].body
    assert recorded["messages"] == [*last_request["messages"], assistant("5")]
    assert (last_request["tool_choice"], recorded["tools"]) == ("auto", TOOLS)
    assert recorded["usage"] == {"input_tokens": 20, "output_tokens": 2, "cost_usd": None}
    assert [step["tool_calls"] for step in reply["trajectories"][0]["steps"]] == [
        [{"tool": "add", "args": {"a": 2, "b": 3}}],
        [],
    ]
    traced = reply["trace"]["markov_blanket_message_history"]
    assert [(each["message_type"], each["metadata"]["step_id"]) for each in traced] == [
        ("user", "turn-0"),
        ("assistant", "turn-0"),
        ("tool_result", "turn-1"),
        ("assistant", "turn-1"),
    ]
    assert json.loads(traced[1]["content"]["json_payload"]) == recorded["messages"][1]


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        pytest.param(["S a", "S a R b", "S a R b R a"], "S a R b R a R", id="history resent"),
        pytest.param(["S a", "S a", "S b"], "S a R a R b R", id="no history"),
        pytest.param(["S a", "S a R b", "S R c"], "S a R b R c R", id="sliding window"),
        pytest.param(["x X a", "x X b"], "x X a R b R", id="same examples"),
        pytest.param(["x X a", "y X b"], "x X a R y X b R", id="other examples"),
        pytest.param(["a", "a Y b", "a Y b R c"], "a R Y b R c R", id="answer rewritten"),
    ],
)
def test_history_is_recorded_once(calls, expected):
    """S is the system message, other capitals are the assistant's, and the model says R."""

    def conversation(letters):
        return [
            SYSTEM if letter == "S" else assistant(letter) if letter.isupper() else user(letter)
            for letter in letters.split()
        ]

    async def play(policy):
        for letters in calls:
            await policy.chat(conversation(letters))

    with ModelServer("R") as server:
        reply = roll(playing(play), inference_url=server.url)
    assert reply["pipeline_metadata"]["messages"] == conversation(expected)
    assert reply["trajectories"][0]["steps"][0]["obs"]["prompt"] == "a"


def test_calls_made_together_keep_their_answers():
    together = playing(lambda policy: asyncio.gather(*map(policy.chat, "abc")))
    with ModelServer(once_all_are_open(3, lambda request: request.prompt.upper())) as server:
        messages = roll(together, inference_url=server.url)["pipeline_metadata"]["messages"]
    text = "".join(message["content"] for message in messages)
    assert {text[:2], text[2:4], text[4:]} == {"aA", "bB", "cC"}


def test_the_config_sets_sampling_and_the_call_overrides_it():
    async def play(policy):
        await policy.chat("Hi", max_tokens=5, top_k=None, extra_body={"b": 2})
        await policy.complete("<s>Hi", stop=None)

    config = {"temperature": 0, "max_tokens": 99, "top_k": 20, "stop": ["."], "seed": None}
    not_sent = {"provider": "x", "max_llm_calls": 9, "retries": 0, "tool_choice": "required"}
    with ModelServer() as server:
        settings = {"model": "m", "inference_url": server.url, "system_hint": "rules"}
        reply = roll(playing(play), extra_body={"a": 1}, **settings, **config, **not_sent)
    both = {"model": "m", "temperature": 0, "a": 1}
    both |= {"stream": True, "stream_options": {"include_usage": True}}
    assert [request.body for request in server.requests] == [
        {**both, "messages": [SYSTEM, user("Hi")], "max_tokens": 5, "stop": ["."], "b": 2},
        {**both, "prompt": "<s>Hi", "max_tokens": 99, "top_k": 20},
    ]
    assert reply["pipeline_metadata"]["messages"][-2:] == [user("<s>Hi"), assistant("ok")]


def test_one_call_without_usage_makes_the_total_unknown():
    twice = playing(lambda policy: asyncio.gather(policy.chat("a"), policy.chat("b")))
    with ModelServer("ok", says("ok", tokens=None)) as server:
        usage = roll(twice, inference_url=server.url)["pipeline_metadata"]["usage"]
    assert set(usage.values()) == {None}


async def chat_for_ever(policy):
    while True:
        await policy.chat("Hi")


@pytest.mark.parametrize(
    ("status", "code", "tries"),
    [(400, "model_error", 1), (429, "model_error", 2), (401, "model_unauthorised", 1)],
)
def test_a_model_error_is_a_final_502_with_what_was_spent(status, code, tries):
    with ModelServer("one two", refusal(status, "Go away")) as server:
        error = roll(playing(chat_for_ever), inference_url=server.url, retries=1, expect=502)
    assert "Go away" in error.pop("message")
    assert [call["finish_reason"] for call in error.pop("calls")] == ["stop"]
    assert [call["status"] for call in error.pop("call_log")] == [None, status]
    spent = {"input_tokens": 10, "output_tokens": 2, "cost_usd": None}
    assert error == {"code": code, "status": status, "retryable": False, "usage": spent}
    assert len(server.requests) == 1 + tries


def test_a_model_error_inside_a_task_group():
    async def play(policy):
        async with asyncio.TaskGroup() as group:
            group.create_task(policy.chat("Hi"))

    with ModelServer(refusal(404)) as server:
        assert roll(playing(play), inference_url=server.url, expect=502)["status"] == 404


def test_no_server(capitals):
    error = roll(capitals, expect=502)
    assert (error["code"], error["status"]) == ("model_unreachable", None)
    assert "--inference-url" in error["message"]
    closed = f"http://127.0.0.1:{free_port()}"
    assert (
        roll(capitals, inference_url=closed, retries=0, expect=502)["code"] == "model_unreachable"
    )


def test_max_llm_calls(capitals):
    async def careful(policy):
        with pytest.raises(CallLimitError):
            await chat_for_ever(policy)

    with ModelServer() as server:
        settings = {"inference_url": server.url, "max_llm_calls": 3}
        assert len(roll(playing(careful), **settings)["pipeline_metadata"]["calls"]) == 3
        error = roll(playing(chat_for_ever), **settings, expect=502)
        assert "max_llm_calls = 3" in error["message"]
        error = roll(capitals, inference_url=server.url, max_llm_calls="many", expect=502)
        assert "must be a whole number" in error["message"]
    assert len(server.requests) == 6


def test_a_reply_in_place_of_its_message_is_explained():
    async def play(policy):
        await policy.chat([user("a"), await policy.chat("a")])

    with ModelServer() as server:
        error = roll(playing(play), inference_url=server.url, expect=500)
    assert error["exception"]["type"] == "TypeError" and "append reply.message" in error["message"]


def test_a_url_that_only_the_request_names_gets_no_key(capitals, monkeypatch):
    with ModelServer() as own, ModelServer() as other:
        monkeypatch.setenv("INFERENCE_URL", own.url)
        monkeypatch.setenv("INFERENCE_API_KEY", "the-served-key")
        monkeypatch.setenv("OPENAI_API_KEY", "the-vendors-key")
        roll(capitals)
        roll(capitals, inference_url=other.url, api_key_env="INFERENCE_API_KEY")
    assert own.requests[0].headers["authorization"] == "Bearer the-served-key"
    assert "authorization" not in other.requests[0].headers


def test_a_granted_key_reaches_the_apps_own_threads():
    @task_app("pooled", tasks=[0])
    def pooled(task, policy):
        with ThreadPoolExecutor(2) as pool:
            return len(list(pool.map(policy.chat_sync, "ab")))

    with ModelServer() as server:
        token = current_context.set(RolloutContext(keys={"policy": {server.origin: "granted-key"}}))
        reply = roll(pooled, inference_url=server.url)
        current_context.reset(token)
    assert [each.headers["authorization"] for each in server.requests] == ["Bearer granted-key"] * 2
    assert "granted-key" not in json.dumps(reply)


def test_an_abandoned_sync_rollout_stops_spending():
    stopped = threading.Event()

    @task_app("stubborn", tasks=[0])
    def stubborn(task, policy):
        for _ in range(5):
            try:
                policy.chat_sync("Hi")
            except Exception as error:
                assert not isinstance(error, ModelError)
        stopped.set()

    async def abandon(server):
        body = request_body(inference_url=server.url)
        rollout = asyncio.ensure_future(client_for(stubborn).post("/rollout", json=body))
        await asyncio.to_thread(wait_until, lambda: server.requests)
        rollout.cancel()

    with ModelServer(says("word " * 100_000, gap=0.005)) as server:
        asyncio.run(abandon(server))
        wait_until(lambda: stopped.is_set() and not server.open_connections)
    assert len(server.requests) == 1


@pytest.mark.slow
def test_declaring_an_app_does_not_load_the_http_library():
    script = "import sys; from synth_ai import task_app; assert 'aiohttp' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
