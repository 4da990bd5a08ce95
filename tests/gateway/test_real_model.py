import httpx
import pytest

from tests.gateway.driving import ASKED, ROUTES, ask, client_of, events_in, play
from tests.support import exported


def counts_in(usages):
    """Of a reply's usage objects, the last word on each count. Messages has the cache apart."""
    said = {name: value for usage in usages for name, value in (usage or {}).items()}
    sent = said.get("prompt_tokens") or said["input_tokens"] + said.get(
        "cache_read_input_tokens", 0
    )
    return sent, said.get("completion_tokens") or said["output_tokens"]


def usages_in(reply, streams):
    if not streams:
        return [reply.json()["usage"]]
    events = events_in(reply)
    return [(each.get("response") or each.get("message") or each).get("usage") for each in events]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("streams", [False, True])
def test_token_counts_are_the_servers(model_url, route, streams):
    chosen = {"model": "smollm2-135m", "temperature": 0}
    run, [reply] = play(
        None,
        lambda policy: ask(policy, route, stream=streams, stream_options={"include_usage": True}),
        inference_url=model_url,
        max_tokens=5,
        **chosen,
    )
    cap = {"max_output_tokens" if route == "responses" else "max_tokens": 5}
    direct = httpx.post(f"{model_url}/{route}", json=ASKED[route] | chosen | cap, timeout=120)
    [arm] = run.arms
    ours = (arm.usage.input_tokens, arm.usage.output_tokens)
    assert ours == counts_in(usages_in(reply, streams)) == counts_in(usages_in(direct, False))
    assert (arm.replies.cut_short, ours[1]) == (1, 5)
    said = exported("--format", "chat")[0]["messages"][-1]["content"]
    assert said and repr(said)[1:-1] in str(direct.json())


def test_a_token_count_is_what_the_call_is_then_billed(model_url):
    def agent(policy):
        with client_of(policy) as client:
            counted = client.post("messages/count_tokens", json=ASKED["messages"])
        ask(policy, "messages")
        return counted.json()["input_tokens"]

    run, [counted] = play(None, agent, model="smollm2-135m", inference_url=model_url, max_tokens=5)
    assert (run.arms[0].usage.input_tokens, run.arms[0].calls.made) == (counted, 2)
