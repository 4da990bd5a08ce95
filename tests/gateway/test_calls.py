import asyncio
import contextlib
import http.client
import json
import socket
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest

from synth_ai import SynthError
from synth_ai.inference.gateway import server as gateway
from tests.app_server import never
from tests.gateway.driving import ASKED, ROUTES, ask, client_of, events_in, play
from tests.gateway.vendor import speaks
from tests.model_server import (
    DONE,
    DROP,
    ModelServer,
    delta,
    document,
    refusal,
    stream,
    usage,
)
from tests.support import exported, query, run_cli

KEY = "real-key-5kQ2x9Lw83"
ANSWER = speaks("Eight é", call=("add", {"a": 1}), thinking="Hm, so.")
each_dialect = pytest.mark.parametrize("route", ROUTES)


@each_dialect
@pytest.mark.parametrize("streams", [False, True])
def test_a_call_is_stored_and_replayed_whichever_way_it_is_then_asked(route, streams):
    with ModelServer(ANSWER) as server:
        run, [first] = play(server, lambda policy: ask(policy, route, stream=streams))
    [arm] = run.arms
    assert (arm.usage.input_tokens, arm.usage.output_tokens, arm.calls.made) == (10, 3, 1)
    [asked, said] = exported("--format", "chat")[0]["messages"]
    assert (asked["content"], said["content"]) == ("What is 1 + 7?", "Eight é")
    assert json.loads(said["tool_calls"][0]["function"]["arguments"]) == {"a": 1}

    replay = {"replay": run.run_id, "replay_only": True}
    _, [whole] = play(None, lambda policy: ask(policy, route, user="new-id"), **replay)
    _, [pieces] = play(None, lambda policy: ask(policy, route, stream=True), **replay)
    if not streams:
        assert whole.json() == first.json()
    for text in ("Eight é", "Hm, so.", "add"):
        assert text in str(whole.json()) and text in str(events_in(pieces))


@pytest.mark.parametrize(
    ("route", "own", "sent"),
    [
        (
            ROUTES[0],
            {"max_completion_tokens": 99},
            {"max_tokens": 7, "max_completion_tokens": None, "reasoning_effort": "low"},
        ),
        (
            "responses",
            {"reasoning": {"summary": "auto"}},
            {"max_output_tokens": 7, "max_tokens": None, "instructions": "Be brief."}
            | {"reasoning": {"summary": "auto", "effort": "low"}},
        ),
        (
            "messages",
            {"system": "You add."},
            {
                "max_tokens": 7,
                "output_config": {"effort": "low"},
                "system": "You add.\n\nBe brief.",
            },
        ),
    ],
)
def test_the_arms_model_and_sampling_replace_the_agents_and_no_more(route, own, sent):
    chosen = {"temperature": 0, "max_tokens": 7, "reasoning_effort": "low"}
    with ModelServer(ANSWER) as server:
        play(
            server,
            lambda policy: ask(policy, route, temperature=1, top_p=0.5, **own),
            system_hint="Be brief.",
            **chosen,
        )
    [request] = server.requests
    expected = {"model": "m", "temperature": 0, "top_p": 0.5, **sent}
    assert {name: request.body.get(name) for name in expected} == expected
    assert (request.path, "Be brief." in str(request.body)) == (f"/v1/{route}", True)


def test_chunks_are_passed_on_as_they_come_and_usage_only_to_who_asked():
    has_first = threading.Event()

    def agent(policy):
        body = {**ASKED[ROUTES[0]], "stream": True}
        with client_of(policy) as client, client.stream("POST", ROUTES[0], json=body) as reply:
            lines = reply.iter_lines()
            first = next(lines)
            has_first.set()
            unasked = [first, *lines]
        return unasked, ask(policy, stream=True, stream_options={"include_usage": True})

    async def wait():
        assert await asyncio.to_thread(has_first.wait, 30)

    reply = stream(delta(content="a"), wait, delta("stop", content="b"), usage(5, 2), DONE)
    with ModelServer(reply) as server:
        run, [(unasked, asked)] = play(server, agent)
    assert ("usage" in str(unasked), unasked[-2]) == (False, "data: [DONE]")
    assert events_in(asked)[-1]["usage"]["prompt_tokens"] == 5
    assert (server.requests[0].body["stream_options"], run.arms[0].usage.input_tokens) == (
        {"include_usage": True},
        10,
    )


