"""Apps whose /task_info gives one object, however many seeds it is asked for."""

from urllib.parse import parse_qs, urlsplit

import pytest

from synth_ai import evaluate
from tests.app_server import AppServer
from tests.model_server import document
from tests.support import run_cli


class OneObject(AppServer):
    asked = 0

    async def _route(self, request):
        if (url := urlsplit(request.path)).path != "/task_info":
            return await super()._route(request)
        self.asked += 1
        seed = int(parse_qs(url.query).get("seed", [0])[-1])
        told = {} if (metadata := self.metadata(seed)) is None else {"task_metadata": metadata}
        return document({"task": {"id": "one"}, **told})


@pytest.mark.slow
def test_one_that_says_nothing_of_tasks_is_not_asked_for_each():
    with OneObject(metadata=lambda seed: None) as server:
        result = evaluate(url=server.origin, model="m", seeds="0-399", concurrency=16)
    assert (result.arms[0].scored, server.asked) == (400, 2 + 16)


def test_one_that_takes_a_seed_at_a_time_is_asked_once_for_each():
    with OneObject(metadata=lambda seed: {"rare": seed in (7, 33)}) as server:
        result = evaluate(url=server.origin, model="m", seeds="0-49", metadata={"rare": "true"})
    assert ([row["seed"] for row in result.rollouts()], server.asked) == ([7, 33], 52)


def test_tasks_with_no_metadata_at_both_ends_do_not_hide_the_others():
    with OneObject(metadata=lambda seed: {"rare": True} if seed in (7, 33) else {}) as server:
        result = evaluate(url=server.origin, model="m", seeds="0-49", metadata={"rare": "true"})
    assert [row["seed"] for row in result.rollouts()] == [7, 33]


@pytest.mark.slow
def test_a_large_run_that_needs_no_metadata_asks_only_for_a_sample(caplog):
    with OneObject(metadata=lambda seed: {"kind": "any"}) as server:
        given = {"url": server.origin, "model": "m", "concurrency": 16}
        with caplog.at_level("INFO", "synth_ai"):
            evaluate(**given, seeds="0-209", name="plain")
        assert (server.asked, "keeps no task metadata" in caplog.text) == (2 + 16, True)
        evaluate(resume="plain")
        assert server.asked == 2 + 16 + 1
        grouped = evaluate(**given, seeds="0-209", group_by="kind", baseline="plain")
    assert [row["metadata"] for row in grouped.rollouts()] == [{"kind": "any"}] * 210
    assert grouped.to_dict()["comparisons"][0]["pairs"] == 210
    assert "any" in run_cli("compare", "plain", "latest").stdout


def test_tasks_that_differ_only_late_in_a_large_run_are_all_asked_for():
    with OneObject(metadata=lambda seed: {"late": seed > 205}) as server:
        result = evaluate(url=server.origin, model="m", seeds="0-209", concurrency=16)
    late = [row["seed"] for row in result.rollouts() if row["metadata"]["late"]]
    assert late == [206, 207, 208, 209]
