"""What `bench` sends, and the figures and files that it makes of the answers."""

import asyncio
import importlib.util
import json
import re
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai.datasets.symbolic import CPU_SECONDS
from synth_ai.stats.moments import percentile, percentile_of_counts
from tests.bench.driving import (
    ROWS,
    adds,
    bench,
    by_cluster,
    flags,
    number_in,
    results,
    stats,
    warnings_of,
    write_rows,
)
from tests.model_server import ModelServer, delta, refusal, says, stream, usage
from tests.support import cli_json, need, query, run_cli


def mixed(request):
    """Cluster `easy` is right. In `hard`, 1 is right, 3 is wrong, and 5 never stops thinking."""
    n = number_in(request)
    if n == 5:
        return says("<think>perhaps 10", finish="length")
    text = f"It is {0 if n == 3 else 2 * n}"
    return says(text, reasoning="hm 99", gap=0.002, prompt_tokens_details={"cached_tokens": 6})


@pytest.mark.slow
def test_the_table_the_json_and_the_files_agree():
    with ModelServer(mixed) as server:
        printed = run_cli(*flags(server, "org/m"), "--task", "aime", "--seed", 7).stdout
    assert run_cli("show").stdout == printed
    assert re.search(r"hard +3 +0\.333 +\[0\.\d+, 0\.\d+\] +33\.3% +33\.3% +0\.0% +4\.0 ", printed)

    document = cli_json("show")
    easy, hard = by_cluster(document).values()
    (overall,) = document["bench"]["overall"]
    assert (easy["accuracy"], hard["accuracy"]) == (1, pytest.approx(1 / 3))
    assert overall["accuracy_ci"] == document["arms"][0]["official"]["ci"]
    assert "2 of 12 replies were truncated, in cluster hard" in warnings_of(document)
    assert "50% of the prompts' tokens from its prompt cache" in warnings_of(document)
    assert "concurrency" not in warnings_of(document)

    # The timings, worked out again from the stored calls of cluster `easy`.
    replies = [json.loads(body) for (body,) in query("SELECT body FROM run_replies")]
    calls = [
        reply["pipeline_metadata"]["calls"][0]
        for reply in replies
        if reply["pipeline_metadata"]["task"]["cluster"] == "easy"
    ]
    ttft, e2el = ([call[name] * 1000 for call in calls] for name in ("ttft_s", "e2el_s"))
    gaps = sorted(gap * 1000 for call in calls for gap in call["itl_s"])
    assert easy["ttft_ms"]["mean"] == pytest.approx(fmean(ttft), abs=0.001)
    assert easy["e2el_ms"]["p95"] == pytest.approx(percentile(sorted(e2el), 95), abs=0.001)
    assert easy["tpot_ms"]["mean"] == pytest.approx((fmean(e2el) - fmean(ttft)) / 4, abs=0.001)
    assert easy["itl_ms"]["mean"] == pytest.approx(fmean(gaps))
    assert easy["itl_ms"]["p50"] == pytest.approx(percentile(gaps, 50))
    assert easy["output_throughput"] == pytest.approx(5 * easy["request_throughput"])

    file = stats()
    model = file["models"]["org/m"]
    assert (file["cluster_sizes"], file["scorer_version"]) == ({"easy": 3, "hard": 3}, 101)
    assert model["errors"] == {"easy": 0, "hard": 0.666667}
    assert model["cluster_output_tokens"] == {"easy": 5, "hard": 4}
    assert model["cluster_tpot_ms"]["easy"] == round(easy["tpot_ms"]["mean"], 6)

    assert all(file.name.startswith("aime_org_m_20") for file in Path("results").iterdir())
    raw = results("raw")
    assert [(row["cluster"], row["run"], row["num_prompts"]) for row in raw] == [
        (cluster, run, 3) for cluster in ("easy", "hard") for run in (0, 1)
    ]
    assert fmean(row["request_throughput"] for row in raw[:2]) == pytest.approx(
        model["cluster_request_throughput"]["easy"], abs=1e-5
    )
    shared = {"qid": "q0", "cluster": "easy", "run": 0, "correct": True, "scorer_version": 101}
    assert len(results("outcomes")) == 12 and results("outcomes")[0] == shared | {"output_len": 5}
    assert results("generations")[0] == shared | {
        "question": "0 + 0",
        "prompt": "0 + 0",
        "ground_truth_answer": "0",
        "answer": "0",
        "full_output": "<think>hm 99</think>It is 0",
        "num_tokens": 5,
    }
    assert (results("generations")[5]["answer"], results("generations")[5]["qid"]) == (None, "q5")

    preset = {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "min_p": 0, "max_tokens": 40960}
    assert all(request.body.items() >= preset.items() for request in server.requests)
    waves = [(number_in(request) % 2, request.body["seed"]) for request in server.requests]
    assert waves == [(odd, seed) for seed in (7, 8) for odd in (0, 1) for _ in range(3)]