def test_each_role_has_an_address_and_a_key_of_its_own_which_end_with_the_attempt(monkeypatch):
    monkeypatch.setenv("MY_MODEL", KEY)
    monkeypatch.setenv("MY_SIMULATOR", "sim-key-8Lw3z7Qp41")
    earlier = []

    def agent(policy):
        user = policy.role("user")
        assert not {KEY, "sim-key-8Lw3z7Qp41"} & {*policy.env.values()}
        assert policy.env["MY_MODEL"] == policy.env["MY_SIMULATOR"] == policy.api_key
        with client_of(policy) as client:
            crossed = client.post(f"{user.base_url}/responses", json=ASKED["responses"])
        stale = [client.post("responses", json=ASKED["responses"]) for client in earlier]
        earlier.append(client_of(policy))
        replies = [crossed, *stale, ask(policy), ask(user, "messages")]
        return [reply.status_code for reply in replies]

    with ModelServer(ANSWER) as server, ModelServer(ANSWER) as other:
        user = {"model": "sim", "inference_url": other.url, "api_key_env": "MY_SIMULATOR"}
        chosen = {"roles": {"user": user}, "api_key_env": "MY_MODEL", "concurrency": 1}
        run, seen = play(server, agent, seeds="0-1", **chosen)
    assert seen == [[401, 200, 200], [401, 401, 200, 200]]
    assert {each.headers["authorization"] for each in server.requests} == {f"Bearer {KEY}"}
    assert {(each.body["model"], each.headers["x-api-key"]) for each in other.requests} == {
        ("sim", "sim-key-8Lw3z7Qp41")
    }
    assert run.arms[0].usage.roles["user"].input_tokens == 20


def test_a_bad_request_gets_a_4xx_and_costs_nothing(monkeypatch):
    monkeypatch.setattr(gateway, "MAX_REQUEST_BYTES", 300_000)
    bodies = [b"", b"{", b"[]", b"\xff", b'{"messages": 3, "input": 3}', b"[" * 100_000]

    def agent(policy):
        with client_of(policy) as client:
            malformed = [client.post(route, content=body) for route in ROUTES for body in bodies]
            large = [b" " * 300_001, iter([b" " * 200_000] * 2)]
            others = [client.post("messages", content=body) for body in large]
            others += [client.post("files", json={}), client.get("responses")]
            others += [client.get("models", headers={"Authorization": "Bearer é".encode()})]
        assert all(reply.json()["error"]["message"] for reply in malformed + others)
        codes = [reply.status_code for reply in (*others, ask(policy))]
        return {reply.status_code for reply in malformed}, codes

    with ModelServer(ANSWER) as server:
        run, seen = play(server, agent)
    assert seen == [({400}, [413, 413, 404, 404, 401, 200])]
    assert (len(server.requests), run.arms[0].calls.failed) == (1, 0)


@pytest.mark.slow
@each_dialect
def test_an_error_has_the_dialects_form_and_neither_the_key_nor_a_call_to_retry(route, monkeypatch):
    monkeypatch.setenv("INFERENCE_API_KEY", KEY)
    said = {"message": f"too long for {KEY}", "code": "context_length_exceeded"}
    with ModelServer(refusal(500, retry_after=0), document({"error": said}, 400)) as server:
        run, [reply] = play(server, lambda policy: ask(policy, route, stream=True))
    body = reply.json()
    assert (reply.status_code, reply.headers["x-should-retry"]) == (400, "false")
    assert (body["error"]["code"], body.get("type")) == (
        "context_length_exceeded",
        "error" if route == "messages" else None,
    )
    assert ("too long" in reply.text, KEY in reply.text, len(server.requests)) == (True, False, 2)
    assert "last call was refused (400), and it was scored" in str(run)


