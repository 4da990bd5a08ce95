"""Usage that only the app can tell: whose price it gets, and what its loss means for the totals."""

import sys
from pathlib import Path

import httpx
import pytest

from synth_ai import SynthError, evaluate, task_app
from tests.app_server import AppServer, costing, never
from tests.gateway.driving import ASKED, ask, play
from tests.gateway.vendor import speaks
from tests.model_server import DROP, HANG_UP, ModelServer, document, refusal, stream
from tests.sdk.test_serve import serving
from tests.support import cli_json, exported, run_cli

PRICES = {"m": {"input": 1e6, "output": 1e6}, "vectors": {"input": 1e4, "output": 0}}
OWN = {"input_tokens": 100, "output_tokens": 0}
SERVED = """
import asyncio
from synth_ai import task_app

@task_app("served", tasks=list(range(3)))
async def served(task, policy):
    assert task != 1, "It fails before any call, and says so."
    await policy.chat("Hi")
    await asyncio.sleep(60 * (task == 2))
    return 1
"""


def stating(usage, *, chats=True, fails=()):
    @task_app("states", tasks=[0, 1])
    async def states(task, policy):
        if chats:
            await policy.chat("Hi")
        assert task not in fails
        return {"score": 1, "usage": usage}

    return states


def run(app, **settings):
    with ModelServer(speaks("Hello")) as server:
        chosen = {"model": "m", "inference_url": server.url, "prices": PRICES, "seeds": "0-1"}
        return evaluate(app, **chosen | settings)


def is_lower_bound(summary):
    is_noted = any("reported no usage" in note for note in summary.notes)
    assert is_noted != summary.arms[0].cost.is_whole
    return is_noted


@pytest.mark.parametrize("chats", [False, True])
@pytest.mark.parametrize(
    ("more", "cost"),
    [({"model": "vectors"}, 1), ({"model": "other", "cost_usd": 3}, 3), ({"model": "m"}, 100)],
)
def test_usage_is_priced_by_the_model_that_it_names(more, cost, chats):
    summary = run(stating(OWN | more, chats=chats), repeats=2, budget_usd=1000)
    [arm] = summary.arms
    assert (arm.cost.usd, arm.cost.is_whole) == (pytest.approx(4 * (cost + 13 * chats)), True)
    assert (arm.usage.input_tokens, arm.warnings) == (4 * (100 + 10 * chats), {})
    assert arm.calls.made == (4 if chats else None)


@pytest.mark.parametrize(("stated", "is_told"), [(1, True), (100, False), (0, False)])
@pytest.mark.parametrize("chats", [False, True])
def test_a_stated_cost_does_not_give_way_in_silence(stated, is_told, chats):
    summary = run(stating(OWN | {"cost_usd": stated}, chats=chats))
    assert summary.arms[0].cost.usd == pytest.approx(200 + 26 * chats)
    assert any("add its name to `usage` as `model`" in note for note in summary.notes) == is_told


@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("model", ["m", "other"])
def test_usage_of_another_model_is_not_left_out_in_silence(model, is_recorded):
    usage = OWN if is_recorded else {"input_tokens": 10, "output_tokens": 3}

    @task_app("states", tasks=[0, 1])
    def states(task, policy):
        address = f"{policy.config['inference_url']}/chat/completions"
        httpx.post(address, json=ASKED["chat/completions"]) if is_recorded else ask(policy)
        return {"score": 1, "usage": usage | {"model": model}}

    summary = run(states, record_calls=is_recorded)
    assert summary.arms[0].cost.usd == pytest.approx(26)
    assert any("is not added" in note for note in summary.notes) == (model == "other")


def test_a_budget_asks_for_the_price_of_the_named_model():
    with pytest.raises(SynthError, match=r'eval\.prices\."other"'):
        run(stating(OWN | {"model": "other"}), budget_usd=1000)


@pytest.mark.slow
def test_a_programs_usage_keeps_its_model_when_a_resume_gives_the_price():
    reply = {"score": 1, "usage": OWN | {"model": "vectors"}}
    Path("agent.py").write_text(f"import json; print(json.dumps({reply}))")
    command = [sys.executable, str(Path("agent.py").absolute())]
    prices = {"m": PRICES["m"]}
    first = evaluate(
        command=command, model="m", seeds="0-2", prices=prices, budget_tokens=50, concurrency=1
    )
    assert (first.arms[0].scored, first.arms[0].cost.usd) == (1, None)
    given = ("--set", "prices.vectors.input=1e4", "--set", "prices.vectors.output=0")
    [arm] = cli_json("resume", "--budget-tokens", "none", *given)["arms"]
    assert arm["cost"]["usd"] == pytest.approx(3)
    assert [row["cost_usd"] for row in exported()] == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("chats", [False, True])
@pytest.mark.parametrize("has_own", [False, True])
def test_a_crash_loses_only_what_the_app_would_have_stated(has_own, chats):
    app = stating(OWN if has_own else None, chats=chats or not has_own, fails=[1])
    summary = run(app, retries=0)
    assert (summary.arms[0].failed, is_lower_bound(summary)) == (1, has_own)


@pytest.mark.parametrize(
    ("fault", "is_lost"),
    [(never, True), (lambda: HANG_UP, True), (lambda: refusal(429), False)],
    ids=["timeout", "hang-up", "turned away"],
)
def test_a_reply_that_never_came_makes_the_totals_lower_bounds(fault, is_lost):
    with AppServer(lambda seed, _: fault() if seed else costing(1, 10, 3), size=2) as app:
        summary = evaluate(
            url=app.origin, model="m", seeds="0-1", prices=PRICES, timeout=0.5, retries=0
        )
    assert (summary.arms[0].cost.usd, is_lower_bound(summary)) == (pytest.approx(13), is_lost)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seeds", "is_recorded", "cost", "is_lost"),
    [("0-1", False, 13, False), ("0-2", False, 13, True), ("0-2", True, 26, False)],
)
def test_a_served_apps_timeout_loses_its_calls_unless_they_are_recorded(
    seeds, is_recorded, cost, is_lost, tmp_path, monkeypatch
):
    monkeypatch.setenv("ENVIRONMENT_API_KEY", "app-key-7Hq2x9Lw83")
    Path("served.py").write_text(SERVED)
    with serving(tmp_path, "serve", "served.py") as app:
        chosen = {"seeds": seeds, "record_calls": is_recorded, "timeout": 5, "retries": 0}
        summary = run(None, url=app.url, **chosen)
    assert (summary.arms[0].cost.usd, is_lower_bound(summary)) == (pytest.approx(cost), is_lost)


@pytest.mark.parametrize("route", ["responses", "messages"])
def test_a_stream_that_breaks_before_its_first_word_is_not_taken_as_counted(route):
    def answer(request):
        reply = speaks("Hello")(request)
        return reply if len(server.requests) == 1 else stream(reply.parts[0], DROP)

    def agent(policy):
        ask(policy, route, stream=True), ask(policy, route, stream=True)

    with ModelServer(answer) as server:
        summary, _ = play(server, agent, prices=PRICES, retries=0, budget_usd=99)
    assert not summary.arms[0].cost.is_whole
    assert any("lower bounds. The budget" in note for note in summary.notes)


@pytest.mark.slow
def test_unknown_tokens_are_shown_as_unknown():
    choices = [{"message": {"content": "4"}, "finish_reason": "stop"}]
    with ModelServer(document({"choices": choices, "usage": {"completion_tokens": 12}})) as server:
        play(server, ask)
    assert "Tokens: unknown in, 12 out" in run_cli("show", "--seed", 0).stdout
