"""Requests, retries, redirects, proxies, TLS and load."""

import asyncio
import contextlib
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from synth_ai.inference.client import complete, start
from synth_ai.inference.errors import ModelError
from tests.model_server import (
    DROP,
    HANG_UP,
    ModelServer,
    delta,
    document,
    once_all_are_open,
    refusal,
    says,
    stream,
)
from tests.support import free_port, wait_until

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
KEY = "sk-test-4f9a1c7e2b8d6053"


def ask(url, body=CHAT, **options):
    return asyncio.run(complete(url, body, **options))


def failure(url, **options):
    with pytest.raises(ModelError) as raised:
        ask(url, **options)
    return raised.value


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr("synth_ai.inference.backoff.FIRST_WAIT_SECONDS", 0)


def test_the_request_asks_for_a_stream_with_usage_and_leaves_out_none():
    with ModelServer() as server:
        ask(server.url, {**CHAT, "top_k": None, "seed": 0}, api_key=KEY)
        ask(server.url, {"prompt": "Hi", "stream_options": None})
        ask(server.url, {**CHAT, "stream": False})
    chat, raw, whole = server.requests
    assert chat.body == {
        **CHAT,
        "seed": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    assert (chat.path, chat.headers["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert (raw.path, raw.body) == ("/v1/completions", {"prompt": "Hi", "stream": True})
    assert "authorization" not in raw.headers
    assert whole.body == {**CHAT, "stream": False}


@pytest.mark.parametrize(
    "fault",
    [
        refusal(408),
        refusal(429),
        refusal(503),
        HANG_UP,
        stream(delta(content="half"), DROP),
        stream({"error": {"code": 500, "message": "busy"}}),
    ],
)
def test_what_may_pass_later_is_tried_again(fault, no_waiting):
    with ModelServer(fault, fault, "whole") as server:
        assert ask(server.url).text == "whole"
    with ModelServer(fault) as server:
        assert "tried 2 times" in str(failure(server.url, retries=1))
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("status", "code"),
    [(400, "model_error"), (401, "model_unauthorised"), (403, "model_unauthorised")],
)
def test_a_refusal_is_final(status, code):
    with ModelServer(refusal(status, "Not you")) as server:
        error = failure(server.url)
    assert (error.status, error.code, len(server.requests)) == (status, code, 1)
    assert "Not you" in str(error)
    assert ("INFERENCE_API_KEY" in str(error)) == (status != 400)


@pytest.mark.slow
def test_retry_after_is_waited_out_and_is_not_latency():
    with ModelServer(refusal(429, retry_after=0.8), "ok") as server:
        began = time.perf_counter()
        reply = ask(server.url)
        assert time.perf_counter() - began >= 0.8 + reply.timing.e2el_s


@pytest.mark.slow
def test_a_wait_in_milliseconds_is_read_first(no_waiting):
    headers = {"retry-after-ms": "1250", "retry-after": "2"}
    with ModelServer(document({"error": "slow down"}, 429, headers)) as server:
        assert failure(server.url).retry_after == 1.25


def test_a_closed_port_is_unreachable(no_waiting):
    error = failure(f"http://127.0.0.1:{free_port()}")
    assert (error.code, error.status) == ("model_unreachable", None)
    assert "connection refused" in str(error)


def test_no_part_of_a_key_is_in_an_error():
    password, parameter = "pw-90817263544536", "qs-5647382910abcd"
    echo = f"Bad key {KEY}, starting {KEY[:10]}; {password} {parameter}"
    with ModelServer(refusal(401, echo)) as server:
        url = server.url.replace("//", f"//me:{password}@") + f"?api_key={parameter}"
        error = failure(url, api_key=KEY)
    assert "Bad key [redacted]" in str(error)
    assert not any(secret[:8] in str(error) for secret in (KEY, password, parameter))
    assert error.__context__ is None
    assert server.requests[0].headers["authorization"].startswith("Basic ")


def test_a_key_with_a_line_break_is_not_sent_or_shown():
    with ModelServer() as server:
        error = failure(server.url, api_key=f"{KEY}\nX-Other: 1")
    assert KEY not in str(error)
    assert not server.requests


def test_a_key_follows_a_redirect_only_within_its_origin():
    def to(location):
        return document({}, 307, {"Location": location})

    with (
        ModelServer("moved") as other,
        ModelServer(to("/v2/chat/completions"), to(f"{other.url}/chat/completions")) as first,
    ):
        assert ask(first.url, api_key=KEY).text == "moved"
    assert [request.headers["authorization"] for request in first.requests] == [f"Bearer {KEY}"] * 2
    assert "authorization" not in other.requests[0].headers
    assert other.requests[0].prompt == "Hi"

    with ModelServer(to("/again")) as circle:
        assert "redirected the request more than 5 times" in str(failure(circle.url))


def test_proxy_variables(monkeypatch):
    with ModelServer("direct") as server, ModelServer("proxied") as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.origin.replace("//", "//me:pw@"))
        assert ask(server.url).text == "proxied"
        assert proxy.requests[0].path == f"{server.url}/chat/completions"
        assert proxy.requests[0].headers["proxy-authorization"] == "Basic bWU6cHc="
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert ask(server.url).text == "direct"


def test_streams_share_one_tunnel_through_a_proxy(tls, monkeypatch):
    tunnels = []

    async def pipe(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        tunnels.append((await reader.readuntil(b"\r\n\r\n")).split()[0])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async def three_calls():
        with contextlib.closing(await asyncio.start_server(tunnel, "127.0.0.1", 0)) as proxy:
            monkeypatch.setenv(
                "HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
            )
            return [(await complete(server.url, CHAT, retries=0)).text for _ in range(3)]

    with ModelServer(says("one two three", gap=0.01), tls=tls) as server:
        port = urlsplit(server.url).port
        assert asyncio.run(three_calls()) == ["one two three"] * 3
    assert tunnels == [b"CONNECT"]


def test_a_private_authority_is_trusted_only_when_named(tls, monkeypatch):
    with ModelServer("secure", tls=tls) as server:
        assert ask(server.url).text == "secure"
        monkeypatch.delenv("SSL_CERT_FILE")
        assert "set SSL_CERT_FILE" in str(failure(server.url))
        monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
        assert "Check SSL_CERT_FILE" in str(failure(server.url))


def test_a_kept_connection_that_turns_out_dead_costs_no_retry():
    def answer(request):
        is_reused = sum(each.connection == request.connection for each in server.requests) > 1
        return HANG_UP if is_reused else "ok"

    with ModelServer(answer) as server:

        def reused():
            assert ask(server.url, retries=0).text == "ok"
            return len(server.requests) > server.connections

        wait_until(reused, "a connection to be used again")


@pytest.mark.slow
def test_a_thousand_calls_are_in_flight_at_once():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))

    async def crowd(url):
        async with asyncio.timeout(120):
            bodies = ({"prompt": str(number)} for number in range(1000))
            return await asyncio.gather(*(complete(url, body, retries=0) for body in bodies))

    with ModelServer(once_all_are_open(1000, lambda request: request.prompt)) as server:
        replies = asyncio.run(crowd(server.url))
    assert [reply.text for reply in replies] == [str(number) for number in range(1000)]


