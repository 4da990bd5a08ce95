"""The shapes that replies come in, and their timings."""

import asyncio
import json

import pytest

from synth_ai.inference import reader
from synth_ai.inference.client import Usage, complete
from synth_ai.inference.errors import ModelError
from synth_ai.inference.reader import ReplyReader
from tests.model_server import DONE, DROP, ModelServer, delta, document, says, stream, usage
from tests.support import wait_until

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


def ask(*script):
    with ModelServer(*script) as server:
        return asyncio.run(complete(server.url, CHAT, retries=0))


def arriving(*chunks):
    """The reply whose chunks arrive at these exact times."""
    reading = ReplyReader()
    for at, chunk in chunks:
        reading.feed(chunk if chunk is DONE else f"data: {json.dumps(chunk)}\n\n".encode(), at)
    return reading.completion()


def test_the_usage_chunk_gives_the_tokens_and_is_not_an_arrival():
    reply = arriving(
        (0.25, delta(content="a")), (0.75, delta("stop", content="b")), (2, usage(5, 20)), (3, DONE)
    )
    assert reply.usage.output_tokens == 20
    assert (reply.timing.ttft_s, reply.timing.e2el_s, reply.timing.itl_s) == (0.25, 0.75, (0.5,))


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_is_the_first_token(field):
    reply = arriving((0.1, delta(**{field: "hm"})), (0.9, delta("stop", content="4")))
    assert (reply.timing.ttft_s, reply.reasoning, reply.text) == (0.1, "hm", "4")
    sent_back = {field: "hm"} if field == "reasoning_content" else {}
    assert reply.message == {"role": "assistant", "content": "4", **sent_back}


@pytest.mark.parametrize("nothing", [{}, {"content": ""}, {"content": None, "tool_calls": []}])
def test_a_role_only_chunk_is_not_a_token(nothing):
    reply = arriving((0.005, delta(role="assistant", **nothing)), (0.3, delta("stop", content="x")))
    assert (reply.timing.ttft_s, reply.timing.itl_s) == (0.3, ())


def test_a_tool_call_is_a_first_token():
    call = {"index": 0, "id": "a", "function": {"name": "f"}}
    assert arriving((0.2, delta(tool_calls=[call])), (0.4, delta("stop"))).timing.ttft_s == 0.2


def test_the_clock_over_a_socket_waits_for_text():
    parts = delta(role="assistant"), 0.1, delta(content="a"), 0.05, delta("stop"), usage(1, 20)
    reply = ask(stream(*parts, DONE))
    assert 0.1 <= reply.timing.ttft_s <= reply.timing.e2el_s
    assert reply.timing.e2el_s >= 0.15
    assert reply.usage.output_tokens == 20


def test_a_call_goes_on_while_its_caller_blocks_the_loop():
    async def blocked(server):
        call = asyncio.ensure_future(complete(server.url, CHAT))
        await asyncio.sleep(0)
        wait_until(lambda: server.requests and not server.open_connections)
        return await call

    # The server leaves the connection open, so only a client that has read [DONE] closes it.
    with ModelServer(stream(delta("stop", content="done"), DONE, *[0.01, b"\n"] * 9999)) as server:
        assert asyncio.run(blocked(server)).text == "done"


def piece(index, id=None, name=None, arguments=None, **more):
    function = {"name": name, "arguments": arguments}
    return delta(tool_calls=[{"index": index, "id": id, "function": function, **more}])


@pytest.mark.parametrize(
    "pieces",
    [
        pytest.param(
            [
                piece(0, "a", "add", ""),
                piece(1, "b", "now"),
                piece(0, arguments='{"x"'),
                piece(0, arguments=": 1}"),
            ],
            id="interleaved",
        ),
        pytest.param([piece(0, "a", "add", '{"x": 1}'), piece(0, "b", "now")], id="one index"),
        pytest.param([piece(None, "a", "add", {"x": 1}), piece(None, "b", "now")], id="no index"),
        pytest.param(
            [piece(0, "a", "add", '{"x"'), piece(0, "a", "add", ": 1}"), piece(1, "b", "now")],
            id="names repeated",
        ),
    ],
)
def test_streamed_tool_calls(pieces):
    reply = ask(stream(*pieces, delta("tool_calls"), DONE))
    assert [(call.id, call.name, call.arguments) for call in reply.tool_calls] == [
        ("a", "add", {"x": 1}),
        ("b", "now", {}),
    ]
    assert reply.message["content"] is None
    assert reply.message["tool_calls"][1] == {
        "id": "b",
        "type": "function",
        "function": {"name": "now", "arguments": "{}"},
    }


def test_arguments_that_are_not_json_are_kept_as_text():
    signed = piece(0, None, "add", '{"x": ', extra_content={"signature": "s"})
    reply = ask(stream(signed, delta("length")))
    (call,) = reply.tool_calls
    assert (call.id, call.arguments, call.arguments_text) == ("call_0", None, '{"x":')
    assert reply.message["tool_calls"][0]["extra_content"] == {"signature": "s"}


