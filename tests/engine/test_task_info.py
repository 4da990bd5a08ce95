"""Apps whose /task_info gives one object, however many seeds it is asked for."""

from urllib.parse import parse_qs, urlsplit

from synth_ai import evaluate
from tests.app_server import AppServer
from tests.model_server import document


class OneObject(AppServer):
    asked = 0

    async def _route(self, request):
        if (url := urlsplit(request.path)).path != "/task_info":
            return await super()._route(request)
        self.asked += 1
        seed = int(parse_qs(url.query).get("seed", [0])[-1])
        told = {} if (metadata := self.metadata(seed)) is None else {"task_metadata": metadata}
        return document({"task": {"id": "one"}, **told})


def test_one_that_says_nothing_of_tasks_is_not_asked_for_each():
    with OneObject(metadata=lambda seed: None) as server:
        result = evaluate(url=server.origin, model="m", seeds="0-399", concurrency=16)
    assert (result.arms[0].scored, server.asked) == (400, 5)


def test_one_that_takes_a_seed_at_a_time_is_asked_once_for_each():
    with OneObject(metadata=lambda seed: {"rare": seed in (7, 33)}) as server:
        result = evaluate(url=server.origin, model="m", seeds="0-49", metadata={"rare": "true"})
    assert ([row["seed"] for row in result.rollouts()], server.asked) == ([7, 33], 52)


def test_tasks_with_no_metadata_at_both_ends_do_not_hide_the_others():
    with OneObject(metadata=lambda seed: {"rare": True} if seed in (7, 33) else {}) as server:
        result = evaluate(url=server.origin, model="m", seeds="0-49", metadata={"rare": "true"})
    assert [row["seed"] for row in result.rollouts()] == [7, 33]
