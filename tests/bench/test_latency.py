import pytest

from tests.bench.driving import adds, bench
from tests.model_server import ModelServer
from tests.support import exported


@pytest.mark.slow
def test_a_benchs_latency_is_the_models_alone():
    with ModelServer(adds) as server:
        summary = bench(server, "--model", "twin")
    means = {}
    for rollout in exported():
        assert rollout["latency_s"] == pytest.approx(rollout["metrics"]["e2el_ms"] / 1000, abs=1e-6)
        means[rollout["arm"]] = means.get(rollout["arm"], 0) + rollout["latency_s"] / 12
    difference = summary["comparisons"][0]["latency_s_delta"]
    assert difference == pytest.approx(means["twin"] - means["m"], abs=1e-6)
