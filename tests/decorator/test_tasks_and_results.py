import asyncio
import dataclasses
import os
import subprocess
import sys
import threading
from collections import namedtuple
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai import jsontext, task_app
from synth_ai.errors import AppError
from synth_ai.task import RolloutResponse
from tests.decorator.driving import get, roll, roll_many

CITIES = [{"city": "Paris", "big": True, "rivers": ["Seine"]}, {"city": "Bern", "big": False}]


def app(tasks=CITIES, result=True, **options):
    return task_app("cities", tasks=tasks, **options)(lambda task, policy: result)


def test_the_function_stays_callable_and_describes_itself():
    @task_app("cities", tasks=CITIES, score_range=(-1, 5), model="default-model")
    def cities(task, policy):
        """Name a city.

        At length."""
        return policy.model == "default-model" if policy else task

    assert cities("itself", None) == "itself"
    assert cities.task_app_config.description == "Name a city."
    assert get(cities, "/info")["inference"]["model"] == "default-model"
    taskset = {"id": "cities", "size": 2, "bounded": True, "score_range": [-1, 5]}
    assert get(cities, "/task_info?split=any") == {"taskset": taskset}
    assert roll(cities)["metrics"]["mean_return"] == 1
    assert roll(cities, model="other")["metrics"]["mean_return"] == 0


def test_splits():
    split = app({"dev": CITIES[:1], "test": CITIES[::-1], "endless": lambda seed: seed * 2})
    assert get(split, "/task_info")["taskset"]["splits"] == ["dev", "test", "endless"]
    assert get(split, "/task_info?split=test")["taskset"]["size"] == 2
    endless = get(split, "/task_info?split=endless")["taskset"]
    assert (endless["size"], endless["bounded"]) == (None, False)
    assert get(split, "/task_info?seed=0&split=test")["task_metadata"]["city"] == "Bern"
    assert roll(split, 21, env={"split": "endless"})["pipeline_metadata"]["task"] == 42
    for error in (
        get(split, "/task_info?split=train", expect=400),
        roll(split, env={"split": "train"}, expect=400),
    ):
        assert "no split 'train'" in error["message"]
        assert "dev, test, endless" in error["message"]


def test_seeds_beyond_a_sequence_are_refused_and_negative_ones_count_from_the_end():
    assert roll(app(), -1)["pipeline_metadata"]["task"] == CITIES[1]
    for seed in (2, -3):
        assert f"no seed {seed}: it has 2 tasks" in roll(app(), seed, expect=400)["message"]
    assert get(app(), "/task_info?seed=2", expect=400)["code"] == "unknown_seed"


@dataclasses.dataclass(slots=True)
class Record:
    city: str
    rivers: list


class Model(pydantic.BaseModel):
    city: str
    rivers: list


@pytest.mark.parametrize("kind", [dict, Record, Model, namedtuple("Pair", "city rivers")])
def test_scalar_fields_are_metadata_and_the_rest_is_in_the_hash(kind):
    tasks = [kind(city="Paris", rivers=rivers) for rivers in (["Seine"], ["Seine"], ["Marne"])]
    first, same, other = get(app(tasks), "/task_info?seed=0&seed=1&seed=2")
    assert first["task_metadata"] == other["task_metadata"] == {"city": "Paris"}
    assert first["task_hash"] == same["task_hash"] != other["task_hash"]
    assert roll(app(tasks))["pipeline_metadata"]["task"] == {"city": "Paris", "rivers": ["Seine"]}


def test_plain_values_as_tasks():
    assert get(app(range(5, 9)), "/task_info?seed=1")["task_metadata"] == {"task": 6}
    assert get(app(np.arange(3)), "/task_info?seed=2")["task_metadata"] == {"task": 2}
    assert get(app([("a", 1)]), "/task_info?seed=0")["task_metadata"] == {}


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.slow
@given(json_values)
def test_the_hash_of_a_json_task_is_its_fingerprint(task):
    (info,) = app([task]).task_app_config.provide_task_instances([0])
    assert info["task_hash"] == jsontext.fingerprint(task)


def test_the_hash_sees_inside_arrays_and_bytes():
    tasks = [{"data": np.arange(5000)}, {"data": np.arange(5000)}, {"data": b"a"}, {"data": b"b"}]
    tasks[1]["data"][2500] = 0
    infos = app(tasks).task_app_config.provide_task_instances(range(4))
    assert len({info["task_hash"] for info in infos}) == 4


