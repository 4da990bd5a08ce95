"""Replies captured from llama-server and `transformers serve`, replayed over a socket."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai.inference.client import complete
from synth_ai.inference.errors import ModelError
from synth_ai.inference.reader import ReplyReader
from tests.model_server import ModelServer, Reply, document
from tests.support import FIXTURES

CAPTURES = FIXTURES / "inference"

MOUTHFUL = "Two and two is a delightful combination, but I'd say it's a bit of a mouthful."
ELEGANT = (
    "Two and two is a delightful combination, but I'd like to suggest a more elegant solution: \""
)
SUM = "To find 2+2, we simply add the two numbers together: 2 + 2 = 4."

# Text, finish reason, and input, output and cached tokens.
ANSWERS = {
    "llama/chat": (MOUTHFUL, "stop", 44, 22, 26),
    "llama/chat_extra_sampling": ("In math,", "length", 44, 3, 43),
    "llama/chat_huge_max_tokens": (MOUTHFUL, "stop", 44, 22, 43),
    "llama/chat_length": ("Two and two", "length", 44, 3, 43),
    "llama/chat_max_completion_tokens": ("Two and two", "length", 44, 3, 43),
    "llama/chat_stream": (MOUTHFUL, "stop", 44, 22, 43),
    "llama/chat_stream_context_full": ("1 1 1 1 ", "length", 2040, 8, 0),
    "llama/chat_stream_length": ("Two and two", "length", 44, 3, 43),
    "llama/chat_stream_nousage": (MOUTHFUL, "stop", None, None, None),
    "llama/chat_stream_one_token": ("Two", "length", 44, 1, 43),
    "llama/chat_template_kwargs": ("Two and two", "length", 44, 3, 43),
    "llama/chat_wrong_model": ("Two and two", "length", 44, 3, 43),
    "llama/completions": (SUM, "stop", 23, 25, 0),
    "llama/completions_stream": (SUM, "stop", 23, 25, 22),
    "llama/completions_stream_length": ("To find ", "length", 23, 3, 22),
    "transformers/chat": (ELEGANT * 2, "length", 44, 40, None),
    "transformers/chat_length": ("Two and two", "length", 44, 3, None),
    "transformers/chat_max_completion_tokens": ("Two and two", "length", 44, 3, None),
    "transformers/chat_stream": (ELEGANT * 2, "length", 44, 40, None),
    "transformers/chat_stream_length": ("Two and two", "length", 44, 3, None),
    "transformers/chat_stream_nousage": (ELEGANT * 2, "length", None, None, None),
    "transformers/chat_stream_one_token": ("Two", "length", 44, 1, None),
    "transformers/chat_template_kwargs": ("Two and two", "length", 44, 3, None),
    "transformers/completions": (SUM, "stop", 23, 25, None),
    "transformers/completions_stream": (SUM, "stop", 23, 25, None),
    "transformers/completions_stream_length": ("To find ", "length", 23, 3, None),
    "transformers/completions_stream_multibyte": ("🦜🦜🦜", "length", 18, 12, None),
}
ERRORS = {
    "llama/chat_bad_request": (400, "Expected 'messages' to be an array"),
    "llama/chat_overlong": (400, "exceeds the available context size"),
    "llama/chat_stream_overlong": (400, "exceeds the available context size"),
    "llama/completions_stream_multibyte": (500, "Failed to parse input at pos 0"),
    "llama/completions_stream_overlong": (400, "exceeds the available context size"),
    "transformers/chat_bad_request": (500, "Internal Server Error"),
    "transformers/chat_extra_sampling": (422, "Unexpected fields in the request"),
    "transformers/chat_stream_overlong": (400, "The prompt has 9031 tokens"),
}


def captured(name):
    (body,) = (path for path in CAPTURES.glob(f"{name}.*") if not path.name.endswith("meta.json"))
    return json.loads((CAPTURES / f"{name}.meta.json").read_text()), body.read_bytes()


def replay(name):
    meta, body = captured(name)
    kind = {k: v for k, v in meta["headers"].items() if k.lower() == "content-type"}
    with ModelServer(Reply(body.splitlines(keepends=True), meta["status"], kind)) as server:
        try:
            return asyncio.run(complete(server.url, meta["request"], retries=0))
        finally:
            assert [request.path for request in server.requests] == [meta["path"]]


def content(reply):
    usage = reply.usage
    counts = usage.input_tokens, usage.output_tokens, usage.cached_tokens
    return reply.text, reply.finish_reason, *counts


def test_every_capture_is_covered():
    files = CAPTURES.glob("*/*.meta.json")
    assert {f"{file.parent.name}/{file.name.split('.')[0]}" for file in files} == {
        *ANSWERS,
        *ERRORS,
    }


@pytest.mark.parametrize("name", ANSWERS)
def test_an_answer_replays_to_what_it_holds(name):
    assert content(replay(name)) == ANSWERS[name]


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_replays_to_what_it_holds(name):
    status, message = ERRORS[name]
    with pytest.raises(ModelError, match=message) as raised:
        replay(name)
    assert raised.value.status == status


def test_a_server_that_is_still_loading_is_waited_for():
    loading = document((CAPTURES / "llama_health_loading.503.json").read_bytes(), 503)
    with ModelServer(loading, "ready") as server:
        assert asyncio.run(complete(server.url, {"messages": []})).text == "ready"


@pytest.mark.parametrize("name", ["llama/chat_stream", "transformers/chat_stream"])
def test_timings_follow_the_captured_arrivals(name):
    meta, body = captured(name)
    lines = [line for line in body.splitlines(keepends=True) if line.strip()]
    reader = ReplyReader()
    for line, at in zip(lines, meta["line_arrival_ms"], strict=True):
        reader.feed(line + b"\n", at)
    timing = reader.completion().timing

    finishing = next(at for at, line in enumerate(lines) if b'"finish_reason":"' in line)
    assert timing.ttft_s == meta["line_arrival_ms"][1]  # The first line holds only the role.
    assert timing.e2el_s == meta["line_arrival_ms"][finishing]
    assert len(timing.itl_s) == finishing - 1
    assert sum(timing.itl_s) == pytest.approx(timing.e2el_s - timing.ttft_s)


@given(st.sampled_from(list(ANSWERS)), st.integers(1, 400), st.sampled_from([b"\n", b"\r\n"]))
def test_the_answer_does_not_depend_on_how_the_bytes_arrive(name, size, line_end):
    body = captured(name)[1].replace(b"\n", line_end)
    reader = ReplyReader()
    for start in range(0, len(body), size):
        if not reader.done:
            reader.feed(body[start : start + size], 0.0)
    assert content(reader.completion()) == ANSWERS[name]


@given(st.sampled_from(list(ANSWERS)), st.floats(0, 1), st.booleans())
def test_a_reply_cut_anywhere_is_an_error_or_the_whole_answer(name, share, broken):
    body = captured(name)[1]
    reader = ReplyReader()
    reader.feed(body[: int(len(body) * share)], 0.0)
    try:
        reply = reader.completion(broken=broken)
    except ModelError as error:
        assert error.transient, error
    else:
        assert content(reply)[:2] == ANSWERS[name][:2]
