"""The rarer forms that the types of the vendors' SDKs allow."""

import json

import pytest

from tests.gateway.driving import ask, client_of, events_in, play
from tests.gateway.vendor import speaks
from tests.model_server import ModelServer, document, stream
from tests.support import exported

TOKENS = {"input_tokens": 10, "output_tokens": 3}


def response(*output, **more):
    return {"id": "resp_1", "status": "completed", "output": list(output), "usage": TOKENS, **more}


def message(**more):
    said = [{"type": "text", "text": "Eight"}]
    return {"type": "message", "content": said, "stop_reason": "end_turn", "usage": TOKENS, **more}


def transcript():
    return exported("--format", "chat")[0]["messages"]


@pytest.mark.parametrize(
    ("code", "tries"), [("invalid_prompt", 1), ("image_too_large", 1), ("server_error", 2)]
)
def test_a_failed_response_is_sent_again_only_if_the_request_is_not_at_fault(code, tries):
    failed = response(status="failed", error={"code": code, "message": "No."})
    with ModelServer(document(failed), speaks("Eight")) as server:
        _, [reply] = play(server, lambda policy: ask(policy, "responses"), retries=1)
    assert (len(server.requests), reply.status_code) == (tries, 400 if tries == 1 else 200)


@pytest.mark.parametrize(
    ("route", "reply"),
    [
        *(
            ("responses", response(status="incomplete", incomplete_details={"reason": reason}))
            for reason in ("max_output_tokens", "max_messages", "reasoning_deadline_exceeded")
        ),
        *(
            ("messages", message(stop_reason=reason))
            for reason in ("max_tokens", "model_context_window_exceeded", "server_timeout")
        ),
    ],
)
def test_a_reply_that_a_limit_ended_counts_as_cut_short(route, reply):
    with ModelServer(document(reply)) as server:
        run, _ = play(server, lambda policy: ask(policy, route))
    assert run.arms[0].replies.cut_short == 1


@pytest.mark.parametrize(
    ("kind", "fields", "finish"),
    [
        ("apply_patch_call", {"operation": {"path": "marked"}}, "tool_calls"),
        ("computer_call", {"action": None, "actions": [{"text": "marked"}]}, "tool_calls"),
        ("shell_call", {"action": {"commands": ["marked"]}}, "tool_calls"),
        ("code_interpreter_call", {"code": "marked"}, "stop"),
        ("file_search_call", {"queries": ["marked"]}, "stop"),
    ],
)
def test_a_built_in_tools_call_keeps_its_arguments(kind, fields, finish):
    with ModelServer(document(response({"type": kind, "id": "c", **fields}))) as server:
        run, _ = play(server, lambda policy: ask(policy, "responses"))
    [call] = run.calls()
    assert call["finish_reason"] == finish
    assert "marked" in transcript()[1]["tool_calls"][0]["function"]["arguments"]


def test_a_custom_tools_call_keeps_its_name_and_text():
    call = {"id": "c", "type": "custom", "custom": {"name": "sql", "input": "SELECT 8"}}
    said = {"role": "assistant", "content": None, "tool_calls": [call]}
    reply = {"choices": [{"index": 0, "message": said, "finish_reason": "tool_calls"}]}
    with ModelServer(document(reply)) as server:
        _, [got] = play(server, ask)
    assert got.json() == reply
    assert transcript()[1]["tool_calls"][0]["function"] == {"name": "sql", "arguments": "SELECT 8"}


def test_a_reference_needs_no_type_and_a_conversation_no_input():
    def agent(policy):
        [item] = ask(policy, "responses").json()["output"]
        turns = [{"role": "user", "content": "What is 1 + 7?"}, {"id": item["id"]}]
        ask(policy, "responses", input=[*turns, {"role": "user", "content": "Sure?"}])

    def goes_on(policy):
        with client_of(policy) as client:
            return client.post("responses", json={"conversation": "conv_1"}).status_code

    with ModelServer(speaks("Eight"), speaks("Yes")) as server:
        play(server, agent)
        assert [each["content"] for each in transcript()][1:] == ["Eight", "Sure?", "Yes"]
        assert play(server, goes_on)[1] == [200]


def test_the_tokens_of_a_compaction_are_counted():
    compaction = {"input_tokens": 500, "cache_read_input_tokens": 400, "output_tokens": 70}
    steps = [{"type": "compaction", **compaction}, {"type": "message", **TOKENS}]
    with ModelServer(document(message(usage={**TOKENS, "iterations": steps}))) as server:
        run, _ = play(server, lambda policy: ask(policy, "messages"))
    assert (run.arms[0].usage.input_tokens, run.arms[0].usage.output_tokens) == (910, 73)


def test_a_replay_lacks_the_block_that_the_server_withdrew_and_has_its_edits():
    tool = {"type": "tool_use", "id": "t", "name": "delete", "input": {}}
    begun = {"type": "input_json_delta", "partial_json": '{"pa'}
    edits = {"context_management": {"applied_edits": []}}
    events = [
        {"type": "message_start", "message": message(content=[], stop_reason=None)},
        {"type": "content_block_start", "index": 0, "content_block": tool},
        {"type": "content_block_delta", "index": 0, "delta": begun},
        {"type": "content_block_stop", "index": 0, "incomplete": True},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "8"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1, "content_block": tool},
        {"type": "content_block_stop", "index": 1, "incomplete": True},
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, **edits},
        {"type": "message_stop"},
    ]

    def agent(policy):
        return ask(policy, "messages", stream=True), ask(policy, "messages", stream=True)

    with ModelServer(stream(*events)) as server:
        run, _ = play(server, agent)
    assert "delete" not in json.dumps(transcript())

    def again(policy):
        return ask(policy, "messages").json(), events_in(ask(policy, "messages", stream=True))

    _, [(whole, pieces)] = play(None, again, replay=run.run_id, replay_only=True)
    assert whole["content"] == [{"type": "text", "text": "8"}]
    assert whole["context_management"] == pieces[-2]["context_management"] == {"applied_edits": []}
