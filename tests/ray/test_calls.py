"""Model calls made on workers are stored, replayed and budgeted by the driver."""

import os
from pathlib import Path

import pytest

from synth_ai import evaluate
from tests.calls.episodes import Counting, settings, write_app
from tests.calls.test_log import VERDICT, kill_again_and_again
from tests.calls.test_roles import PRICES
from tests.gateway.vendor import speaks
from tests.model_server import ModelServer, refusal
from tests.support import exported, query

TURN = "        reply = await policy.chat(messages)\n"


def test_a_budget_halts_episodes_and_a_resume_and_a_replay_pay_for_nothing_twice(cluster):
    write_app("int(reply.text)")
    with ModelServer(model := Counting()) as server, ModelServer(VERDICT) as grader:
        judge = {"name": "j", "builtin": "llm", "prompt": "Good?", "inference_url": grader.url}
        chosen = settings(server, 20, seeds="0-3", concurrency=4, judges=[judge])
        chosen |= {"ray": cluster.address, "workers": 1}
        [arm] = evaluate("talk.py", budget_tokens=220, **chosen).arms
        assert 220 <= 11 * model.billed < 220 + 11 * 4
        assert (arm.pending, arm.calls.made) == (4, halted_at := model.billed)
        [arm] = evaluate(resume="latest", budget_tokens="none").arms
        assert (arm.scored, arm.calls.made, arm.calls.replayed) == (4, 84, halted_at)
        assert (arm.usage.input_tokens, arm.judges["j"].usage.input_tokens) == (800, 380)
        scores = [each["official_score"] for each in exported()]
        [arm] = evaluate("talk.py", replay="latest", replay_only=True, **chosen).arms
    assert (arm.calls.made, arm.calls.replayed, arm.judges["j"].n) == (0, 84, 4)
    assert (model.billed, len(grader.requests)) == (80, 4)
    assert [each["official_score"] for each in exported()] == scores


def test_a_role_has_its_own_key_and_price(cluster, monkeypatch):
    monkeypatch.setenv("AGENT", "agent-key-5kQ2x9")
    monkeypatch.setenv("SSH_SIM", "sim-key-8Lw3z7")  # Such a name is sent only if it is a key's.
    write_app(edits={TURN: f"        await policy.role('user').chat('Hi')\n{TURN}"})
    with ModelServer(Counting()) as server, ModelServer(Counting()) as other:
        user = {"model": "sim", "inference_url": other.url, "api_key_env": "SSH_SIM"}
        chosen = settings(server, 2, roles={"user": user}, api_key_env="AGENT", prices=PRICES)
        [arm] = evaluate("talk.py", seeds=0, ray=cluster.address, workers=1, **chosen).arms
    for which, key in ((server, "agent-key-5kQ2x9"), (other, "sim-key-8Lw3z7")):
        assert [each.headers["authorization"] for each in which.requests] == [f"Bearer {key}"] * 2
    assert (arm.usage.cost_usd, arm.usage.roles["user"].cost_usd) == pytest.approx((0.0202, 0.0002))


def test_an_episode_whose_worker_crashes_goes_on_from_its_calls(cluster, tmp_path):
    once = str(tmp_path / ".once")
    crash = (
        f"        if turn == 3 and (task == 1 or not os.path.exists({once!r})):\n"
        f"            os.makedirs({once!r}, exist_ok=True), os._exit(9)\n"
    )
    grade = "sum(int(each['content']) for each in messages[1::2])"
    write_app(grade, edits={TURN: crash + TURN, "from synth": "import os\nfrom synth"})
    with ModelServer(model := Counting()) as server:
        chosen = settings(server, 5, seeds="0-1", concurrency=1)
        [arm] = evaluate("talk.py", ray=cluster.address, workers=1, **chosen).arms
    assert (model.billed, arm.calls.made, arm.calls.replayed) == (8, 8, 6)
    went_on, crashed = exported()
    assert (went_on["official_score"], went_on["input_tokens"], went_on["attempts"]) == (15, 50, 1)
    assert "exited with 9" in str(crashed["error"])
    assert query("SELECT sum(input_tokens) FROM run_calls WHERE status = 'made'") == [(80,)]


AGENT = """
import httpx
from synth_ai import task_app

@task_app("agent", tasks=list(range(3)))
def agent(task, policy):
    headers, body = {"X-Api-Key": policy.api_key}, {"input": f"Task {task}", "stream": True}
    address = policy.config["inference_url"] if task else policy.base_url
    return "Paris" in httpx.post(f"{address}/responses", json=body, headers=headers).text
"""


def test_an_agent_on_a_worker_has_a_gateway_there(cluster):
    Path("agent.py").write_text(AGENT)
    with ModelServer(refusal(503, retry_after=0), speaks("Paris")) as server:
        chosen = settings(server, seeds="0-2", record_calls=True, ray=cluster.address, workers=1)
        [arm] = evaluate("agent.py", **chosen).arms
    assert (arm.official.mean, arm.calls.made, arm.usage.input_tokens) == (1, 3, 30)
    [arm] = evaluate("agent.py", replay="latest", replay_only=True, **chosen).arms
    assert (arm.official.mean, arm.calls.replayed, arm.warnings) == (1, 3, {})


def test_kills_cost_only_the_calls_in_flight(ray_folder, trace_db):
    """SYNTH_TEST_KILLS=50 makes it the full trial, with episodes of 200 turns."""
    kills = int(os.environ.get("SYNTH_TEST_KILLS", 2))
    flags = ("--ray", "local", "--workers", 2)
    kill_again_and_again(kills, min(20 * kills, 200), 8, 4, trace_db, flags)
