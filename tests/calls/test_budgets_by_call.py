import asyncio

import pytest

from synth_ai import evaluate, task_app
from tests.calls.episodes import Counting, settings, write_app
from tests.calls.test_log import VERDICT
from tests.model_server import ModelServer


@pytest.mark.slow
@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_budget_stops_episodes_between_calls_and_they_go_on_from_there(concurrency, trace_db):
    write_app()
    with ModelServer(model := Counting()) as server:
        chosen = settings(server, 30, seeds="0-7", concurrency=concurrency, trace_db=trace_db)
        summary = evaluate("talk.py", budget_tokens=220, **chosen)
        assert "220 tokens is spent" in summary.stop_reason
        for budget in (220, 220, 1100, 2000):
            [arm] = evaluate(resume="latest", budget_tokens=budget, trace_db=trace_db).arms
            assert budget <= 11 * model.billed < budget + 11 * concurrency
            assert (arm.failed, arm.usage_reported.input_tokens) == (0, 10 * model.billed)
        [arm] = evaluate(resume="latest", budget_tokens="none", trace_db=trace_db).arms
    assert (model.billed, arm.scored, arm.attempts, arm.usage.output_tokens) == (240, 8, 8, 240)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_app_cannot_catch_the_end_of_the_budget_and_score_it(is_async):
    def plain(task, policy):
        try:
            return all(policy.chat_sync(str(turn)) for turn in range(10))
        except BaseException:
            return 0

    async def awaiting(task, policy):
        try:
            return all([await policy.chat(str(turn)) for turn in range(10)])
        except BaseException:
            return 0

    app = task_app("catches", tasks=[0])(awaiting if is_async else plain)
    with ModelServer(model := Counting()) as server:
        [arm] = evaluate(app, **settings(server, budget_tokens=33)).arms
        assert (arm.pending, model.billed) == (1, 3)
        [arm] = evaluate(app, resume="latest", budget_tokens="none").arms
    assert (arm.official.mean, model.billed) == (1, 10)


@pytest.mark.slow
def test_rollouts_do_not_starve_a_paid_judge():
    async def slowly(request):
        await asyncio.sleep(0.03)
        return VERDICT

    write_app()
    with ModelServer(Counting()) as server, ModelServer(slowly) as grader:
        judge = {"name": "j", "builtin": "llm", "prompt": "Good?", "inference_url": grader.url}
        chosen = settings(server, seeds="all", concurrency=4, judges=[judge])
        [arm] = evaluate("talk.py", budget_tokens=3000, **chosen).arms
    assert arm.judges["j"].n >= 25 and arm.judges["j"].unjudged <= 8