def test_an_agent_that_raises_on_a_failed_call_fails_with_that_calls_error():
    with ModelServer(refusal(400, "too long")) as server:
        run, _ = play(server, lambda policy: ask(policy).raise_for_status())
    [failure] = run.arms[0].failures
    assert (failure.kind, "too long" in failure.message) == ("model_error", True)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("temperatures", "failed", "is_warned"),
    [([0], 1, False), ([0, 1], 0, True), ([0, 0], 0, False)],
)
def test_a_servers_fault_that_the_agent_hides_is_no_score(temperatures, failed, is_warned):
    def agent(policy):
        return [ask(policy, temperature=each) for each in temperatures]

    with ModelServer(refusal(500), ANSWER) as server:
        run, _ = play(server, agent, retries=0)
    assert (run.arms[0].failed, "went on without the answer" in str(run)) == (failed, is_warned)


@pytest.mark.slow
def test_an_agent_that_gives_up_on_a_call_or_is_refused_by_us_gets_a_warning(caplog):
    kept = []

    def agent(policy):
        kept.append(client_of(policy))
        with contextlib.suppress(httpx.TimeoutException):
            kept[-1].post(ROUTES[0], json=ASKED[ROUTES[0]], timeout=0.5)
        return kept[-1].post("files").status_code, kept[0].get("models").status_code

    with ModelServer(never) as server:
        run, statuses = play(server, agent, seeds="0-1", gateway="127.0.0.1:0")
    for client in kept:
        client.close()
    assert statuses == [(404, 200), (404, 401)]
    assert {text[:22]: count for text, count in run.arms[0].warnings.items()} == {
        "The agent did not wait": 2,
        "The agent got a 404: T": 2,
    }
    assert "Make the client anew in each rollout" in caplog.text


def test_a_stream_that_breaks_off_ends_in_an_error_and_is_not_sent_again():
    with ModelServer(stream(delta(content="a"), 0.05, DROP), ANSWER) as server:
        run, [reply] = play(server, lambda policy: ask(policy, stream=True))
    first, last = events_in(reply)
    assert (first["choices"][0]["delta"], len(server.requests)) == ({"content": "a"}, 1)
    assert ("before the reply was finished" in last["error"]["message"], "DONE" in reply.text) == (
        True,
        False,
    )
    assert run.arms[0].calls.failed == 1


@pytest.mark.parametrize("route", ROUTES[1:])
def test_a_server_that_lacks_the_dialect_is_said_to(route):
    with (
        ModelServer(document({"detail": "Not Found"}, 404)) as server,
        pytest.raises(SynthError, match=f"does not speak the {route.title()} API"),
    ):
        play(server, lambda policy: ask(policy, route))


def test_max_llm_calls_counts_the_agents_calls_with_the_policys():
    def agent(policy):
        policy.chat_sync("Hello")
        return [ask(policy), ask(policy)]

    with ModelServer(ANSWER) as server:
        _, [[second, third]] = play(server, agent, max_llm_calls=2)
    assert (second.status_code, third.status_code, len(server.requests)) == (200, 400, 2)
    assert "max_llm_calls = 2" in third.text


def test_a_budget_halts_an_agent_that_would_never_stop():
    def agent(policy):
        while ask(policy, "responses").is_success:
            pass

    with ModelServer(ANSWER) as server:
        run, _ = play(server, agent, budget_tokens=30)
    assert (len(server.requests), run.arms[0].pending, run.arms[0].failed) == (3, 1, 0)


def test_a_conversation_that_the_server_keeps_is_one_thread():
    def agent(policy):
        first = ask(policy, "responses", instructions="Add.").json()
        result = {"type": "function_call_output", "call_id": first["output"][-1]["call_id"]}
        items = [{**result, "output": "8"}]
        ask(policy, "responses", instructions="Add.", previous_response_id=first["id"], input=items)

    with ModelServer(ANSWER, speaks("So 8")) as server:
        play(server, agent)
    [rollout] = exported("--format", "chat")
    roles = ["system", "user", "assistant", "tool", "assistant"]
    assert [each["role"] for each in rollout["messages"]] == roles


