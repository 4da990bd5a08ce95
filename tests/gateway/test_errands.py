"""Embeddings and token counts, which are recorded but are no turns."""

from pathlib import Path

import pytest

from synth_ai import SynthError, evaluate, task_app
from tests.gateway.driving import ASKED, ask, client_of, play
from tests.gateway.vendor import speaks
from tests.model_server import ModelServer, delta, document, refusal, stream
from tests.sdk.test_serve import serving
from tests.support import cli_json, exported, run_cli

COUNTS = ["messages/count_tokens", "responses/input_tokens"]
PRICES = {"m": {"input": 1e6, "output": 1e6}, "vectors": {"input": 1e5, "output": 0}}
APP = """
import httpx
from synth_ai import task_app

@task_app("search", tasks=list(range(3)))
def search(task, policy):
    headers = {"Authorization": f"Bearer {policy.api_key}"}
    asked = {"model": "vectors", "input": ["a", "b"]}
    reply = httpx.post(f"{policy.base_url}/embeddings", json=asked, headers=headers, verify=False)
    return policy.chat_sync(f"Near {reply.json()['data'][1]['embedding']}?").text == "Near [1.5]?"
"""


def vendor(request):
    if request.path.endswith("embeddings"):
        data = [{"index": n, "embedding": [n + 0.5]} for n in range(len(request.body["input"]))]
        return document({"data": data, "usage": {"prompt_tokens": 20, "total_tokens": 20}})
    if request.path.endswith("_tokens"):
        return document({"input_tokens": 77})
    return speaks(request.prompt)


def embed(policy, **fields):
    with client_of(policy) as client:
        return client.post("embeddings", json={"model": "vectors", "input": ["a", "b"], **fields})


def count(policy, route):
    with client_of(policy) as client:
        return client.post(route, json={"model": "written-in", **ASKED[route.partition("/")[0]]})


@pytest.mark.slow
def test_embeddings_keep_their_model_and_are_paid_for_and_replayed_outside_the_conversation():
    def agent(policy):
        return embed(policy).json(), ask(policy).status_code, embed(policy, stream=True).status_code

    chosen = {"temperature": 0.3, "prices": PRICES, "policy_config": {"max_llm_calls": 1}}
    with ModelServer(vendor) as server:
        run, [seen] = play(server, agent, **chosen)
    assert (seen[0]["data"][1]["embedding"], *seen[1:]) == ([1.5], 200, 400)
    assert server.requests[0].body == {"model": "vectors", "input": ["a", "b"]}
    usage = run.arms[0].usage
    assert (usage.input_tokens, usage.output_tokens, usage.cost_usd) == (30, 3, pytest.approx(15))
    assert usage.roles["policy embeddings"].cost_usd == pytest.approx(2)
    assert len(exported("--format", "chat")[0]["messages"]) == 2
    [shown] = cli_json("show", "--seed", 0)["rollouts"]
    assert (len(shown["threads"]), shown["notes"][-1]) == (1, "1 call for embeddings: 1")
    assert '"embedding"' in run_cli("show", "--seed", 0, "--call", 1).stdout

    again, replayed = play(None, agent, replay=run.run_id, replay_only=True, **chosen)
    assert (replayed, again.arms[0].calls.replayed) == ([seen], 2)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["process", "served", "recorded"])
