import re

import pytest

from synth_ai import evaluate, task_app
from tests.viewer.driving import links_of, seeds_of, text_of, viewing


@pytest.mark.slow
def test_a_comparison_of_two_runs_sets_arms_against_their_namesakes():
    for name, best in (("n1", 19), ("n2", 11)):

        @task_app("app", tasks=list(range(20)))
        async def app(task, policy, episode, best=best):
            episode.step("Go", f"{policy.model} of {best}")
            return task < (best if policy.model == "large" else 11)

        evaluate(app, model=["small", "large"], seeds="all", name=name, trace_db="s.db")
    with viewing("s.db") as viewer:
        text = text_of(viewer.get("/compare?run=n1&run=n2"))
        assert "n2:large is worse than n1:large" in text and "n2:small against n1:small" in text
        pair = text_of(viewer.get("/compare/seeds/15?run=n1&run=n2&arm=1"))
    assert re.findall(r"\w+ of \d\d", pair)[-2:] == ["large of 19", "large of 11"]


@pytest.mark.slow
def test_a_cause_leads_to_its_own_rollouts():
    @task_app("app", tasks=list(range(6)))
    async def app(task, policy):
        raise ValueError("no such tool" if task % 3 else f"row {task} is empty")

    evaluate(app, seeds="all", retries=0, trace_db="s.db")
    with viewing("s.db") as viewer:
        links = [link for link in links_of(viewer.get("/runs/latest")) if "cause=" in link]
        assert [seeds_of(viewer.get(link)) for link in links] == [[1, 2, 4, 5], [0, 3]]
