"""A model's mistake is not tried again, and whatever does give it another chance is shown."""

import random
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from synth_ai import evaluate, task_app
from tests.app_server import AppServer
from tests.model_server import ModelServer, refusal
from tests.support import cli_json, free_port, run_cli, started, wait_for_port

SUMS = """
from synth_ai import task_app

@task_app("sums", tasks=list(range(10)))
async def sums(task, policy):
    return int((await policy.chat(str(task))).text) == 4
"""


def in_words_at_first():
    """A number for six tasks in ten, and for any that it is asked again."""
    asked = Counter()

    def answer(request):
        asked[request.prompt] += 1
        return "4" if int(request.prompt) < 6 or asked[request.prompt] > 1 else "four"

    return answer


def test_an_exception_after_the_answer_is_final_and_comes_with_advice():
    Path("sums.py").write_text(SUMS)
    with ModelServer(in_words_at_first()) as server:
        summary = evaluate("sums.py", seeds="all", model="m", inference_url=server.url)
    [arm] = summary.arms
    assert (len(server.requests), arm.failed, arm.official.mean_failed_as_zero) == (10, 4, 0.6)
    assert (arm.failures[0].kind, arm.usage.input_tokens) == ("ValueError", 100)
    assert "catch the exception and return a score" in str(summary)
    assert 'sums.py", line 6' in run_cli("show", "--seed", 7).stdout


@pytest.mark.slow
def test_a_served_app_says_that_its_exception_is_final():
    Path("sums.py").write_text(SUMS)
    port, env = free_port(), {"ENVIRONMENT_API_KEY": "k"}
    with (
        ModelServer(in_words_at_first()) as server,
        started("serve", "sums.py", "--port", port, env=env),
    ):
        wait_for_port(port)
        flags = ["--url", f"http://127.0.0.1:{port}", "--inference-url", server.url]
        [arm] = cli_json("eval", *flags, "--model=m", "--seeds=all", env=env, expect=3)["arms"]
    assert (len(server.requests), arm["failed"], arm["usage"]["input_tokens"]) == (10, 4, 100)
    assert arm["failures"][0]["kind"] == "ValueError"


@pytest.mark.slow
def test_a_bare_500_is_retried_and_counted_but_a_busy_server_is_not(trace_db):
    def answer(seed, tries):
        faults = {0: 500, 1: 500, 2: 503, 3: 429}
        return refusal(faults[seed]) if seed == 0 or (seed in faults and tries == 1) else 1

    with AppServer(answer) as server:
        settings = {"seeds": "0-9", "concurrency": 4, "retries": 1, "trace_db": trace_db}
        summary = evaluate(url=server.origin, model="m", **settings)
        [arm] = summary.arms
        assert (arm.scored_after_error, arm.official.mean, arm.official.mean_first_try) == (
            1,
            1,
            0.8,
        )
        server.answer = lambda *_: 1
        summary = evaluate(resume="latest", trace_db=trace_db)
    [arm] = summary.arms
    assert (arm.scored_after_error, arm.official.mean, arm.official.mean_first_try) == (2, 1, 0.8)
    assert "On the first try: 0.800 (2 scored only after" in str(summary)
    assert (
        "2 rollouts scored only after"
        in run_cli("export", "--format", "html", "--trace-db", trace_db).stdout
    )


def test_a_run_without_errors_has_no_first_try():
    with AppServer() as server:
        [arm] = evaluate(url=server.origin, model="m").arms
    assert (arm.scored_after_error, arm.official.mean_first_try) == (0, None)


def set_a_handler():
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)


def test_a_sync_app_that_sets_a_signal_handler_runs_once():
    played = []

    @task_app("alarm", tasks=list(range(8)))
    def alarm(task, policy):
        played.append(task)
        policy.chat_sync("Hello")
        set_a_handler()
        return 1

    with ModelServer() as server:
        summary = evaluate(alarm, seeds="all", model="m", inference_url=server.url, concurrency=8)
    assert (len(server.requests), sorted(played), summary.arms[0].scored) == (8, [*range(8)], 8)
    assert "run one at a time" in str(summary)


@pytest.mark.slow
def test_a_handler_that_a_library_sets_costs_one_rollout_and_resume_finishes_it():
    Path("library.py").write_text(
        "import signal\nset_up = lambda: signal.signal(10, signal.SIG_DFL)"
    )
    Path("sums.py").write_text(
        "import library\n"
        + SUMS.replace("async def", "def").replace(
            "return int((await policy.chat(str(task))).text) == 4",
            "policy.chat_sync('Hello')\n    library.set_up()\n    return 1",
        )
    )
    with ModelServer() as server:
        [arm] = cli_json("eval", "--model=m", "--inference-url", server.url, expect=3)["arms"]
        assert (len(server.requests), arm["scored"], arm["failed"]) == (5, 4, 1)
        assert "main thread" in arm["failures"][0]["message"]
        assert cli_json("resume")["arms"][0]["scored"] == 5


def test_an_app_that_can_do_without_the_main_thread_keeps_its_concurrency():
    together = threading.Barrier(4, timeout=30)

    @task_app("careful", tasks=list(range(4)))
    def careful(task, policy):
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGUSR1, signal.SIG_DFL)
        return together.wait() >= 0

    summary = evaluate(careful, concurrency=4)
    assert (summary.arms[0].scored, summary.notes) == (4, [])


@pytest.mark.parametrize("draws_too", [False, True])
def test_the_task_that_is_played_is_the_one_that_was_planned(draws_too):
    def make(seed):
        random.seed(seed)
        time.sleep(0.002)
        return {"x": random.random()}

    @task_app("dice", tasks=make)
    def dice(task, policy, episode):
        if draws_too:
            random.random()
        return task["x"] == random.Random(episode.seed).random()

    [arm] = evaluate(dice, seeds="0-39", concurrency=8).arms
    assert arm.official.mean == 1
    assert arm.scored == 40 or (draws_too and "task_changed" in arm.failures[0].kind)


def test_a_task_that_is_never_the_same_fails_and_says_why():
    app = task_app("dice", tasks=lambda seed: random.SystemRandom().random())(lambda task, _: 1)
    [arm] = evaluate(app).arms
    assert (arm.scored, arm.attempts) == (0, 5)
    assert "random.Random(seed)" in arm.failures[0].message


def test_a_list_that_changes_under_the_run_fails_but_objects_may_keep_state():
    tasks = [{"n": n} for n in range(3)]
    [arm] = evaluate(task_app("a", tasks=tasks)(lambda *_: tasks.reverse() or 1), seeds="0,2").arms
    assert (arm.scored, arm.failed) == (1, 1)

    class Game:
        plays = 0

    @task_app("b", tasks=[Game()])
    def play(task, policy):
        task.plays += 1
        return 1

    assert evaluate(play, repeats=3).arms[0].scored == 3
