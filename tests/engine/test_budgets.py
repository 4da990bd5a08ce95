import pytest

from synth_ai import SynthError, evaluate
from tests.app_server import AppServer, costing, never
from tests.model_server import ModelServer, says
from tests.support import cli_json

PRICES = {"m": {"input": 2, "output": 10}}


def run(server, **settings):
    return evaluate(url=server.origin, model="m", seeds="0-9", **settings)


@pytest.mark.slow
def test_a_token_budget_caps_the_whole_run_across_sittings(trace_db):
    store = ["--trace-db", trace_db]
    with AppServer(lambda *_: costing(1, 90, 10)) as server:
        flags = [*server.flags, "--seeds", "0-9", "--budget-tokens", 300]
        stopped = cli_json("eval", *flags, *store, expect=3)
        assert "300 tokens is spent" in stopped["stop_reason"]
        for budget, scored in ((None, 3), (500, 5), ("none", 10)):
            [arm] = evaluate(resume="latest", budget_tokens=budget, trace_db=trace_db).arms
            assert arm.scored == server.tries.total() == scored
    assert (arm.usage.input_tokens, arm.usage.output_tokens, arm.usage.cost_usd) == (900, 100, None)


def test_cost_comes_from_the_replies_or_from_prices():
    with AppServer(lambda *_: costing(1, 1000, 100, 0.004)) as server:
        assert run(server).arms[0].usage.cost_usd == pytest.approx(0.04)
        [arm] = run(server, prices=PRICES, budget_usd=0.012).arms
    assert (arm.scored, arm.usage.cost_usd) == (4, pytest.approx(0.012))


def test_a_budget_that_cannot_be_measured_is_an_error_that_a_price_mends(trace_db):
    with AppServer() as server, pytest.raises(SynthError, match="no token counts"):
        run(server, budget_tokens=10**6)
    assert server.tries.total() == 1
    with AppServer(lambda *_: costing(1, 1000, 100)) as server:
        with pytest.raises(SynthError, match=r'eval\.prices\."m"'):
            run(server, budget_usd=1, trace_db=trace_db)
        [arm] = evaluate(resume="latest", prices=PRICES, trace_db=trace_db).arms
    assert (server.tries.total(), arm.usage.cost_usd) == (10, pytest.approx(0.03))


def test_a_total_that_some_replies_lack_is_unknown():
    with AppServer(lambda seed, _: costing(1, 10, 1) if seed else 1) as server:
        summary = run(server)
    [arm] = summary.arms
    assert (arm.usage.input_tokens, arm.usage_reported.input_tokens) == (None, 90)
    assert "Tokens: at least 90 in" in str(summary)


@pytest.mark.slow
def test_a_time_budget_ends_the_run_with_its_slots_pending():
    with AppServer(lambda seed, _: 1 if seed < 2 else never()) as server:
        summary = run(server, budget_seconds=2)
        assert (summary.status, summary.arms[0].failed) == ("incomplete", 0)
        server.answer, sent = lambda *_: 1, server.tries.total()
        assert "--budget-seconds" in evaluate(resume="latest").stop_reason
        assert server.tries.total() == sent
        assert evaluate(resume="latest", budget_seconds=600).status == "complete"


@pytest.mark.slow
def test_a_model_judge_spends_from_the_budget_and_rescore_tries_its_errors_again():
    verdict = says('{"reason": "fine", "score": 1}', tokens=(95, 5))
    with (
        AppServer(lambda *_: costing(1, 0, 0) | {"completion": "an answer"}) as server,
        ModelServer(*[says("I cannot assess this.", tokens=(95, 5))] * 2, verdict) as model,
    ):
        judge = {"name": "j", "builtin": "llm", "prompt": "Is it good?", "inference_url": model.url}
        stopped = run(server, judges=[judge], budget_tokens=400)
        assert (stopped.status, len(model.requests)) == ("incomplete", 4)
        assert (stopped.arms[0].judges["j"].n, stopped.arms[0].judges["j"].errors) == (2, 1)
        assert "I cannot assess this." in str(cli_json("show", "--seed", 0)["rollouts"])
        again = cli_json("rescore", "--set", "budget_tokens=none", expect=None)["arms"][0]
        assert (again["judges"]["j"]["n"], again["judges"]["j"]["errors"]) == (again["scored"], 0)
        assert again["judges"]["j"]["usage"]["input_tokens"] == 95 * len(model.requests)


@pytest.mark.parametrize("first_prices", [{}, {"m": {"input": 200, "output": 1000}}])
def test_a_price_set_on_resume_holds_for_the_earlier_rollouts(first_prices, trace_db):
    with AppServer(lambda *_: costing(1, 1000, 100, 0)) as server:
        run(server, prices=first_prices, trace_db=trace_db)
        more = {"seeds": "10-99", "prices": PRICES, "budget_usd": 0.036}
        [arm] = evaluate(resume="latest", **more, trace_db=trace_db).arms
    assert (arm.scored, arm.usage.cost_usd) == (12, pytest.approx(0.036))


@pytest.mark.slow
def test_a_judges_cost_is_unknown_if_some_of_its_calls_had_no_price(trace_db):
    def judge(payload):
        model = "m" if payload["seed"] < 10 else "unpriced"
        return {"score": 1, "usage": {"model": model, "input_tokens": 1000, "output_tokens": 100}}

    settings = {"judges": {"j": judge}, "trace_db": trace_db}
    with AppServer() as server:
        priced = run(server, prices=PRICES, **settings).arms[0].judges["j"].usage
        mixed = evaluate(resume="latest", seeds=10, **settings).arms[0].judges["j"].usage
    assert priced.cost_usd == pytest.approx(0.03)
    assert (mixed.input_tokens, mixed.cost_usd) == (11_000, None)