def test_embeddings_are_counted_once_wherever_the_app_runs(where, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVIRONMENT_API_KEY", "app-key-7Hq2x9Lw83")
    Path("search.py").write_text(APP)
    with ModelServer(vendor) as server:
        chosen = {"model": ["m", "n"], "inference_url": server.url, "repeats": 2, "seeds": "0-2"}
        if where == "process":
            run = evaluate("search.py", processes=1, **chosen)
        else:
            with serving(tmp_path, "serve", "search.py") as app:
                run = evaluate(url=app.url, record_calls=where == "recorded", **chosen)
    assert len(server.requests) == 24
    for arm in run.arms:
        assert (arm.official.mean, arm.calls.made, arm.usage.input_tokens) == (1, 12, 180)
        assert (arm.usage.roles["policy embeddings"].input_tokens, arm.warnings) == (120, {})


def test_a_budget_halts_an_agent_that_only_embeds():
    def agent(policy):
        while embed(policy).is_success:
            pass

    with ModelServer(vendor) as server:
        run, _ = play(server, agent, budget_tokens=50)
    assert (len(server.requests), run.arms[0].scored) == (3, 0)


@pytest.mark.parametrize("is_named", [False, True])
def test_a_model_that_no_call_uses_gets_a_warning(is_named):
    with ModelServer(vendor) as server:
        run, _ = play(
            server, lambda policy: embed(policy, **{"model": policy.model} if is_named else {})
        )
    assert any("to the model `m`" in note for note in run.notes) != is_named
    assert run.arms[0].usage.input_tokens == 20


def test_the_warning_names_the_role_and_is_not_for_a_rollout_that_failed_first():
    def agent(policy):
        embed(policy.role("embed")), embed(policy)
        assert len(server.requests) > 2
        ask(policy)

    with ModelServer(vendor) as server:
        run, _ = play(
            server, agent, roles={"embed": {"model": "e"}}, seeds="0-1", retries=0, concurrency=1
        )
    [(warning, rollouts)] = run.arms[0].warnings.items()
    assert ('`policy.role("embed").model`' in warning, rollouts, run.arms[0].failed) == (True, 1, 1)


def test_a_budget_names_embeddings_that_came_without_their_tokens():
    server = ModelServer(document({"data": []}))
    with server, pytest.raises(SynthError, match=r"no token counts came with .*embeddings"):
        play(server, embed, prices=PRICES, budget_usd=99)


def test_an_agent_that_cannot_do_without_a_token_count_stops_the_run_at_once():
    server = ModelServer(refusal(404, "Not Found"))
    with server, pytest.raises(SynthError, match="does not offer token counts"):
        play(server, lambda policy: count(policy, COUNTS[0]).raise_for_status())
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("broken", "order"), [("embeddings", (embed, ask)), ("completions", (ask, embed))]
)
def test_an_answer_of_one_kind_does_not_hide_an_outage_of_the_other(broken, order):
    def answer(request):
        return refusal(503) if request.path.endswith(broken) else vendor(request)

    with ModelServer(answer) as server:
        run, _ = play(server, lambda policy: [call(policy) for call in order], retries=0)
    assert [cause.kind for cause in run.arms[0].failures] == ["model_error"]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (document({"choices": []}), "no `data`"),
        (stream(delta("stop", content="Hi")), "streamed a reply"),
    ],
)
def test_a_reply_that_holds_no_embeddings_fails_the_rollout(reply, said):
    with ModelServer(reply) as server:
        run, _ = play(server, embed, retries=0)
    assert said in run.arms[0].failures[0].message


def test_a_server_that_cannot_embed_stops_the_run():
    server = ModelServer(refusal(501, "start it with --embeddings"))
    with server, pytest.raises(SynthError, match=r"does not offer embeddings.*--embeddings"):
        play(server, embed)
    assert len(server.requests) == 1


@pytest.mark.parametrize("route", COUNTS)
def test_a_token_count_is_of_the_arms_model_and_hint_and_is_free(route, monkeypatch):
    monkeypatch.setenv("INFERENCE_API_KEY", "real-key-5kQ2x9Lw83")
    chosen = {"temperature": 0.3, "policy_config": {"system_hint": "Be brief."}, "budget_usd": 99}
    with ModelServer(vendor) as server:
        run, [(counted, _)] = play(
            server, lambda policy: (count(policy, route), ask(policy)), prices=PRICES, **chosen
        )
    sent = server.requests[0]
    assert (sent.path, sent.body["model"]) == (f"/v1/{route}", "m")
    assert "Be brief." in str(sent.body) and "temperature" not in sent.body
    assert (
        ("x-api-key" in sent.headers)
        == ("anthropic-version" in sent.headers)
        == (route == COUNTS[0])
    )
    assert (counted.json(), run.arms[0].usage.cost_usd) == ({"input_tokens": 77}, 13)


@pytest.mark.slow
def test_an_agent_may_do_without_a_token_count_also_in_a_replay():
    def agent(policy):
        return ask(policy).status_code, count(policy, COUNTS[0]).status_code

    with ModelServer(speaks("8"), refusal(404, "Not Found")) as server:
        run, first = play(server, agent)
    assert "does not offer token counts" in run_cli("show", "--seed", 0).stdout
    again, second = play(None, agent, replay=run.run_id, replay_only=True)
    assert first == second == [(200, 404)]
    assert run.arms[0].scored == again.arms[0].scored == 1


