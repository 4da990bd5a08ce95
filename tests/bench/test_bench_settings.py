from pathlib import Path

import pytest

from synth_ai.bench.plan import bench_settings, server_url
from synth_ai.config.arms import resolve_arms
from synth_ai.errors import ConfigError


def test_the_defaults_are_those_of_the_protocol(monkeypatch):
    Path("eval.toml").write_text('[eval]\ntrace_db = "mine.db"\nseeds = [1]\nrepeats = 9\n')
    settings = bench_settings(None, {"model": "m"})
    assert (settings.repeats, settings.concurrency, settings.seeds) == (5, 32, "all")
    assert (settings.inference_url, settings.trace_db) == ("http://127.0.0.1:8000/v1", "mine.db")
    monkeypatch.setenv("INFERENCE_URL", "http://127.0.0.1:1/v1")
    (arm,) = resolve_arms(bench_settings(None, {"model": "m"}))
    assert arm.inference_url == "http://127.0.0.1:1/v1"


def test_a_host_and_a_port_make_a_url():
    assert server_url("::1", 9) == server_url("[::1]", 9) == "http://[::1]:9/v1"
    with pytest.raises(ConfigError, match="--inference-url"):
        server_url("localhost:9", None)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"model": None}, "Pass --model"),
        ({"concurrency": "auto"}, "auto"),
        ({"ray": "local"}, "`ray`"),
        ({"url": "http://127.0.0.1:1"}, "`url`"),
    ],
)
def test_settings_that_would_spoil_the_timings_are_refused(given, message):
    with pytest.raises(ConfigError, match=message):
        bench_settings(None, {"model": "m"} | given)
