import shlex
import subprocess
from pathlib import Path

import pytest

from synth_ai import SynthError, evaluate
from tests.calls.episodes import Counting, settings, write_app
from tests.model_server import ModelServer, says
from tests.support import COMMAND, cli_json, exported, run_cli

PRICES = {"m": {"input": 1000, "output": 0}}
ANSWER = "int(reply.text)"
DELETE = ("runs", "delete", "first")
JUDGE = {"name": "kind", "builtin": "llm", "prompt": "Is it kind?", "model": "critic"}


def by_slot(*reference):
    return {
        (it["arm"], it["seed"], it["repeat"]): it["official_score"] for it in exported(*reference)
    }


def calls_of(document):
    return [(arm["calls"]["made"], arm["calls"]["replayed"]) for arm in document["arms"]]


@pytest.mark.slow
def test_other_grading_costs_no_call_and_each_repeat_keeps_its_own_reply():
    write_app(ANSWER, edits={" repeat {episode.repeat}": ""})
    with ModelServer(model := Counting()) as server:
        chosen = settings(server, seeds="0-99", repeats=3, concurrency=8, prices=PRICES)
        first = evaluate("talk.py", **chosen)
        write_app(f"-{ANSWER}", edits={" repeat {episode.repeat}": ""})
        flags = ("--set", "prices.m={input=1000,output=0}", "--budget-tokens", "1")
        done = run_cli("eval", "talk.py", "--replay", "latest", "--concurrency", "8", *flags)
    assert f"As in run {first.run_id}: seeds 0-99, repeats 3, model m" in done.stderr
    assert "Calls: 0 made, 300 replayed, which saved 3,300 tokens and $3.00." in done.stdout
    before = by_slot(first.run_id)
    assert (model.billed, sorted(before.values())) == (300, list(range(1, 301)))
    run_cli("runs", "delete", first.run_id)
    assert by_slot() == {slot: -score for slot, score in before.items()}
    again = cli_json("eval", "talk.py", "--replay", "latest", "--replay-only", "--concurrency", "8")
    assert (calls_of(again), again["arms"][0]["usage"]["input_tokens"]) == ([(0, 300)], 0)


@pytest.mark.slow
def test_only_what_is_new_is_sent_and_an_arm_takes_its_namesakes_answers():
    write_app(ANSWER)
    with ModelServer(model := Counting()) as server:
        evaluate("talk.py", name="one", seeds="0-1", arms={"a": {}, "b": {}}, **settings(server))
        arms = {"b": {}, "a": {}, "twin": {}, "warm": {"temperature": 1}}
        second = evaluate("talk.py", replay="one", arms=arms, seeds="0-2", **settings(server))
    assert calls_of(second.to_dict()) == [(1, 2), (1, 2), (1, 2), (3, 0)]
    before, after = by_slot("one"), by_slot()
    assert {slot: after[slot] for slot in before} == before
    assert (after["twin", 0, 0], model.billed) == (before["a", 0, 0], 10)
    assert "No call was replayed from run" in str(second)


def test_judges_are_replayed_and_neither_server_nor_key_is_needed(monkeypatch):
    write_app()
    monkeypatch.setenv("MODEL_KEY", "model-key-5kQ2x9")
    verdicts = iter([1, 0, 1, 1])

    def answer(request):
        is_judge = request.body["model"] == "critic"
        return says(f'{{"reason": "so", "score": {next(verdicts)}}}' if is_judge else "Hello")

    with ModelServer(answer) as server:
        chosen = settings(server, seeds="0-3", judges=[JUDGE], api_key_env="MODEL_KEY")
        first = evaluate("talk.py", **chosen)
    monkeypatch.delenv("MODEL_KEY")
    second = evaluate("talk.py", replay="latest", replay_only=True, **chosen)
    assert [run.arms[0].judges["kind"].mean for run in (first, second)] == [0.75, 0.75]
    assert (second.status, calls_of(second.to_dict())) == ("complete", [(0, 8)])


@pytest.mark.slow
def test_a_miss_fails_the_rollout_and_shows_where_the_request_differs():
    write_app()
    with ModelServer(model := Counting()) as server:
        evaluate("talk.py", seeds="0-1", **settings(server, turns=2))
        careless = "try:\n            reply = await policy.chat(messages)\n        "
        careless += "except Exception:\n            return 0"
        write_app(
            edits={"turn {turn}:": "step {turn}:", "reply = await policy.chat(messages)": careless}
        )
        flags = ("--replay", "latest", "--replay-only", "--set", "env_config.turns=2")
        shown = run_cli("eval", "talk.py", *flags, expect=3).stdout
    assert ("`messages[2].content`: 'step 0" in shown, "for 'turn 0" in shown) == (True, True)
    assert (model.billed, list(by_slot().values())) == (4, [None, None])