@pytest.mark.parametrize("is_chat_up", [False, True])
def test_an_outage_of_token_counts_costs_a_rollout_only_if_no_answer_follows(is_chat_up):
    def agent(policy):
        assert count(policy, COUNTS[0]).status_code == 200
        if count(policy, COUNTS[0]).is_success or is_chat_up:
            ask(policy)

    def answer(request):
        is_down = len(server.requests) > 1 and request.path.endswith("_tokens")
        return refusal(503) if is_down else vendor(request)

    with ModelServer(answer) as server:
        run, _ = play(server, agent, retries=1, prices=PRICES)
    [arm] = run.arms
    assert (arm.scored, [cause.kind for cause in arm.failures]) == (
        (1, []) if is_chat_up else (0, ["model_error"])
    )
    assert any("for token counts was refused (503)" in note for note in run.notes) == is_chat_up


@pytest.mark.parametrize("then_crashes", [False, True])
def test_a_refused_embedding_is_told_of_and_is_not_blamed_for_a_later_crash(then_crashes):
    def agent(policy):
        embed(policy), ask(policy)
        return {}["key"] if then_crashes else None

    with ModelServer(refusal(400, "too long"), speaks("8")) as server:
        run, _ = play(server, agent)
    assert [cause.kind for cause in run.arms[0].failures] == ["KeyError"] * then_crashes
    assert any("for embeddings was refused (400)" in note for note in run.notes) != then_crashes


def test_extra_body_goes_to_embeddings_of_its_own_model_and_to_counts_where_it_shapes_the_input():
    def agent(policy):
        embed(policy), embed(policy.role("embeddings")), count(policy, COUNTS[0])

    roles = {"embeddings": {"model": "vectors", "extra_body": {"dimensions": 8}}}
    extra = {"extra_body": {"thinking": {"type": "adaptive"}, "top_k": 3}}
    with ModelServer(vendor) as server:
        run, _ = play(server, agent, roles=roles, policy_config=extra)
    added = [each.body.keys() & {"dimensions", "thinking", "top_k"} for each in server.requests]
    assert added == [set(), {"dimensions"}, {"thinking"}]
    assert sorted(run.arms[0].usage.roles) == [
        "embeddings",
        "policy embeddings",
        "policy token counts",
    ]


@pytest.mark.parametrize(("stated", "total"), [(20, 50), (30, 50), (50, 50), (7, 57)])
def test_usage_that_an_agent_adds_up_itself_is_not_counted_again(stated, total):
    @task_app("adds", tasks=[0])
    def adds(task, policy):
        embed(policy), ask(policy), ask(policy), ask(policy.role("user"))
        outputs = {20: 6, 30: 9, 50: 9, 7: 1}
        return {"score": 1, "usage": {"input_tokens": stated, "output_tokens": outputs[stated]}}

    with ModelServer(vendor) as server:
        run = evaluate(adds, model="m", inference_url=server.url, roles={"user": {"model": "u"}})
    assert run.arms[0].usage.input_tokens == total


@pytest.mark.parametrize(
    ("agent", "is_whole"),
    [
        (embed, False),
        (lambda policy: ask(policy.role("user")), False),
        (lambda policy: (embed(policy), ask(policy)), True),
        (lambda policy: embed(policy, model=policy.model), True),
    ],
    ids=["embeds", "asks a role", "embeds and asks", "embeds with the model"],
)
def test_a_cost_without_any_call_to_the_model_under_test_is_a_lower_bound(agent, is_whole):
    with ModelServer(vendor) as server:
        run, _ = play(server, agent, prices=PRICES, roles={"user": {"model": "m"}})
    assert run.arms[0].cost.is_whole == is_whole
    assert any("lower bounds" in note for note in run.notes) != is_whole


def test_only_the_arm_that_goes_round_the_gateway_has_a_lower_bound():
    def agent(policy):
        return embed(policy), policy.model == "m" and ask(policy)

    with ModelServer(vendor) as server:
        run, _ = play(server, agent, model=["m", "n"], repeats=2, prices=PRICES)
    costs = [(arm.cost.usd, arm.cost.is_whole) for arm in run.arms]
    assert costs == [(pytest.approx(30), True), (pytest.approx(4), False)]
