"""The examples' configs and judges, through the real command."""

import contextlib
import re
from importlib.util import find_spec

import pytest

from tests.databases import sql
from tests.model_server import ModelServer, says
from tests.support import (
    ROOT,
    free_port,
    need,
    run_cli,
    started,
    strict_json,
    wait_for_port,
    wait_until,
)

EXAMPLES = ROOT / "examples"


def evaluate(folder, database, *options):
    result = run_cli("eval", "--json", "--trace-db", database, *options, cwd=folder, timeout=600)
    assert "Warning" not in result.stderr
    (arm,) = strict_json(result.stdout)["arms"]
    return arm


@pytest.mark.slow
@pytest.mark.parametrize("folder", [ROOT, EXAMPLES / "lanterns"], ids=["root", "own folder"])
def test_lanterns_runs_with_no_key_and_no_model(folder, trace_db):
    arm = evaluate(folder, trace_db)
    assert (arm["model"], arm["scored"]) == ("planner", 60)
    assert arm["official"]["mean"] == pytest.approx(0.9)
    assert 0 < arm["judges"]["efficiency"]["mean"] < 0.9


def test_frozen_lake(trace_db):
    need(find_spec("gymnasium"), "needs gymnasium")
    arm = evaluate(EXAMPLES / "frozen_lake", trace_db, "--metadata", "size=3")
    assert (arm["model"], arm["scored"]) == ("random", 20)


@pytest.mark.slow
def test_reasoning_gym(trace_db):
    need(find_spec("reasoning_gym"), "needs reasoning-gym")
    with ModelServer("No idea") as server:
        options = "--model", "m", "--inference-url", server.url, "--metadata", "dataset=gcd"
        arm = evaluate(EXAMPLES / "reasoning", trace_db, *options)
    assert (arm["scored"], arm["official"]["mean"], arm["usage"]["output_tokens"]) == (10, 0, 20)
    assert server.requests[0].body["max_tokens"] == 1024


@pytest.mark.parametrize("served", [False, True], ids=["in-process", "by URL"])
def test_banking77_on_a_real_model(served, model_url, shared_data, trace_db, monkeypatch):
    monkeypatch.setenv("BANKING77_DIR", str(shared_data / "banking77"))
    monkeypatch.setenv("ENVIRONMENT_API_KEY", "environment-key-for-tests")
    folder = EXAMPLES / "banking77"
    options = ["--model", "smollm2-135m", "--inference-url", model_url]
    options += ["--seeds", "0-19", "--metadata", "length=short", "--concurrency", "1"]
    with contextlib.ExitStack() as stack:
        if served:
            port = free_port()
            stack.enter_context(started("serve", "banking77", "--port", port, cwd=folder))
            wait_for_port(port)
            options += ["--url", f"http://127.0.0.1:{port}"]
        arm = evaluate(folder, trace_db, *options)

    count = arm["scored"]
    assert 0 < count == arm["planned"] == arm["judges"]["only_a_label"]["n"] < 20
    assert arm["official"]["mean"] > 0
    messages = sql(trace_db, "SELECT message_type, count(*) FROM messages GROUP BY 1")
    # Ten examples and the query.
    assert dict(messages) == {"system": count, "user": 11 * count, "assistant": 11 * count}
    [(calls, input_tokens, output_tokens)] = sql(
        trace_db,
        "SELECT count(*), sum(input_tokens), sum(output_tokens) FROM events "
        "WHERE event_type = 'cais' AND model_name = 'smollm2-135m'",
    )
    assert calls == count
    assert arm["usage"]["input_tokens"] == input_tokens > 100 * count
    assert arm["usage"]["output_tokens"] == output_tokens >= count


@pytest.mark.slow
def test_returns_desk_with_a_scripted_agent_and_customer(trace_db):
    def answer(request):
        last = request.body["messages"][-1]["content"]
        if "tools" not in request.body:
            number = re.search(r"A\d+", request.body["messages"][0]["content"])[0]
            return says(number if "number" in last else "I want my money back.")
        if not last.startswith("A1"):
            return says("What is the order number?")
        return says(tool_calls=[("refund", {"order": last})])

    with ModelServer(answer) as server:
        options = "--model", "generous", "--inference-url", server.url
        arm = evaluate(EXAMPLES / "returns", trace_db, *options)
    assert (arm["official"]["pass_hat_k"]["3"], arm["calls"]["made"]) == (0.5, 120)
    strict = "--replay", "latest", "--replay-only", "--set", "env_config.grading=procedure"
    arm = evaluate(EXAMPLES / "returns", trace_db, *strict)
    assert (arm["scored"], arm["official"]["mean"], arm["calls"]["replayed"]) == (30, 0, 120)


def test_returns_desk_on_a_real_model_is_killed_resumed_and_graded_anew(model_url, trace_db):
    folder, stored = EXAMPLES / "returns", "SELECT count(*) FROM run_calls"
    options = ["--model", "smollm2-135m", "--inference-url", model_url, "--seeds", "4-5"]
    options += ["--repeats", "1", "--max-tokens", "12", "--set", "roles.user.max_tokens=12"]
    evaluate(folder, trace_db, *options[:4], "--seeds", "0", *options[6:])
    [(before,)] = sql(trace_db, stored)
    with started("eval", *options, "--trace-db", trace_db, cwd=folder):
        wait_until(lambda: sql(trace_db, stored)[0][0] >= before + 2, "two calls", seconds=300)
    resumed = run_cli("resume", "--json", "--trace-db", trace_db, timeout=600)
    [arm] = strict_json(resumed.stdout)["arms"]
    assert (arm["scored"], arm["calls"]["replayed"] >= 2) == (2, True)
    strict = "--replay", "latest", "--replay-only", "--set", "env_config.grading=procedure"
    again = evaluate(folder, trace_db, *options, *strict)
    assert (again["calls"]["made"], again["calls"]["replayed"]) == (0, arm["calls"]["made"])