@pytest.mark.slow
def test_the_advice_after_a_miss_pays_for_what_is_missing():
    write_app()
    with ModelServer(model := Counting()) as server:
        evaluate("talk.py", seeds="0-1", **settings(server))
        flags = ("--replay", "latest", "--replay-only", "--seeds", "0-2")
        said = run_cli("eval", "talk.py", *flags, expect=3).stderr
        done = cli_json(*shlex.split(said.partition("To go on: synth-ai ")[2]))
    assert (done["status"], calls_of(done), model.billed) == ("complete", [(1, 2)], 3)
    assert "Some calls were not replayed from run" in done["notes"][-1]


@pytest.mark.slow
def test_a_run_cannot_be_deleted_while_an_unfinished_one_replays_it():
    write_app()
    with ModelServer(model := Counting()) as server:
        evaluate("talk.py", name="first", seeds="5-9", **settings(server))
        second = evaluate("talk.py", replay="first", seeds="0-9", budget_tokens=1)
        assert f"Run {second.run_id} is unfinished" in run_cli(*DELETE, expect=1).stderr
        evaluate(resume="latest", budget_tokens=1000)
    run_cli(*DELETE)
    assert model.billed == 10


@pytest.mark.slow
def test_the_command_that_replays_has_every_seed_that_resumes_added():
    write_app()
    with ModelServer(model := Counting()) as server:
        evaluate("talk.py", seeds="0-1", **settings(server))
        evaluate(resume="latest", seeds="4")
        write_app("0")
        said = run_cli("resume", "--seeds", "7", expect=1).stderr
        run_cli(*shlex.split(said.partition("new calls: synth-ai ")[2]))
    assert ([seed for _, seed, _ in by_slot()], model.billed) == ([0, 1, 4, 7], 4)


@pytest.mark.slow
def test_the_model_client_is_loaded_before_the_first_rollout_is_timed():
    write_app(
        "LOADED",
        edits={"    messages = [": "    LOADED = 'aiohttp' in sys.modules\n    messages = ["},
    )
    Path("talk.py").write_text("import sys\n" + Path("talk.py").read_text())
    with ModelServer("yes") as server:
        flags = ("--seeds", "0", "--model", "m", "--inference-url", server.url, "--fail-under", "1")
        subprocess.run([*COMMAND, "eval", "talk.py", *flags], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["resume", "rescore"])
@pytest.mark.parametrize("has_judge", [False, True])
def test_a_changed_app_is_given_the_command_that_replays_it(command, has_judge):
    write_app(ANSWER)
    judge = '[[eval.judges]]\nname = "digit"\nbuiltin = "regex"\npattern = "[12]"\n'
    Path("eval.toml").write_text('[eval]\napp_id = "talk.py"\nseeds = "0-9"\n' + judge * has_judge)
    with ModelServer(model := Counting()) as server:
        flags = ("--seeds", "7", "--model", "a", "--model", "b", "--inference-url", server.url)
        more = ("--temperature", "0.5", "--set", "env_config.turns=2", "--set", "system_hint=it's")
        run_cli("eval", *flags, *more, "--trace-db", "own.db")
        before = by_slot("--trace-db", "own.db")
        write_app(f"-{ANSWER}")
        code = 0 if has_judge and command == "rescore" else 1
        said = run_cli(command, "--trace-db", "own.db", expect=code).stderr
        [line] = [line for line in said.splitlines() if "--replay" in line]
        again = cli_json(*shlex.split(line.partition(": synth-ai ")[2]))
    assert (calls_of(again), model.billed) == ([(0, 2), (0, 2)], 4)
    assert by_slot("--trace-db", "own.db") == {slot: -score for slot, score in before.items()}


def test_what_cannot_be_replayed_is_refused_before_anything_is_paid_for():
    write_app()
    with ModelServer(model := Counting()) as server:
        evaluate("talk.py", name="silent", seeds=0, **settings(server, turns=0))
        evaluate("talk.py", name="two", seeds=0, **settings(server, model=["a", "b"]))
        for given, message in (
            ({"replay": "silent"}, "no stored model calls"),
            ({"replay": "two"}, "which of them to replay: a, b"),
            ({"replay": "two", "url": server.url}, "makes its own calls"),
            ({"replay_only": True}, "needs a run to answer from"),
        ):
            with pytest.raises(SynthError, match=message):
                evaluate("talk.py", **given)
    assert model.billed == 2


@pytest.mark.slow
def test_a_new_judge_on_a_replay_is_told_apart_and_can_be_paid_for_afterwards():
    write_app("1")
    Path("graded.toml").write_text('[[eval.judges]]\nname = "q"\nbuiltin = "llm"\nprompt = "Good?"')
    with ModelServer(says('{"reason": "fine", "score": 1}', tokens=(9, 1))) as server:
        evaluate("talk.py", **settings(server, 1, name="first"))
        again = settings(server, 1, config="graded.toml", replay="first")
        assert "Only judges' calls were not replayed" in str(evaluate("talk.py", **again))
        evaluate("talk.py", **again, replay_only=True)
        advice = run_cli("rescore", expect=3).stderr.partition("To go on: synth-ai ")[2]
        run_cli(*advice.split())
    assert {row["judge_scores"]["q"] for row in exported()} == {1}