@each_dialect
@pytest.mark.slow
def test_a_conversation_that_is_sent_again_is_stored_once(route):
    def agent(policy):
        turns = []
        for turn in range(20):
            turns.append({"role": "user", "content": f"{turn} " + "word " * 2000})
            ask(policy, route, **{"input" if route == "responses" else "messages": turns})
            turns.append({"role": "assistant", "content": "Yes"})

    with ModelServer(speaks("Yes")) as server:
        play(server, agent)
    [(calls, size)] = query("SELECT count(*), sum(length(request)) FROM run_calls")
    assert calls == 20 and size < 20 * 11_000
    assert len(exported("--format", "chat")[0]["messages"]) == 40


@pytest.mark.slow
def test_a_child_reaches_the_gateway_through_its_environment_past_a_proxy(monkeypatch):
    program = """
import json, os, urllib.request
headers = {"X-Api-Key": os.environ["ANTHROPIC_API_KEY"]}
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
print(urllib.request.urlopen(urllib.request.Request(url, b'{"messages": []}', headers)).status)
"""

    def agent(policy):
        return subprocess.check_output([sys.executable, "-c", program], env=policy.env, text=True)

    with ModelServer(ANSWER) as server:
        monkeypatch.setenv("http_proxy", server.origin)
        _, seen = play(server, agent)
    # Ours to the server goes by the proxy, and the child's to us does not.
    assert (seen, [each.path for each in server.requests]) == (
        ["200\n"],
        [f"{server.url}/messages"],
    )


@pytest.mark.slow
def test_a_run_that_does_not_use_the_gateway_loads_none_of_it():
    Path("plain.py").write_text("""
import sys
from synth_ai import task_app

@task_app("plain", tasks=[0, 1])
async def plain(task, policy):
    await policy.chat("Hello")
    parts = ("inference.gateway", "inference.dialects", "genai_prices")
    return sum(part in name for name in sys.modules for part in parts)
""")
    with ModelServer() as server:
        flags = ("--model", "m", "--inference-url", server.url, "--concurrency", 1)
        run_cli("eval", "plain.py", *flags, fresh=True)
    assert [each["official_score"] for each in exported()] == [0, 0]


def test_the_address_alone_opens_nothing():
    _, [reply] = play(None, lambda policy: httpx.get(f"{policy.base_url}/models", verify=False))
    assert reply.status_code == 401


def test_another_roles_answer_does_not_make_a_score_of_an_outage():
    with ModelServer(refusal(500), ANSWER) as server:
        roles = {"user": {"model": "simulated"}}
        run, _ = play(server, lambda it: [ask(it), ask(it.role("user"))], retries=0, roles=roles)
    assert (run.arms[0].failed, len(server.requests)) == (1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_an_agent_that_does_not_read_holds_up_no_call_and_then_gets_all_of_it(version):
    words, was_sent = [letter * 1_000_000 for letter in "abcdefghijklmnop"], threading.Event()

    async def tell():
        was_sent.set()

    def agent(policy):
        address = httpx.URL(f"{policy.base_url}/{ROUTES[0]}")
        body = json.dumps({**ASKED[ROUTES[0]], "stream": True})
        head = f"POST {address.path} HTTP/{version}\r\nHost: x\r\nContent-Length: {len(body)}"
        with socket.create_connection((address.host, address.port)) as link:
            link.sendall(f"{head}\r\nX-Api-Key: {policy.api_key}\r\n\r\n{body}".encode())
            assert was_sent.wait(60)
            reply = http.client.HTTPResponse(link)
            reply.begin()
            return events_in(httpx.Response(reply.status, content=reply.read()))

    # The usage comes first, and an agent that did not ask for it is sent nothing for that.
    opening = (usage(5, 0), 0.02, delta(role="assistant"), 0.02)
    reply = stream(*opening, *(delta(content=word) for word in words), delta("stop"), tell, DONE)
    with ModelServer(reply) as server:
        _, [events] = play(server, agent)
    assert [event["choices"][0]["delta"].get("content") for event in events] == [None, *words, None]
