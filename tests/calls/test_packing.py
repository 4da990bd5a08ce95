import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai.inference.call_log import Packer, Unpacker
from synth_ai.inference.calls import Call, request_key

TEXTS = st.builds(
    lambda start, end: "long " * start + end,
    st.sampled_from([0, 20, 40]),
    st.text("ab", max_size=2),
)
MESSAGES = st.fixed_dictionaries({"role": st.sampled_from("us"), "content": TEXTS | st.none()})
CHATS = st.fixed_dictionaries(
    {"messages": st.lists(MESSAGES, max_size=4)}, optional={"top_p": st.sampled_from([0.5, 1])}
)
REQUESTS = CHATS | st.fixed_dictionaries({"prompt": TEXTS}) | st.just({"model": "m"})


@pytest.mark.slow
@given(st.lists(st.tuples(REQUESTS, st.none() | MESSAGES), max_size=25))
def test_any_requests_come_back_as_they_were_sent(calls):
    packer, unpacker = Packer(), Unpacker()
    for request, answer in calls:
        stored = json.dumps(packer.pack(request, answer))
        assert unpacker.unpack(json.loads(stored), answer) == request


def room(turns, ask):
    packer = Packer()
    return sum(
        len(json.dumps(packer.pack(request, None))) for n in range(turns) for request in ask(n)
    )


def test_room_grows_with_the_length_of_a_conversation_however_it_is_sent():
    def line(n):
        return f"line {n:04} " * 20

    def chat(role, n):
        return {"messages": [{"role": role, "content": line(turn)} for turn in range(n + 1)]}

    for ask in (
        lambda n: [chat("user", n), chat("assistant", n), {"messages": [{"content": line(-n)}]}],
        lambda n: [{"prompt": "".join(map(line, range(n + 1))) + "Your turn:"}],
    ):
        assert room(200, ask) <= 11 * room(20, ask)


def key_of(role, request, dialect="chat"):
    return request_key(Call(role, request, 0, 0, dialect=dialect))


def test_only_what_is_asked_counts_for_a_match():
    request = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    same = {"messages": [{"content": "Hi", "role": "user"}], "model": "m"}
    assert key_of("policy", request) == key_of("policy", same)
    others = [("user", same), ("policy", same | {"model": "n"}), ("policy", same | {"top_p": 1})]
    others.append(("policy", same, "messages"))
    assert len({key_of("policy", same), *(key_of(*other) for other in others)}) == 5
