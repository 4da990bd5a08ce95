"""Vendors' ways to give up on a reply, to count its tokens and to keep some of them back."""

import asyncio
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai.inference import client
from synth_ai.inference.completion import BLOCKED, CUT_SHORT, Usage, call_figures, read_usage
from synth_ai.inference.errors import ModelError
from tests.inference.test_replies import CHAT, arriving, ask
from tests.model_server import DONE, ModelServer, delta, document, says, stream, usage

HALF = delta(content="The answer is")
MASKED = {"delta": {}, "finish_reason": "stop", "native_finish_reason": "network_error"}
WHOLE = {"message": {"content": "The"}, "finish_reason": "insufficient_system_resource"}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        *(
            (says("The answer is", finish=reason), reason)
            for reason in ("insufficient_system_resource", "aborted", "network_error", "ERROR")
        ),
        (stream(HALF, {"choices": [MASKED]}, DONE), "network_error"),
        (stream(HALF, delta("stop") | {"x_groq": {"error": "over_capacity"}}), "over_capacity"),
        (stream(HALF, {"x_groq": {"id": "r", "error": "over_capacity"}}, DONE), "over_capacity"),
        (document({"choices": [WHOLE]}), "insufficient_system_resource"),
    ],
)
def test_a_reply_that_the_server_gave_up_on_is_retried_and_then_a_failure(
    reply, cause, monkeypatch
):
    monkeypatch.setattr("synth_ai.inference.calls.backoff_seconds", lambda *_: 0)
    with ModelServer(reply, "4") as server:
        assert asyncio.run(client.complete(server.url, CHAT)).text == "4"
    with ModelServer(reply) as server, pytest.raises(ModelError, match=cause) as raised:
        asyncio.run(client.complete(server.url, CHAT))
    assert raised.value.transient and len(server.requests) == 3


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("length", CUT_SHORT),
        ("MAX_TOKENS", CUT_SHORT),
        ("model_length", CUT_SHORT),
        ("content_filter", BLOCKED),
        ("content_filter: RECITATION", BLOCKED),
        ("sensitive", BLOCKED),
    ],
)
def test_a_cut_or_blocked_reply_is_an_answer_that_says_so(reason, kind):
    reply = ask(stream(delta(reason) | {"x_groq": {"id": "r", "error": None}}, DONE))
    assert reply.finish_reason == reason
    assert call_figures("m", reply)["finish_reason"].lower() in kind


def openai(prompt, completion, total=None, **more):
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total, **more}


def thought(tokens):
    return {"completion_tokens_details": {"reasoning_tokens": tokens}}


CACHE = {"cache_read_input_tokens": 80, "cache_creation_input_tokens": 15}
UPSTREAM = {"cost_details": {"upstream_inference_cost": 10}}
OURS = {"input_tokens": 100, "output_tokens": 7}
GEMINI = {"promptTokenCount": 20, "candidatesTokenCount": 10, "thoughtsTokenCount": 5}
USAGES = {
    "reasoning in the total alone": (openai(20, 10, 1020), Usage(20, 1000)),
    "reasoning beside the completion": (openai(20, 10, 1020, **thought(990)), Usage(20, 1000)),
    "the same with no total": (openai(20, 10, **thought(990)), Usage(20, 1000)),
    "reasoning within it": (openai(20, 1000, 1020, **thought(990)), Usage(20, 1000)),
    "a total of nothing": (openai(20, 10, 0), Usage(20, 10)),
    "only a total": ({"total_tokens": 30}, Usage()),
    "own key": ({"cost": 0.5, "is_byok": True, **UPSTREAM}, Usage(cost_usd=10.5)),
    "own key, no fee": ({"cost": 0, "is_byok": True, **UPSTREAM}, Usage(cost_usd=10)),
    "own key, only the fee": ({"cost": 0.5, "is_byok": True}, Usage()),
    "OpenRouter's key": ({"cost": 10, "is_byok": False, **UPSTREAM}, Usage(cost_usd=10)),
    "xAI": ({"cost_in_usd_ticks": 25 * 10**8}, Usage(cost_usd=0.25)),
    "Perplexity": ({"cost": {"request_cost": 0.1, "total_cost": 0.25}}, Usage(cost_usd=0.25)),
    "DeepSeek": (openai(100, 7, 107, prompt_cache_hit_tokens=80), Usage(100, 7, 80)),
    "Moonshot": (openai(100, 7, 107, cached_tokens=80), Usage(100, 7, 80)),
    "Responses": (OURS | {"input_tokens_details": {"cached_tokens": 80}}, Usage(100, 7, 80)),
    "LangChain": (OURS | {"input_token_details": {"cache_read": 80}}, Usage(100, 7, 80)),
    "Anthropic": (OURS | CACHE, Usage(195, 7, 80)),
    "a gateway that adds the cache": (openai(100, 7, 107, **CACHE), Usage(100, 7, 80)),
    "one that adds it to the total": (openai(100, 7, 202, **CACHE), Usage(195, 7, 80)),
    "one that does not add it": (openai(5, 7, 12, **CACHE), Usage(100, 7, 80)),
    "Bedrock": (
        {"inputTokens": 100, "outputTokens": 7, "totalTokens": 187, "cacheReadInputTokens": 80},
        Usage(180, 7, 80),
    ),
    "Gemini": (GEMINI | {"totalTokenCount": 35, "cachedContentTokenCount": 8}, Usage(20, 15, 8)),
    "no numbers": (openai(True, "7", 10**400, cost=-1), Usage()),
    "no object": ([1], Usage()),
}