@pytest.mark.slow
def test_the_hash_is_the_same_in_every_process():
    script = """
from synth_ai.task._tasks import task_hash
task = {"words": set("abcdefgh"), "check": lambda: 1, "thing": object(), 1: {None: 2, "x": 3}}
task["itself"] = task
print(task_hash(task))
"""
    hashes = {
        subprocess.check_output(
            [sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(hashes) == 1


def test_a_rollout_cannot_change_the_next_ones_task():
    @task_app("eater", tasks=[{"pantry": {"apples": [1, 2]}}])
    async def eater(task, policy):
        return task["pantry"]["apples"].pop()

    for repeat in range(2):
        reply = roll(eater, repeat=repeat)
        assert reply["metrics"]["mean_return"] == 2
        assert reply["pipeline_metadata"]["task"] == {"pantry": {"apples": [1, 2]}}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: app(iter(CITIES)), "Put them in a list"),
        (lambda: app({"a", "b"}), "order that is the same"),
        (lambda: app("abc"), "not str"),
        (lambda: app({"France": "Paris"}), "keys are splits"),
        (lambda: app({}), "no splits"),
        (lambda: app(asyncio.sleep), "cannot be async"),
        (lambda: app(score_range=(1, 0)), "score_range"),
        (lambda: app(score_range=5), "score_range"),
        (lambda: task_app("", tasks=[]), "needs an id"),
        (lambda: task_app("a", tasks=[])(lambda task: 1), r"must take \(task, policy\)"),
    ],
)
def test_a_wrong_declaration_says_what_to_write(make, message):
    with pytest.raises(AppError, match=message):
        make()


@pytest.mark.parametrize(
    ("result", "score"),
    [
        (True, 1),
        (False, 0),
        (-3.5, -3.5),
        (np.float32(0.5), 0.5),
        (np.int64(7), 7),
        (np.bool_(True), 1),
        (Fraction(1, 4), 0.25),
        (Decimal("0.75"), 0.75),
        ({"score": np.bool_(False)}, 0),
        (float("nan"), None),
        (float("inf"), None),
        (10**400, None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_scores(result, score):
    metrics = roll(app(result=result))["metrics"]
    assert (metrics["mean_return"], metrics["outcome_score"]) == (score, score)


def test_metrics_and_info():
    metrics = {"turns": np.int8(3), "won": True, "skipped": None}
    result = {"score": 1, "metrics": metrics, "info": {"path": (1, 2)}, "note": "kept"}
    assert roll(app(result=result))["metrics"]["details"] == {
        "metrics": {"turns": 3, "won": 1},
        "info": {"path": [1, 2]},
        "note": "kept",
    }


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "cities returned None. It must return a bool"),
        ("1", "returned '1'"),
        (np.ones(2), "must return a bool"),
        ({"reward": 1}, 'with a "score"'),
        ({"score": None}, "the score None"),
        ({"score": 1, "metrics": [1]}, "not a mapping"),
        ({"score": 1, "metrics": {"mood": "good"}}, "for the metric 'mood'"),
    ],
)
def test_a_result_that_is_no_score_is_a_final_error(result, message):
    error = roll(app(result=result), expect=500)
    assert message in error["message"]
    assert (error["code"], error["retryable"]) == ("bad_result", False)


def test_the_apps_own_exception_is_not_disguised():
    with pytest.raises(ZeroDivisionError):
        roll(task_app("broken", tasks=[0])(lambda task, policy: 1 / task))


def test_an_episode_knows_its_slot_and_records_its_turns():
    @task_app("walk", tasks=lambda seed: seed)
    def walk(task, policy, episode):
        state = {"at": np.array([0, 0])}
        for move in ("left", "up"):
            episode.step(state, move, np.float64(0.25))
            state["at"] += 1
        slot = [episode.seed, episode.split, episode.repeat, episode.config["wind"]]
        return {"score": 9, "info": slot}

    reply = RolloutResponse.model_validate(roll(walk, 4, repeat=2, env={"split": "x", "wind": 3}))
    assert (reply.metrics.mean_return, reply.metrics.details["info"]) == (9, [4, "x", 2, 3])
    steps = reply.trajectories[0].steps
    assert [(s.obs["observation"], s.info["action"], s.reward, s.done) for s in steps] == [
        ({"at": [0, 0]}, "left", 0.25, False),
        ({"at": [1, 1]}, "up", 0.25, True),
    ]
    assert reply.trajectories[0].final == {"observation": {"completion": "up"}}
    assert [event["terminated"] for event in reply.trace["event_history"]] == [False, True]
    assert reply.pipeline_metadata["usage"] == {
        "input_tokens": 0,
        "output_tokens": 0,
        "cost_usd": 0,
    }


def test_a_trace_is_sent_only_when_asked_for_and_is_never_empty():
    assert roll(app(), trace=False)["trace"] is None
    trace = roll(app())["trace"]
    assert trace["event_history"]
    assert trace["markov_blanket_message_history"]


@pytest.mark.slow
def test_256_sync_rollouts_run_at_once():
    everyone = threading.Barrier(256, timeout=60)
    crowd = task_app("crowd", tasks=lambda seed: seed)(lambda task, policy: everyone.wait())
    scores = [reply["metrics"]["mean_return"] for reply in roll_many(crowd, range(256))]
    assert sorted(scores) == list(range(256))
