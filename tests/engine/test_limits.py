"""`--concurrency auto` against models of a server, with no clock in the way."""

import math
import random

import pytest

from synth_ai.engine.limits import AutoLimit


def limits_chosen(latency_at, refuses_above=math.inf):
    gate, noise, chosen = AutoLimit(), random.Random(0), []
    for _ in range(40_000):
        latency = latency_at(gate.limit) * noise.lognormvariate(0, 0.2)
        gate.observe(math.inf, latency, overloaded=gate.limit > refuses_above)
        chosen.append(gate.limit)
    return chosen[20_000:]


@pytest.mark.parametrize("capacity", [4, 50, 300])
def test_it_settles_near_the_capacity_of_a_server_that_queues(capacity):
    chosen = sorted(limits_chosen(lambda limit: max(1, limit / capacity)))
    assert 0.8 * capacity <= chosen[len(chosen) // 2] <= 3 * capacity


@pytest.mark.parametrize("capacity", [1, 7, 300])
def test_it_stays_just_under_the_capacity_of_a_server_that_refuses(capacity):
    chosen = limits_chosen(lambda _: 1, refuses_above=capacity)
    assert 0.7 * capacity <= sorted(chosen)[len(chosen) // 2] <= capacity
    assert sum(limit > capacity for limit in chosen) < 0.05 * len(chosen)


def test_it_climbs_to_its_cap_on_a_server_without_one():
    assert set(limits_chosen(lambda _: 1)) == {1024}
