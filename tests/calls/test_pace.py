"""The calls to one server wait for it together, and a bad request still fails alone."""

import asyncio
import io
import time

import pytest

from synth_ai import evaluate, task_app
from synth_ai.report.text.progress import Progress
from tests.bench.driving import adds, flags
from tests.calls.episodes import Counting, settings, write_app
from tests.calls.test_log import VERDICT
from tests.model_server import DONE, HANG_UP, ModelServer, delta, refusal, says, stream, usage
from tests.support import run_cli


class Outage:
    """After `after` answers, every request gets `fault` for `seconds`."""

    def __init__(self, fault, seconds, after=6, answer=None):
        self.fault, self.seconds, self.after = fault, seconds, after
        self.answer = answer or says("ok", tokens=(10, 1))
        self.answered, self.refused, self.began = 0, [], None

    def __call__(self, request):
        if self.answered >= self.after:
            self.began = self.began or time.monotonic()
            if time.monotonic() < self.began + self.seconds:
                self.refused.append(time.monotonic())
                return self.fault
        self.answered += 1
        return self.answer


class Crowded:
    """Refuses whatever comes beyond `most` in flight."""

    def __init__(self, most, fault, seconds=0.02):
        self.most, self.fault, self.seconds = most, fault, seconds
        self.inside = self.refused = 0
        self.loads = []

    async def __call__(self, request):
        if self.inside >= self.most:
            self.refused += 1
            return self.fault
        self.inside += 1
        self.loads.append(self.inside)
        await asyncio.sleep(self.seconds)
        self.inside -= 1
        return "ok"


def bad_for(fault, *tasks):
    def answer(request):
        first = request.body["messages"][0]["content"]
        return fault if int(first.split()[1]) in tasks else says("ok", first=0.01)

    return answer


@pytest.fixture(autouse=True)
def app():
    write_app()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "concurrency"),
    [(refusal(503), 8), (refusal(429), 8), (refusal(500), 8), (HANG_UP, 1), (refusal(500), 1)],
)
def test_an_outage_costs_no_episode_and_none_of_its_time(fault, concurrency):
    with ModelServer(model := Outage(fault, 2)) as server:
        chosen = settings(server, 4, seeds="0-7", concurrency=concurrency, timeout=1.5, retries=1)
        [arm] = evaluate("talk.py", **chosen).arms
    assert (arm.scored, arm.attempts, model.answered) == (8, 8, 32)
    assert len(model.refused) <= concurrency + 4
    assert arm.latency_s.p95 < 1.5


@pytest.mark.slow
def test_a_minute_of_outage_costs_no_episode():
    with ModelServer(model := Outage(refusal(503), 60, after=100)) as server:
        chosen = settings(server, 10, seeds="0-63", concurrency=32, timeout=20)
        [arm] = evaluate("talk.py", **chosen).arms
    assert (arm.scored, arm.attempts, model.answered) == (64, 64, 640)
    assert len(model.refused) <= 32 + 33


@pytest.mark.slow
def test_a_longer_outage_stops_the_run_which_says_why_and_resumes():
    with ModelServer(model := Outage(refusal(503, "loading", retry_after=500), 999)) as server:
        model_flags = ("--model", "m", "--inference-url", server.url, "--set", "env_config.turns=4")
        pacing = ("--concurrency", 3, "--outage-seconds", 1)
        done = run_cli("eval", "talk.py", *model_flags, *pacing, expect=3)
        assert len(model.refused) <= 3
        assert f"Waiting: The model server at {server.url}" in done.stderr
        assert "Stopped after waiting 1 s (--outage-seconds)" in done.stdout + done.stderr
        model.seconds = 0
        [arm] = evaluate(resume="latest").arms
    assert (arm.scored, arm.attempts, model.answered) == (5, 5, 20)


def test_the_bar_says_why_it_waits_while_it_does():
    from rich.console import Console

    def shown():
        Console(file=(out := io.StringIO()), width=200).print(progress._bar())
        return out.getvalue()

    progress = Progress(io.StringIO(), verbose=False)
    progress.waiting("a", "it answered [red]503")
    assert "Waiting: it answered [red]503" in shown()
    progress.waiting("a", None)
    assert "Waiting" not in shown()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "concurrency", "bad"),
    [
        (refusal(500), 1, [2]),
        (refusal(503), 1, [2]),
        (refusal(500), 1, [9]),
        (refusal(500), 4, [4, 5]),
    ],
)
def test_a_request_that_always_fails_does_so_alone(fault, concurrency, bad):
    with ModelServer(bad_for(fault, *bad)) as server:
        chosen = settings(server, 2, seeds="0-9", concurrency=concurrency, outage_seconds=20)
        [arm] = evaluate("talk.py", retries=1, **chosen).arms
    assert (arm.scored, arm.failed) == (10 - len(bad), len(bad))
    assert len(server.requests) <= 2 * arm.scored + 3 * len(bad)


