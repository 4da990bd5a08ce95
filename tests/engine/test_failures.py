"""Flaky servers: what is tried again, what is a failure, and when a run stops by itself."""

import asyncio
import email.utils
import itertools
import json
import time

import pytest

from synth_ai import SynthError, evaluate, task_app
from synth_ai.targets import outcomes
from tests.app_server import AppServer, never, scored
from tests.model_server import DROP, HANG_UP, ModelServer, Reply, document, refusal, says
from tests.support import cli_json, exported, free_port, query, run_cli


def run(server, **settings):
    return evaluate(url=server.origin, model="m", **settings)


@pytest.mark.slow
def test_errors_stay_in_the_denominator():
    with AppServer(lambda seed, _: refusal(500) if seed >= 8 else seed < 6) as server:
        output = run_cli("eval", *server.flags, "--seeds", "0-9", "--concurrency", 10, expect=3)
    assert "Eval complete: 8 ok, 2 failed" in output.stdout
    assert "Official mean: 0.750" in output.stdout
    assert "With failures as zero: 0.600 (10 planned, 8 scored, 2 failed)" in output.stdout
    assert "2 x HTTP 500 (seed 8, 9)" in output.stdout


def test_max_error_rate_allows_that_share_of_failures():
    with AppServer(lambda seed, _: refusal(400) if seed >= 8 else 1) as server:
        assert run(server, seeds="0-9", max_error_rate=0.2).status == "complete"
        assert run(server, seeds="0-9", max_error_rate=0.19).status == "incomplete"


@pytest.mark.slow
def test_an_outage_is_not_read_as_zeros():
    with AppServer(lambda *_: refusal(503)) as server:
        [arm] = cli_json("eval", *server.flags, "--concurrency", 5, expect=3)["arms"]
    assert (arm["scored"], arm["failed"]) == (0, 5)
    assert [arm["official"][key] for key in ("mean", "ci", "mean_failed_as_zero")] == [None] * 3
    assert arm["usage"].pop("roles") == {}
    assert arm["usage"].pop("cost_is_estimate") is False
    assert set(arm["usage"].values()) == {None}


@pytest.mark.slow
def test_a_retry_is_counted_once(trace_db):
    with AppServer(lambda seed, tries: refusal(429) if (seed, tries) == (2, 1) else 1) as server:
        [arm] = run(server, seeds="0-3", trace_db=trace_db).arms
    assert (arm.scored, arm.official.n, arm.attempts) == (4, 4, 5)
    shown = run_cli("show", "--seed", 2, "--trace-db", trace_db).stdout
    assert "HTTP 429: refused\nAttempt 2" in shown


def test_a_crash_that_closes_its_connection_does_not_fail_the_next_seed():
    crash = Reply([b"Internal Server Error"], 500)
    with AppServer(lambda seed, _: crash if seed % 2 else 1) as server:
        run(server, seeds="0-5", retries=0)
    used = [request.connection for request in server.requests if request.method == "POST"]
    assert [one == other for one, other in itertools.pairwise(used)] == [True, False] * 2 + [True]


