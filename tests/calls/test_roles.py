import pytest

from synth_ai import SynthError, evaluate, task_app
from tests.calls.episodes import Counting, settings
from tests.model_server import ModelServer, says
from tests.support import exported, query, run_cli

PRICES = {"m": {"input": 1000, "output": 0}, "sim": {"input": 10, "output": 0}}


@task_app("shop", tasks=[0, 1])
async def shop(task, policy):
    asked = await policy.role("user").chat("Your hidden goal is a refund.")
    await policy.chat(asked.text)
    return bool(await policy.role("user").chat("Say goodbye."))


@pytest.mark.slow
def test_a_role_has_its_own_model_server_key_sampling_and_price(monkeypatch, trace_db):
    monkeypatch.setenv("AGENT", "agent-key-5kQ2x9")
    monkeypatch.setenv("SIM", "sim-key-8Lw3z7")
    seen = {"seen": lambda payload: "hidden" not in str(payload["messages"])}
    with ModelServer("Sorry") as server, ModelServer("My order is late") as other:
        user = {"model": "sim", "inference_url": other.url, "api_key_env": "SIM", "seed": 7}
        chosen = settings(server, roles={"user": user}, temperature=0.3, api_key_env="AGENT")
        summary = evaluate(shop, repeats=2, seeds=0, judges=seen, trace_db=trace_db, **chosen)
        assert summary.arms[0].usage.cost_usd is None
        summary = evaluate(shop, resume="latest", judges=seen, prices=PRICES, trace_db=trace_db)
    assert {each.headers["authorization"] for each in server.requests} == {
        "Bearer agent-key-5kQ2x9"
    }
    assert {each.headers["authorization"] for each in other.requests} == {"Bearer sim-key-8Lw3z7"}
    sent = [
        (each.body["model"], each.body["seed"], each.body.get("temperature"))
        for each in other.requests
    ]
    assert sent == [("sim", 7, None)] * 2 + [("sim", 8, None)] * 2
    [arm] = summary.arms
    assert (arm.usage.input_tokens, arm.usage.roles["user"].input_tokens) == (60, 40)
    assert (arm.usage.cost_usd, arm.usage.roles["user"].cost_usd) == pytest.approx((0.0204, 0.0004))
    assert (arm.judges["seen"].mean, "Of those, user: 40 in" in str(summary)) == (1, True)
    rollout = exported("--trace-db", trace_db)[0]
    assert (rollout["completion"], rollout["cost_usd"]) == ("Sorry", pytest.approx(0.0102))
    assert "hidden" not in run_cli("export", "--format", "chat", "--trace-db", trace_db).stdout


def test_an_arm_changes_a_role_only_if_it_names_it(monkeypatch):
    monkeypatch.setenv("AGENT", "agent-key-5kQ2x9")
    with ModelServer(Counting()) as server, ModelServer(says("Hi")) as other:
        arms = {
            "moved": {"model": "big", "inference_url": other.url, "temperature": 1},
            "rude": {"roles": {"user": {"system_hint": "Be rude.", "inference_url": other.url}}},
        }
        chosen = settings(server, roles={"user": {"model": "sim"}}, api_key_env="AGENT")
        evaluate(shop, seeds=0, arms=arms, **chosen)

    def asked(which):
        return [(each.body["model"], len(each.body["messages"])) for each in which.requests]

    assert asked(server) == [("sim", 1), ("sim", 1), ("m", 1)]
    assert asked(other) == [("big", 1), ("sim", 2), ("sim", 2)]
    assert not any("temperature" in each.body for each in server.requests)
    assert not any("authorization" in each.headers for each in other.requests)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"usr": {"model": "sim"}}, r"no role `user`\. It has: usr"),
        ({"user": {"temperature": 1}}, "needs a `model`"),
        ({"policy": {"model": "sim"}}, "is taken"),
    ],
)
def test_a_role_that_is_not_set_up_stops_the_run_and_says_how(roles, message):
    with ModelServer() as server, pytest.raises(SynthError, match=message):
        evaluate(shop, **settings(server, roles=roles))
    assert not server.requests


def test_a_missing_role_is_not_blamed_on_the_server():
    with ModelServer() as server, pytest.raises(SynthError):
        evaluate(shop, **settings(server, roles={"usr": {"model": "sim"}}))
    assert query("SELECT DISTINCT error_kind FROM run_attempts") == [("model_role_missing",)]
