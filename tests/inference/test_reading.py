"""A reply that comes bit by bit, and the limits on waiting for it."""

import asyncio
import contextlib
import json
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synth_ai.inference import assembly, exchange
from synth_ai.inference.client import complete
from synth_ai.inference.dialects.chat import Chat
from synth_ai.inference.errors import ModelError
from tests.app_server import never
from tests.model_server import DONE, DROP, ModelServer, Reply, delta, says, stream, usage
from tests.support import wait_until

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


def ask(server):
    return asyncio.run(complete(server.url, CHAT, retries=0))


@pytest.mark.parametrize("is_secure", [False, True])
def test_a_kept_connection_carries_one_slow_stream_after_another(request, is_secure):
    def answer(asked):
        return says(f"this is number {len(server.requests)}", first=0.005, gap=0.005)

    with ModelServer(answer, tls=request.getfixturevalue("tls") if is_secure else None) as server:

        def was_reused():
            assert ask(server).text == f"this is number {len(server.requests)}"
            return len(server.requests) > server.connections + 1

        wait_until(was_reused, "a connection to be used again")


def test_a_compressed_stream_that_swells_past_every_buffer_is_read_whole():
    packer, words = zlib.compressobj(wbits=31), ["a", "b" * 3_000_000, "c"]
    parts = []
    for chunk in (*(delta(content=word) for word in words), delta("stop")):
        event = f"data: {json.dumps(chunk)}\n\n".encode()
        parts += [0.01, packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH)]
    parts += [packer.compress(DONE) + packer.flush(zlib.Z_SYNC_FLUSH), never]
    with ModelServer(Reply(parts, headers={"Content-Encoding": "gzip"})) as server:
        assert ask(server).text == "".join(words)


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ([DROP], "before the reply was finished"),
        ([{"error": {"message": "out of memory"}}, never], "out of memory"),
        ([b"data: {oh\n\n", never], "not JSON"),
        ([delta("abort"), never], "gave up"),
    ],
)
def test_a_fault_after_a_pause_ends_the_call(ending, said, monkeypatch):
    monkeypatch.setattr(exchange, "_BILL_SECONDS", 0.01)
    reply = stream(delta(content="a"), 0.02, *ending)
    with ModelServer(reply) as server, pytest.raises(ModelError, match=said):
        ask(server)


@pytest.mark.parametrize("pause", [0, 0.02])
def test_a_chunk_that_is_not_http_ends_the_call(pause):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n:\n\n\r\n")
        await asyncio.sleep(pause)
        writer.write(b"no size\r\n")
        with contextlib.closing(writer), contextlib.suppress(OSError):
            await reader.read()

    async def call():
        async with (
            await asyncio.start_server(answer, "127.0.0.1", 0) as server,
            asyncio.timeout(60),
        ):
            await complete(
                f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", CHAT, retries=0
            )

    with pytest.raises(ModelError) as raised:
        asyncio.run(call())
    assert raised.value.transient


@pytest.mark.parametrize(
    ("is_begun", "said"), [(False, "sent nothing for"), (True, "before the reply was finished")]
)
def test_silence_ends_a_call(monkeypatch, is_begun, said):
    monkeypatch.setattr(exchange, "SILENCE_SECONDS", 0.3)
    reply = stream(delta(content="a"), never) if is_begun else Reply([never], status=None)
    with ModelServer(reply) as server, pytest.raises(ModelError, match=said) as raised:
        ask(server)
    assert raised.value.transient


@pytest.mark.slow
def test_a_stream_may_last_longer_than_a_silence(monkeypatch):
    monkeypatch.setattr(exchange, "SILENCE_SECONDS", 2)
    with ModelServer(says("a " * 30, gap=0.1)) as server:
        assert ask(server).text == "a " * 30


rarely = st.sampled_from([None] * 6 + ["", 0, "stop", {"content": [1]}, {"prompt_tokens": 3}])
deltas = st.fixed_dictionaries({"content": st.sampled_from(["a", "é ", "", None, 7])}) | st.just(
    {"reasoning": "hm"}
)
choices = st.fixed_dictionaries(
    {"index": st.sampled_from([0, 0, 0, 1, None]), "delta": deltas},
    optional=dict.fromkeys(("finish_reason", "logprobs", "text"), rarely),
)
chunks = st.fixed_dictionaries(
    {"choices": st.lists(choices, min_size=1, max_size=1) | st.lists(choices, max_size=2)},
    optional={"id": st.sampled_from("xy"), "usage": rarely},
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(chunks, max_size=6))
def test_the_quick_way_for_plain_text_changes_nothing(between):
    def assembled():
        whole = Chat().assembly()
        sent = [delta(content="a"), *between, delta(content="z"), delta("stop"), usage(1, 2)]
        for at, chunk in enumerate(json.loads(json.dumps(sent))):
            whole.add(chunk, at)
        return whole.completion(streamed=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assembly, "_only_text", lambda chunk: None)
        slowly = assembled()
    assert assembled() == slowly
