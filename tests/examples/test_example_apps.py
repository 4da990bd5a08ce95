"""Each example app, played through its routes by baselines and scripted models."""

import re
import runpy
from importlib.util import find_spec

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai import SynthError
from tests.decorator.driving import get, roll, roll_many
from tests.model_server import ModelServer
from tests.support import ROOT, need


def load(name):
    return runpy.run_path(str(ROOT / "examples" / name / f"{name}_app.py"))


LANTERNS = load("lanterns")


def mean_score(app, seeds, **settings):
    return sum(each["metrics"]["mean_return"] for each in roll_many(app, seeds, **settings)) / len(
        seeds
    )


@given(st.integers())
def test_every_lanterns_puzzle_can_be_won_in_time(seed):
    task = LANTERNS["make_puzzle"](seed)
    assert task == LANTERNS["make_puzzle"](seed)
    reachable = {task["hidden"]["dark"]}
    for _ in range(task["shortest"]):
        assert 0 not in reachable
        reachable = {dark ^ flips for dark in reachable for flips in task["hidden"]["wiring"]}
    assert 0 in reachable
    assert task["shortest"] <= task["pulls"]


@pytest.mark.slow
def test_better_lanterns_baselines_score_higher_and_none_is_perfect():
    random, greedy, planner = (
        mean_score(LANTERNS["lanterns"], range(90), model=name)
        for name in ("random", "greedy", "planner")
    )
    assert 0 < random < greedy < planner < 1


def test_a_model_plays_lanterns():
    task = LANTERNS["make_puzzle"](0)
    winning = LANTERNS["shortest_solution"](
        dict(enumerate(task["hidden"]["wiring"])), task["hidden"]["dark"]
    )
    moves = [f"I could pull 9, but no. **Pull lever {lever + 1}**" for lever in winning]
    with ModelServer("No idea.", *moves) as server:
        reply = roll(LANTERNS["lanterns"], model="m", inference_url=server.url)
    assert reply["metrics"]["mean_return"] == 1
    assert reply["metrics"]["details"]["metrics"] == {
        "pulls_used": len(moves) + 1,
        "invalid_moves": 1,
    }
    assert "named no lever" in server.requests[1].prompt
    assert len(reply["pipeline_metadata"]["messages"]) == 1 + 2 * (len(moves) + 1)

    with ModelServer("No idea.") as server:
        reply = roll(LANTERNS["lanterns"], model="m", inference_url=server.url, max_llm_calls=2)
    assert (reply["metrics"]["mean_return"], len(server.requests)) == (0, 2)


@pytest.mark.slow
def test_reasoning_gym_scores_with_its_own_verifiers():
    need(find_spec("reasoning_gym"), "needs reasoning-gym")
    example = load("reasoning")
    answers = {each["question"]: each["answer"] for each in map(example["make_puzzle"], range(10))}
    assert len(answers) == 10
    with ModelServer(lambda request: f"So <answer>{answers[request.prompt]}</answer>") as server:
        assert mean_score(example["solve"], range(10), inference_url=server.url) == 1
    with ModelServer("I give up.") as server:
        assert mean_score(example["solve"], range(10), inference_url=server.url) == 0
    assert get(example["solve"], "/task_info?seed=3")["task_metadata"]["dataset"] == "gcd"


def way_to_the_goal(request):
    """A player that reads the map from the prompt, and searches it."""
    cells = {
        (row, column): cell
        for row, line in enumerate(request.prompt.splitlines())
        for column, cell in enumerate(line.split())
    }
    queue = [(place, []) for place, cell in cells.items() if cell == "@"]
    for (row, column), moves in queue:
        for move, (down, right) in {
            "left": (0, -1),
            "down": (1, 0),
            "right": (0, 1),
            "up": (-1, 0),
        }.items():
            place = (row + down, column + right)
            cell = cells.pop(place, "H")
            if cell == "G":
                return [*moves, move][0]
            if cell != "H":
                queue.append((place, [*moves, move]))
    raise AssertionError("the lake has no way across")


def test_frozen_lake():
    need(find_spec("gymnasium"), "needs gymnasium")
    cross = load("frozen_lake")["cross"]
    assert 0 < mean_score(cross, range(30)) < 0.5
    with ModelServer(way_to_the_goal) as server:
        assert mean_score(cross, range(6), model="m", inference_url=server.url) == 1


@pytest.fixture
def invented_queries(tmp_path, monkeypatch):
    train = "text,category\n" + "".join(f"{a} {n},{a}\n" for a in ("pin", "fee") for n in range(3))
    (tmp_path / "train.csv").write_text(train)
    test = '\ufefftext,category\r\n"\nMy pin, please",pin\r\nNew pin,pin\r\nA fee?,fee\r\n\r\n'
    (tmp_path / "test.csv").write_text(test, encoding="utf-8")
    monkeypatch.setenv("BANKING77_DIR", str(tmp_path))
    monkeypatch.setenv("BANKING77_INTENTS", "all")


def test_banking77_asks_with_examples_from_the_training_file(invented_queries):
    classify = load("banking77")["classify"]
    with ModelServer("Pin.", "fee or pin", "fee") as server:
        replies = [roll(classify, seed, inference_url=server.url) for seed in range(3)]
    assert [each["metrics"]["mean_return"] for each in replies] == [1, 0, 0]
    assert [message["content"] for message in server.requests[0].body["messages"][1:]] == [
        *("pin 0", "pin", "fee 0", "fee", "pin 1", "pin", "fee 1", "fee"),
        "My pin, please",
    ]
    assert replies[1]["trajectories"][0]["steps"][0]["obs"]["prompt"] == "A fee?"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Set BANKING77_DIR"),
        ("text;category\na;pin\n", "must start with the line text,category"),
        ("text,category\na,pin\nb\n", "row 3"),
        ("text,category\na,other\n", "not in both train.csv and test.csv: ['other']"),
    ],
)
def test_banking77_says_what_is_wrong_with_its_files(invented_queries, tmp_path, content, message):
    (tmp_path / "test.csv").unlink()
    if content:
        (tmp_path / "test.csv").write_text(content)
    with pytest.raises(SynthError, match=re.escape(message)):
        load("banking77")
