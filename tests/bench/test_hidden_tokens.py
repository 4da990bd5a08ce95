"""`bench` on a model that is billed for 100 tokens and streams 10."""

import json
from pathlib import Path
from statistics import fmean

import pytest

from tests.bench.driving import bench, number_in, results, stats, warnings_of
from tests.model_server import ModelServer, says
from tests.support import query

TEN_WORDS = "so it is the sum of the two then 0"


@pytest.mark.slow
@pytest.mark.parametrize(
    "counts",
    [
        {"tokens": (20, 100), "completion_tokens_details": {"reasoning_tokens": 90}},
        {"tokens": (20, 10), "total_tokens": 120},
    ],
)
def test_tpot_is_over_the_streamed_tokens_in_every_file(counts):
    with ModelServer(says(TEN_WORDS, gap=0.01, **counts)) as server:
        document = bench(server, "--limit", 1, "--max-tokens", 50, runs=1, concurrency=1)
    ((body,),) = query("SELECT body FROM run_replies")
    (call,) = json.loads(body)["pipeline_metadata"]["calls"]
    tpot = pytest.approx((call["e2el_s"] - call["ttft_s"]) * 1000 / 9, abs=0.001)
    (overall,), model = document["bench"]["overall"], stats()["models"]["m"]
    assert overall["tpot_ms"]["mean"] == tpot
    assert document["arms"][0]["metrics"]["tpot_ms"]["mean"] == tpot
    assert overall["truncated_frac"] == 0
    assert model["cluster_tpot_ms"] == {"easy": tpot}
    assert fmean(row["tpot_ms"] for row in results("raw")) == tpot
    assert model["cluster_output_tokens"] == {"easy": 100}
    assert document["arms"][0]["usage"]["output_tokens"] == 100
    assert "1 of 1 replies had tokens that were not streamed" in warnings_of(document)
    assert "for each chunk" not in warnings_of(document)


@pytest.mark.slow
def test_tpot_is_unknown_where_the_server_does_not_say_what_it_hid():
    with ModelServer(says(TEN_WORDS, gap=0.001, tokens=(20, 100))) as server:
        document = bench(server, runs=1)
    assert document["bench"]["overall"][0]["tpot_ms"]["mean"] is None
    assert "TPOT is unknown in clusters easy, hard" in warnings_of(document)
    assert not Path("stats.json").exists()


@pytest.mark.slow
def test_a_tpot_of_some_replies_or_of_large_chunks_says_so():
    def answer(request):
        if number_in(request) == 0:
            return "0"
        return says(" incomprehensibly" * 10, gap=0.005, tokens=(20, 110))

    with ModelServer(answer) as server:
        warnings = warnings_of(bench(server, runs=1))
    assert "TPOT rests on 5 of 6 replies" in warnings
    assert "counted 10 tokens for each chunk" in warnings