@pytest.mark.slow
def test_each_wave_has_the_server_to_itself_at_the_whole_concurrency():
    write_rows([{"prompt": f"{n} + {n}", "answer": 2 * n, "cluster": n % 2} for n in range(16)])
    barrier, in_flight, seen = asyncio.Barrier(4), [], set()

    async def answer(request):
        if request.body.get("max_tokens") == 16:
            return "warm"
        wave = (request.body["model"], number_in(request) % 2)
        in_flight.append(wave)
        seen.add((len(in_flight), len(set(in_flight))))
        await barrier.wait()
        in_flight.remove(wave)
        return adds

    with ModelServer(answer) as server:
        more = ("--model", "n", "--warmup", 3, "--no-save-generations")
        document = bench(server, *more, runs=1, concurrency=4)
    assert seen == {(1, 1), (2, 1), (3, 1), (4, 1)}
    warmups = [at for at, request in enumerate(server.requests) if "max_tokens" in request.body]
    assert warmups == [0, 1, 2, 11, 12, 13]
    assert [arm["attempts"] for arm in document["arms"]] == [16, 16]
    assert document["comparisons"][0]["pairs"] == 16
    assert list(stats()["models"]) == ["m", "n"]
    assert len(list(Path("results").iterdir())) == 4


@pytest.mark.slow
def test_a_failed_request_is_neither_wrong_nor_a_latency_and_unknown_is_not_zero(trace_db):
    def answer(request):
        n = number_in(request)
        return refusal(400) if n == 0 else says(f"So {2 * n}", tokens=None if n % 2 else ())

    with ModelServer(answer) as server:
        document = bench(server, "--max-error-rate", 0.5, "--trace-db", trace_db, concurrency=4)
    easy, hard = by_cluster(document).values()
    assert (easy["accuracy"], easy["error"], easy["failed"]) == (1, 0, 2)
    assert easy["failed_frac"] == pytest.approx(1 / 3) and easy["runs"][0]["num_prompts"] == 2
    assert hard["tpot_ms"]["mean"] is hard["mean_output_tokens"] is hard["cached_tokens"] is None
    assert "TPOT is unknown in cluster hard" in warnings_of(document)
    assert "a concurrency of 4 in clusters easy, hard" in warnings_of(document)
    assert results("raw")[-1]["tpot_ms"] is None and not Path("stats.json").exists()


@pytest.mark.slow
def test_a_silent_prompt_cache_and_a_buffered_stream_are_pointed_out():
    write_rows(ROWS[:1])
    chunks = [delta(content="It is"), delta("stop", content=" 0"), usage(9, 3)]
    at_once = b"".join(f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks)
    with ModelServer(stream(1.5, at_once), stream(at_once)) as server:
        warnings = warnings_of(bench(server, concurrency=1))
    assert "TTFT fell from" in warnings and "buffering the stream" in warnings


@pytest.mark.slow
def test_the_next_request_waits_for_no_grading_and_a_grading_timeout_shows():
    need(importlib.util.find_spec("math_verify"), "needs the math extra")
    write_rows(ROWS[:1] + ROWS[2:3])
    with ModelServer(r"\boxed{9^{9^{9^9}}}", r"\boxed{2+2}") as server:
        document = bench(server, "--grader", "math", runs=1, concurrency=1)
    (first,), (second,) = query("SELECT started_at FROM run_attempts ORDER BY 1")
    assert second < first + CPU_SECONDS
    assert by_cluster(document)["easy"]["accuracy"] == 0.5
    assert "Grading ran out of time on 1 answer" in warnings_of(document)
    assert [row.get("grading_timed_out") for row in results("outcomes")] == [True, None]


@given(st.dictionaries(st.floats(0, 1e6), st.integers(1, 9)), st.floats(0, 100))
def test_a_percentile_of_counts_is_that_of_the_values(counts, q):
    values = sorted(value for value, times in counts.items() for _ in range(times))
    assert percentile_of_counts(counts, q) == pytest.approx(percentile(values, q))


def test_a_real_model_is_measured(model_url):
    queries = {"pin": "How do I change my PIN?", "card": "My card has not arrived yet."}
    write_rows([{"prompt": text, "answer": key, "cluster": key} for key, text in queries.items()])
    document = cli_json(
        *("bench", "--dataset", "sums.jsonl", "--model", "smollm2-135m", "--runs", 2),
        *("--inference-url", model_url, "--max-output-tokens", 4, "--temperature", 0),
        timeout=600,
    )
    for cluster in by_cluster(document).values():
        assert (cluster["truncated_frac"], cluster["mean_output_tokens"]) == (1, 4)
        assert 0 < cluster["ttft_ms"]["mean"] < cluster["e2el_ms"]["mean"]
    assert "prompt cache" in warnings_of(document)
