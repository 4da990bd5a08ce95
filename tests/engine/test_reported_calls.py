"""What a run says of its model calls: tokens, prices, how replies ended, and why calls failed."""

import json
import re
import urllib.request

import pytest

from synth_ai import SynthError, evaluate, task_app
from tests.app_server import AppServer, scored
from tests.gateway.driving import ask, play
from tests.model_server import DONE, ModelServer, delta, document, refusal, says, stream
from tests.support import cli_json, exported, run_cli

USAGE = {"prompt_tokens": 90, "completion_tokens": 10}
ANSWER = document({"choices": [{"message": {"content": "4"}}], "usage": USAGE})


@task_app("asks", tasks=list(range(40)))
async def asks(task, policy):
    if policy.model == "baseline" or task in policy.config.get("skips", ()):
        return 0
    return (await policy.chat(str(task))).text == "4"


def with_own_client(report, url=None):
    @task_app("own", tasks=list(range(24)))
    def own(task, policy):
        messages = [{"role": "user", "content": "2+2?"}]
        address = url or policy.config["inference_url"]
        body = json.dumps({"messages": messages}).encode()
        with urllib.request.urlopen(f"{address}/chat/completions", body) as response:
            reply = json.load(response)
        said = {"role": "assistant", **reply["choices"][0]["message"]}
        return {"score": 1, **report(reply["usage"], [*messages, said])}

    return own


def run(app, server, **settings):
    return evaluate(app, **{"model": "m", "inference_url": server.url, "seeds": "all"} | settings)


@pytest.mark.slow
def test_an_apps_own_usage_messages_and_completion_are_read():
    app = with_own_client(lambda usage, said: {"usage": usage, "messages": said})
    judges = {"sees": lambda payload: (payload["completion"], len(payload["messages"])) == ("4", 2)}
    with ModelServer(ANSWER) as server:
        summary = run(app, server, budget_tokens=250, judges=judges)
        [arm] = summary.arms
        assert (len(server.requests), arm.usage.input_tokens, arm.judges["sees"].mean) == (
            3,
            270,
            1,
        )
        assert (exported()[0]["prompt"], summary.notes) == ("2+2?", [])
        run(with_own_client(lambda *_: {"completion": "four"}), server, seeds=0)
    assert exported()[0]["completion"] == "four"


@pytest.mark.parametrize("is_url_written_in", [False, True])
def test_usage_that_was_not_reported_is_unknown_and_a_budget_an_error(is_url_written_in):
    with ModelServer(ANSWER) as server:
        app = with_own_client(lambda *_: {}, server.url if is_url_written_in else None)
        for seeds in ("0", "all"):
            with pytest.raises(SynthError, match="no token counts"):
                run(app, server, budget_tokens=100, seeds=seeds)
        with pytest.raises(SynthError, match="no token counts"):
            evaluate(app, resume="latest")
        assert len(server.requests) == (4 if is_url_written_in else 2)
        usage = run(app, server, seeds=0).arms[0].usage
    assert (usage.input_tokens, usage.output_tokens, usage.cost_usd) == (None, None, None)


@pytest.mark.slow
def test_rollouts_that_call_no_model_do_not_trouble_a_budget():
    assert evaluate(asks, model="baseline", budget_tokens=100).arms[0].usage.input_tokens == 0
    with ModelServer(says("4", first=0.05)) as server:
        settings = {"budget_tokens": 10**6, "concurrency": 8}
        summary = run(asks, server, model=["baseline", "m"], **settings)
        assert [arm.usage.input_tokens for arm in summary.arms] == [None, 400]
        assert (summary.status, summary.notes[0][:19]) == ("complete", "baseline: No tokens")
        skips = {"skips": [0, *range(2, 38)]}
        assert run(asks, server, policy_config=skips, **settings).arms[0].usage.input_tokens == 30


@pytest.mark.parametrize(("stated", "total"), [(None, 10), (USAGE, 100)])
def test_stated_usage_is_added_to_the_policys_unless_it_is_the_policys(stated, total):
    @task_app("both", tasks=[0])
    async def both(task, policy):
        reply = await policy.chat("Hello")
        return {"score": 1, "usage": stated or reply.usage}

    with ModelServer() as server:
        assert run(both, server).arms[0].usage.input_tokens == total


def test_what_would_be_dropped_gets_a_warning(caplog):
    @task_app("odd", tasks=[0, 1])
    async def odd(task, policy):
        await policy.chat("Hello", inference_url="http://127.0.0.1:9")
        return {"score": 1, "metric": {"a": 1}, "usage": 7, "messages": 3}

    with ModelServer() as server:
        summary = run(odd, server)
    for words in ("`inference_url=`", "Did you mean `metrics`?", "`usage` is not", "`messages` is"):
        assert sum(words in note and "(2 rollouts)" in note for note in summary.notes) == 1
        assert caplog.text.count(words) == 1
    assert "inference_url" not in server.requests[0].body