@pytest.mark.slow
def test_only_what_may_pass_later_is_tried_again():
    cut_short = Reply([b'{"metrics":', DROP])
    answers = [HANG_UP, cut_short, *map(refusal, (408, 429, 500, 503, 400, 422)), never]
    with AppServer(lambda seed, _: answers[seed]() if seed == 8 else answers[seed]) as server:
        run(server, seeds="0-8", concurrency=9, timeout=2)
    assert [server.tries[seed] for seed in range(9)] == [3, 3, 3, 3, 3, 3, 1, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_waited_out(as_date):
    allowed_from, came_at = [], []

    def answer(seed, tries):
        came_at.append(time.time())
        allowed_from.append(int(time.time()) + 2 if as_date else time.time() + 1)
        header = email.utils.formatdate(allowed_from[0], usegmt=True) if as_date else 1
        return refusal(429, retry_after=header) if tries == 1 else 1

    with AppServer(answer) as server:
        assert run(server, seeds=0).status == "complete"
    assert came_at[1] >= allowed_from[0]


@pytest.mark.slow
def test_when_everything_fails_the_run_stops_early_and_resumably():
    with AppServer(lambda *_: refusal(503)) as server:
        stopped = run(server, seeds="0-499", retries=0, concurrency=4)
        assert "in a row had failed" in stopped.stop_reason
        assert 20 <= stopped.arms[0].failed < 30
        server.answer = lambda *_: 1
        assert evaluate(resume="latest").arms[0].scored == 500


def test_seeds_that_always_fail_do_not_block_the_rest_for_good():
    with AppServer(lambda seed, _: refusal(400) if seed < 30 else 1) as server:
        assert run(server, seeds="0-39").arms[0].pending == 20
        [arm] = evaluate(resume="latest").arms
    assert (arm.scored, arm.failed, arm.pending) == (10, 30, 0)


@pytest.mark.slow
def test_a_wrong_url_stops_the_run_with_one_message():
    closed = run_cli("eval", "--url", f"http://127.0.0.1:{free_port()}", "--model", "m", expect=1)
    assert "Connection refused" in closed.stderr
    assert closed.stderr.count("\n") == 1
    with AppServer() as server:
        with pytest.raises(SynthError, match="base URL of a task app"):
            evaluate(url=f"{server.origin}/wrong", model="m", seeds="0-99")
        assert sum(request.method == "POST" for request in server.requests) == 1
    with ModelServer(document(b"<html>")) as page, pytest.raises(SynthError, match="not a task"):
        evaluate(url=page.origin, model="m")


def test_with_no_model_it_says_what_to_pass():
    with AppServer() as server, pytest.raises(SynthError, match="Pass --model"):
        evaluate(url=server.origin)


@pytest.mark.slow
def test_a_bad_reply_costs_its_own_seed_only(monkeypatch, trace_db):
    monkeypatch.setattr(outcomes, "MAX_REPLY_BYTES", 100_000)
    answers = {
        0: ("not JSON", document(b"<html>oops")),
        1: ("not JSON", document([1])),
        2: ("not JSON", document(b'{"a":' * 5000 + b"1" + b"}" * 5000)),
        3: ("reply too large", Reply([b" " * 60_000] * 2 + [never])),
        4: ("bad score", document(b'{"metrics": {"mean_return": NaN, "outcome_score": 1}}')),
        5: ("bad score", document(b'{"metrics": {"mean_return": 1e999}}')),
        6: ("bad score", scored("0.5")),
        7: ("aborted", {"reward_info": {"outcome_reward": 0}, "success_status": "timeout"}),
        8: (None, scored(1, completion="\0 \ud800 é", trace={"event_history": [3, None]})),
        9: (None, {}),
    }
    with AppServer(lambda seed, _: answers[seed][1]) as server:
        [arm] = run(server, seeds="0-9", trace_db=trace_db, judges={"j": lambda _: 1}).arms
    rows = exported("--trace-db", trace_db)
    assert [row["error_kind"] for row in rows] == [kind for kind, _ in answers.values()]
    assert rows[8]["completion"] == "\0 \ud800 é"
    assert (arm.scored, arm.official.n, arm.judges["j"].n) == (2, 1, 2)


def test_later_versions_of_the_reply_are_read():
    call = {
        "type": "lm_call",
        "llm_request": {"messages": [{"role": "user", "content": "Hi"}]},
        "llm_response": {
            "message": {"content": "Hello"},
            "usage": {"prompt_tokens": 3, "completion_tokens": 2},
        },
    }
    trace = {"event_history": [call], "metadata": {"session_id": "s"}}
    answers = [
        {"metrics": {"outcome_reward": 0.25, "outcome_objectives": {"speed": 2}}, "trace": trace},
        {"reward_info": {"outcome_reward": 0.75}, "trace": {"session_trace": trace}},
    ]
    with AppServer(lambda seed, _: answers[seed]) as server:
        [arm] = run(server, seeds="0-1").arms
    assert (arm.official.mean, arm.metrics["speed"].mean, arm.usage.input_tokens) == (0.5, 2, 6)
    assert {(row["prompt"], row["completion"]) for row in exported()} == {("Hi", "Hello")}


@task_app("three-turns", tasks=list(range(50)))
async def three_turns(seed, policy):
    for turn in range(3):
        await policy.chat(f"turn {turn}")
    if policy.config.get("then") == "raise":
        raise ValueError("too late")
    await asyncio.sleep(600 if policy.config.get("then") == "hang" else 0)
    return 1


def play(model, **settings):
    return evaluate(three_turns, model="m", inference_url=model.url, **{"seeds": 0, **settings})


@pytest.mark.slow
def test_a_refused_call_is_retried_without_the_episode():
    with ModelServer("a", "b", refusal(429), "c") as model:
        assert play(model).arms[0].attempts == 1
    assert [request.prompt for request in model.requests] == [f"turn {n}" for n in (0, 1, 2, 2)]


@pytest.mark.parametrize(("status", "calls"), [(503, 3), (400, 2)])
def test_what_the_model_client_gives_up_on_is_not_played_again(status, calls):
    with ModelServer(says("a", tokens=(7, 1)), refusal(status)) as model:
        [arm] = play(model, retries=1, outage_seconds=0).arms
    assert (arm.attempts, arm.failures[0].kind, len(model.requests)) == (1, "model_error", calls)
    assert arm.usage.input_tokens == 7


@pytest.mark.slow
@pytest.mark.parametrize("then", ["raise", "hang"])
def test_tokens_of_a_rollout_that_fails_are_counted(then):
    with ModelServer(says("a", tokens=(7, 1))) as model:
        [arm] = play(model, policy_config={"then": then}, retries=0, timeout=3).arms
    assert (arm.failed, arm.usage.input_tokens, arm.usage.output_tokens) == (1, 21, 3)


def test_a_wrong_model_key_stops_the_run_at_once():
    with ModelServer(refusal(401)) as model, pytest.raises(SynthError, match="401"):
        play(model, seeds="all")
    assert len(model.requests) == 1


@pytest.mark.slow
def test_max_per_minute_spaces_the_starts():
    with AppServer() as server:
        run(server, seeds="0-5", concurrency=6, max_per_minute=600)
    starts = [at for (at,) in query("SELECT started_at FROM run_attempts ORDER BY 1")]
    assert all(later - earlier > 0.09 for earlier, later in itertools.pairwise(starts))


@pytest.mark.slow
def test_a_proxy_and_a_redirect_are_followed(monkeypatch):
    with AppServer(lambda *_: 0.5) as app:
        moved = Reply([], 307, {"Location": f"{app.origin}/rollout"})
        with AppServer(lambda *_: moved) as front:
            assert run(front).arms[0].official.mean == 0.5
        monkeypatch.setenv("HTTP_PROXY", app.origin)
        behind = f"http://127.0.0.1:{free_port()}"
        assert evaluate(url=behind, model="m").arms[0].scored == 5
    assert app.requests[-1].path == f"{behind}/rollout"
    assert json.dumps(app.bodies[-1]["ops"]) == json.dumps(["agent", "env"] * 10)


def test_a_private_authority_is_trusted_only_when_named(tls, monkeypatch):
    with AppServer(tls=tls) as server:
        assert run(server).arms[0].scored == 5
        monkeypatch.delenv("SSL_CERT_FILE")
        with pytest.raises(SynthError, match="set SSL_CERT_FILE"):
            run(server)