def test_a_server_that_answers_plain_json_has_no_first_token_time():
    calls = [{"function": {"name": "f", "arguments": f'{{"n": {n}}}'}} for n in (1, 2)]
    message = {"content": "Hi", "reasoning_content": "hm", "tool_calls": calls}
    reply = ask(document({"choices": [{"message": message, "finish_reason": "stop"}]}))
    assert (reply.text, reply.reasoning) == ("Hi", "hm")
    assert [call.arguments for call in reply.tool_calls] == [{"n": 1}, {"n": 2}]
    assert (reply.timing.ttft_s, reply.timing.itl_s) == (None, ())
    assert reply.timing.e2el_s > 0


def test_an_empty_answer_is_an_answer():
    reply = ask(says(""))
    assert (reply.text, reply.reasoning, reply.timing.ttft_s) == ("", None, None)


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        ([delta(content="a"), DONE], "a"),
        ([delta("stop", content="a"), DROP], "a"),
        ([b": ping\n\n", b"id: 1\nevent: message\n", delta("stop", content="a")], "a"),
        ([b'data: {"choices":\ndata: [{"delta": {"content": "a"}}]}\n\n', DONE], "a"),
        ([b'data:{"choices":[{"delta":{"content":"a"},"finish_reason":"stop"}]}'], "a"),
        ([delta(content="\ud83e"), delta("stop", content="\udd9c")], "🦜"),
        (['data: {"choices":[{"text":"a\u2028b"}]}\n\n'.encode(), DONE], "a\u2028b"),
        ([delta(content="data: [DONE]\n\n"), delta("stop", content="!")], "data: [DONE]\n\n!"),
        ([delta("stop", content=[{"type": "text", "text": "a"}])], "a"),
        ([delta("stop", refusal="No.")], "No."),
        ([{"choices": [{"index": 1, "delta": {"content": "b"}}]}, delta("stop", content="a")], "a"),
        ([{"choices": None}, {"choices": [None]}, b"data: 3\n\n", delta("stop", content="a")], "a"),
        ([delta("stop", content="a"), DONE, 3600], "a"),
    ],
)
def test_unusual_streams(parts, text):
    assert ask(stream(*parts)).text == text


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (stream(delta(content="The answer is 1"), DROP), "before the reply was finished"),
        (stream(delta(content="The answer is 1")), "before the reply was finished"),
        (stream(delta(content="a"), {"error": {"message": "overloaded"}}, DONE), "overloaded"),
        (stream(delta(content="a"), {"error": "out of memory"}, DONE), "out of memory"),
        (stream(delta(content="a"), {"object": "error", "message": "no"}, DONE), "reply: no$"),
        (stream(delta(content="a"), b'event: error\ndata: {"message": "gone"}\n\n'), "gone"),
        (stream(b'error: {"code": 400, "message": "too long"}\n\n', DONE), "too long"),
        (stream(delta("abort", content="a"), DONE), "gave up"),
        (stream(delta(content="a"), b"data: {oops\n\n", delta("stop"), DONE), "not JSON"),
        (stream(delta(content="a"), b"data: {oops\n", b"data: [DONE]\n"), "not JSON"),
        (stream(b"data: " + b"[" * 100_000 + b"\n\n"), "not JSON"),
        (stream(DONE), "no choices"),
        (stream(), "empty reply"),
        (document({"error": {"message": "no credit"}}), "no credit"),
        (document({"status": "ok"}), "does not answer like an OpenAI-compatible server"),
        (document(b"<html>Sign in</html>"), "does not answer like .* <html>Sign in"),
    ],
)
def test_a_broken_reply_is_an_error_and_never_a_short_answer(reply, message):
    with pytest.raises(ModelError, match=message) as raised:
        ask(reply)
    assert len(str(raised.value)) < 1000


def test_a_reply_over_the_limit_is_refused_before_it_ends(monkeypatch):
    monkeypatch.setattr(reader, "MAX_REPLY_BYTES", 2**20)
    with pytest.raises(ModelError, match="limit of 1 MiB") as raised:
        ask(stream(b"data: " + b"x" * 2**20, 3600))
    assert not raised.value.transient


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        (says("a b", tokens=None), Usage()),
        (says("a", tokens=(7, 2), cost=0.25), Usage(7, 2, None, 0.25)),
        (says("a", tokens=(7, 2), prompt_tokens_details={"cached_tokens": 5}), Usage(7, 2, 5)),
        (says("a", tokens=(-1, "two"), cost=float("nan")), Usage()),
    ],
)
def test_usage_is_what_the_server_reported_or_unknown(reported, expected):
    assert ask(reported).usage == expected