@pytest.mark.slow
def test_replies_that_were_cut_blocked_or_left_open_are_counted(trace_db):
    script = [says("4", finish="length"), says("", finish="content_filter")]
    with ModelServer(*script, stream(delta(content="4"), DONE), "4") as server:
        [arm] = run(asks, server, seeds="0-3", trace_db=trace_db).arms
    assert vars(arm.replies) == {"cut_short": 1, "blocked": 1, "without_finish_reason": 1}
    for command in ("show", "show --seed 1", "export --format markdown", "export --format html"):
        assert "blocked by the provider" in run_cli(*command.split(), "--trace-db", trace_db).stdout


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("route", ["chat/completions", "responses"])
def test_a_refusal_that_ends_with_stop_counts_as_blocked_also_in_a_replay(route, is_streamed):
    def reply(name):
        if route == "responses":
            part = {"type": "refusal", name: "No."} if name == "refusal" else {"text": "No."}
            whole = {"status": "completed", "output": [{"type": "message", "content": [part]}]}
            events = [{"type": "response.completed", "response": whole}]
        else:
            whole = {"choices": [{"message": {name: "No."}, "finish_reason": "stop"}]}
            events = [delta(**{name: "No."}), delta("stop"), DONE]
        return stream(*events) if is_streamed else document(whole)

    def agent(policy):
        return [ask(policy, route, stream=is_streamed).status_code for _ in range(2)]

    with ModelServer(reply("refusal"), reply("content")) as server:
        first, seen = play(server, agent)
    again, _ = play(None, agent, replay=first.run_id, replay_only=True)
    assert seen == [[200, 200]]
    assert [each.arms[0].replies.blocked for each in (first, again)] == [1, 1]


def test_a_block_that_crashes_the_app_is_named_too():
    @task_app("parses", tasks=[0])
    async def parses(task, policy):
        return int((await policy.chat("2+2?")).text)

    with ModelServer(says("", finish="content_filter")) as server:
        assert run(parses, server).arms[0].replies.blocked == 1
    assert "content_filter" in run_cli("show", "--seed", 0).stdout


def test_maskings_are_counted(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", key := "Zq81xKw0Ty62LmPa93Vb")
    with AppServer(
        lambda seed, _: scored(1, completion=f"[redacted] {key * (seed < 2)}")
    ) as server:
        summary = evaluate(url=server.origin, model="m")
    assert summary.arms[0].maskings == 2
    assert "masked in 2 places" in str(summary)


@pytest.mark.slow
def test_cached_input_has_its_own_price_also_when_that_is_set_later(trace_db):
    reply = says("4", tokens=(1000, 100), prompt_tokens_details={"cached_tokens": 800})
    price = {"input": 10, "output": 20}
    with ModelServer(reply) as server:
        [arm] = run(asks, server, seeds=0, prices={"m": price}, trace_db=trace_db).arms
        assert arm.usage.cost_usd == pytest.approx(0.012)
        later = {"prices": {"m": price | {"cached_input": 1}}, "trace_db": trace_db}
        [arm] = evaluate(asks, resume="latest", seeds=1, **later).arms
    assert arm.usage.cost_usd == pytest.approx(2 * 0.0048)


@pytest.mark.slow
def test_budgets_see_upstream_cost_and_hidden_reasoning():
    byok = says("4", cost=0.05, is_byok=True, cost_details={"upstream_inference_cost": 0.95})
    with ModelServer(byok) as server:
        [arm] = run(asks, server, budget_usd=1).arms
    assert (arm.scored, arm.usage.cost_usd) == (1, 1)
    with ModelServer(says("4", tokens=(20, 10), total_tokens=1020)) as server:
        prices = {"m": {"input": 0, "output": 1000}}
        [arm] = run(asks, server, budget_tokens=1000, prices=prices).arms
    assert (arm.scored, arm.usage.output_tokens, arm.usage.cost_usd) == (1, 1000, pytest.approx(1))


def test_each_status_of_the_model_is_a_cause(trace_db):
    def answer(request):
        seed = int(request.prompt)
        return refusal(
            400 if seed == 0 else 429 if seed <= 10 else 500, f"No (req_{seed}x, {seed} s)"
        )

    with ModelServer(answer) as server:
        [arm] = run(asks, server, seeds="0-14", retries=0, trace_db=trace_db).arms
    found = [
        (cause.count, re.search(r"answered (\d+)", cause.message)[1]) for cause in arm.failures
    ]
    assert found == [(10, "429"), (4, "500"), (1, "400")]


@pytest.mark.parametrize(
    ("message", "counts"),
    [
        (lambda n: f"row {n} of 3f9a{n}c is empty" if n % 4 else "no such tool", [15, 5]),
        (lambda n: "no key 'a'" if n % 4 else "no key 'b'", [15, 5]),
        (lambda n: f"not a number: '{'x' * n}'", [20]),
        (lambda n: "common" if n > 9 else "x" * n, [10, 7, 1, 1, 1]),
    ],
)
def test_exceptions_of_one_type_are_apart_by_their_messages_up_to_a_few(message, counts):
    @task_app("raises", tasks=list(range(20)))
    async def raises(task, policy):
        raise ValueError(message(task))

    [arm] = evaluate(raises, seeds="all", retries=0, max_error_rate=1).arms
    assert [cause.count for cause in arm.failures] == counts
    assert cli_json("show")["arms"][0]["failures"][0]["count"] == counts[0]