def test_several_threads_with_loops_of_their_own():
    with ModelServer(once_all_are_open(8, "ok")) as server, ThreadPoolExecutor(8) as pool:
        assert [reply.text for reply in pool.map(ask, [server.url] * 16)] == ["ok"] * 16


def test_cancelling_closes_the_connection():
    endless = says("word " * 100_000, gap=0.005)
    with ModelServer(endless) as server:
        call = start(server.url, CHAT)
        wait_until(lambda: server.requests)
        call.cancel()
        wait_until(lambda: not server.open_connections)


def test_a_process_that_forks_and_leaves_a_call_open_exits_without_a_warning():
    script = """
import asyncio, os, sys, warnings
from synth_ai.inference.client import complete, start
warnings.filterwarnings("ignore", ".*use of fork")  # Python 3.12 says this of the test's own fork.
assert "aiohttp" not in sys.modules
def ask():
    print(asyncio.run(complete(sys.argv[1], {"prompt": "quick"})).text, flush=True)
ask()
if not os.fork():
    ask()
    os._exit(0)
os.wait()
start(sys.argv[1], {"prompt": "slow"})
ask()
"""
    with ModelServer(lambda request: stream(3600) if request.prompt == "slow" else "ok") as server:
        command = [sys.executable, "-W", "always::ResourceWarning", "-c", script, server.url]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.stdout, result.stderr) == ("ok\n" * 3, "")


def test_a_real_server_call_after_call(model_url):
    body = {**CHAT, "model": "smollm2-135m", "max_tokens": 3, "temperature": 0}
    replies = [ask(model_url, body, retries=0) for _ in range(6)]
    assert {(reply.finish_reason, reply.usage.output_tokens) for reply in replies} == {
        ("length", 3)
    }
    assert all(reply.text and 0 < reply.timing.ttft_s <= reply.timing.e2el_s for reply in replies)