@pytest.mark.slow
def test_a_lent_place_adds_nothing_to_the_calls_in_flight():
    crowd = Crowded(99, None)
    with ModelServer(Outage(refusal(503), 1.5, answer=crowd)) as server:
        [arm] = evaluate("talk.py", **settings(server, 4, seeds="0-5")).arms
    assert (arm.scored, max(crowd.loads)) == (6, 1)


@pytest.mark.slow
@pytest.mark.parametrize("off", [{"retries": 0}, {"outage_seconds": 0, "retries": 1}])
def test_it_can_be_turned_off(off):
    with ModelServer("ok", refusal(503)) as server:
        [arm] = evaluate("talk.py", **settings(server, seeds="0-2", **off)).arms
    assert (arm.failed, len(server.requests)) == (2, 3 + 2 * off["retries"])


@pytest.mark.slow
def test_a_server_that_never_answered_is_not_waited_for():
    with ModelServer(refusal(503)) as server:
        [arm] = evaluate("talk.py", **settings(server, seeds="0", retries=1)).arms
    assert (arm.failed, len(server.requests)) == (1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("concurrency", ["auto", 32])
def test_a_full_server_costs_no_rollout_and_is_kept_busy(status, concurrency):
    # The answers are slow enough that a busy machine does not leave the server idle.
    with ModelServer(model := Crowded(6, refusal(status), seconds=0.1)) as server:
        chosen = settings(server, seeds="all", repeats=3, concurrency=concurrency)
        [arm] = evaluate("talk.py", **chosen).arms
    assert (arm.scored, arm.attempts) == (300, 300)
    assert 0 < model.refused < 120
    assert sum(model.loads) / len(model.loads) > 2.5


@pytest.mark.slow
def test_a_full_server_is_waited_for_before_its_first_slow_answer():
    with ModelServer(Crowded(2, refusal(429), seconds=1.2)) as server:
        [arm] = evaluate("talk.py", **settings(server, seeds="0-3", concurrency=4, retries=1)).arms
    assert arm.scored == 4


@pytest.mark.slow
def test_calls_that_wait_together_stop_the_clock_once():
    @task_app("fans", tasks=[0])
    async def fans(task, policy):
        await policy.chat("first")
        await asyncio.gather(*(policy.chat(str(n)) for n in range(4)))
        await asyncio.sleep(0.5)
        return 1

    with ModelServer(Outage(refusal(429, retry_after=1), 0.5, after=1)) as server:
        [arm] = evaluate(fans, **settings(server)).arms
    assert 0.5 <= arm.latency_s.mean < 1.4


@pytest.mark.slow
def test_a_waiting_call_gives_way_to_a_spent_budget():
    def answer(request):
        if "task 1" in request.prompt:
            return refusal(429, retry_after=500)
        return says("ok", tokens=(10, 1), first=0.3 * ("task 2" in request.prompt))

    @task_app("late", tasks=[0, 1, 2])
    async def late(task, policy):
        await asyncio.sleep(0.3 * (task == 1))
        await policy.chat(f"task {task}")
        return 1

    with ModelServer(answer) as server:
        [arm] = evaluate(late, **settings(server, concurrency=3, budget_tokens=22)).arms
    assert (arm.scored, arm.pending, len(server.requests)) == (2, 1, 3)


@pytest.mark.slow
def test_judges_wait_too():
    with (
        ModelServer(Counting()) as server,
        ModelServer(Outage(refusal(503), 2, after=2, answer=VERDICT)) as grader,
    ):
        judge = {"name": "j", "builtin": "llm", "prompt": "Good?", "inference_url": grader.url}
        [arm] = evaluate(
            "talk.py", **settings(server, judges=[judge | {"judge_timeout": 1.5}])
        ).arms
    assert arm.judges["j"].n == 5


@pytest.mark.slow
def test_bench_says_that_its_throughput_includes_a_wait():
    with ModelServer(adds, refusal(429, retry_after=1), adds) as server:
        done = run_cli(*flags(server, runs=1, concurrency=1))
    assert "throughput includes them" in " ".join(done.stdout.split())


@pytest.mark.slow
@pytest.mark.parametrize("end", [(DONE,), (), (30,)], ids=["done", "closed", "silent"])
def test_a_reply_that_the_server_gave_up_on_is_charged(end):
    given_up = stream(delta(content="x"), delta("aborted"), 0.02, usage(100, 7), *end)
    with ModelServer(given_up, Counting()) as server:
        [arm] = evaluate("talk.py", **settings(server, seeds="0")).arms
    assert (arm.scored, arm.usage.input_tokens, arm.usage.output_tokens) == (1, 110, 8)