@pytest.mark.parametrize(("reported", "expected"), USAGES.values(), ids=USAGES)
def test_usage_in_each_spelling(reported, expected):
    assert read_usage(reported) == read_usage(asdict(expected)) == expected
    assert arriving((1, delta("stop", content="a")), (1, {"usage": reported})).usage == expected


NAMES = sorted({name for usage, _ in USAGES.values() if isinstance(usage, dict) for name in usage})
VALUES = st.integers(-1, 200) | st.integers() | st.floats() | st.booleans() | st.none()


@given(st.dictionaries(st.sampled_from(NAMES), VALUES))
def test_any_usage_reads_the_same_again_and_has_its_cache_within_its_input(reported):
    read = read_usage(reported)
    assert read_usage(asdict(read)) == read
    assert read.input_tokens is None or (read.cached_tokens or 0) <= read.input_tokens


def test_usage_inside_the_last_choice_is_read():
    last = {"choices": [{"delta": {}, "finish_reason": "stop", "usage": openai(9, 3)}]}
    assert ask(stream(HALF, last, DONE)).usage == Usage(9, 3)


def words(count, start, field="content", gap=0.01, **more):
    return [(start + gap * n, delta(**{field: " word"}, **more)) for n in range(count)]


ANSWER = words(10, 1)
SUMMARY = {"reasoning_details": [{"type": "reasoning.summary"}]}
INLINE = [(0.1, delta(content="<think>")), *words(89, 0.11)]
STREAMS = {
    "hidden": (ANSWER, usage(5, 100, **thought(90)), 0.01, 90),
    "hidden, in the total alone": (ANSWER, usage(5, 10, total_tokens=105), 0.01, 90),
    "hidden, and not said": (ANSWER, usage(5, 100), None, 50),
    "shown": (words(90, 0.1, "reasoning") + ANSWER, usage(5, 100, **thought(90)), 0.01, 0),
    "shown, outside the completion": (
        *(words(90, 0.1, "reasoning") + ANSWER, usage(5, 10, total_tokens=105), 0.01, 0),
    ),
    "shown in the text": (INLINE + ANSWER, usage(5, 100, **thought(90)), 0.01, 0),
    "a summary": (words(5, 0.8, "reasoning") + ANSWER, usage(5, 100, **thought(90)), 0.01, 90),
    "a long summary, marked": (
        *(words(60, 0.9, "reasoning", 0, **SUMMARY) + ANSWER, usage(5, 100, **thought(90))),
        *(0.01, 90),
    ),
    "a summary in the text": (INLINE[:3] + ANSWER, usage(5, 100, **thought(90)), None, 90),
    "one token after hidden ones": (ANSWER[:1], usage(5, 91, **thought(90)), None, 90),
    "nothing after hidden ones": ([(1, delta())], usage(5, 90, **thought(90)), None, 90),
    "two tokens to a chunk": (ANSWER, usage(5, 19), 0.005, 0),
}


@pytest.mark.parametrize(("chunks", "counts", "tpot", "hidden"), STREAMS.values(), ids=STREAMS)
def test_tpot_is_over_streamed_tokens_or_unknown(chunks, counts, tpot, hidden):
    timing = arriving(*chunks, (2, counts), (2, DONE)).timing
    assert (timing.tpot_s, timing.hidden_tokens) == (pytest.approx(tpot), hidden)
