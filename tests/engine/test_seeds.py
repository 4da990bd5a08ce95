"""Which seeds a run takes."""

import pytest

from synth_ai import SynthError, evaluate, task_app
from synth_ai.engine import filters
from tests.app_server import AppServer
from tests.support import query

TASKS = [
    {"level": ("Easy", "hard")[n % 2], "n": n, "big": n > 5, 'odd "key"': "x'y", "parts": [n]}
    for n in range(10)
]


@task_app("numbers", tasks={"train": TASKS, "test": TASKS[:3]})
async def numbers(task, policy, episode):
    return episode.repeat


def chosen(app=numbers, **settings):
    run = evaluate(app, **settings).run_id
    slots = query(f"SELECT seed FROM run_slots WHERE run_id = '{run}' ORDER BY position")
    return [seed for (seed,) in slots]


@pytest.mark.parametrize(
    ("settings", "seeds"),
    [
        ({}, [0, 1, 2, 3, 4]),
        ({"split": "test"}, [0, 1, 2]),
        ({"seeds": "all"}, list(range(10))),
        ({"seeds": [9, "2-3", -2]}, [9, 2, 3, 8]),
        ({"seeds": range(2, 4)}, [2, 3]),
        ({"limit": 7}, list(range(7))),
        ({"metadata": {"level": "EASY"}}, [0, 2, 4, 6, 8]),
        ({"metadata": ["big=true", "level=hard"]}, [7, 9]),
        ({"metadata": "level=hard", "seeds": "9,0-3"}, [9, 1, 3]),
        ({"metadata": "level=hard", "limit": 2}, [1, 3]),
        ({"metadata_sql": "SELECT n, seed FROM tasks WHERE n >= 8 ORDER BY n DESC"}, [8, 9]),
        ({"metadata_sql": {"query": "SELECT n + 8 FROM tasks"}, "metadata": "n=9"}, [9]),
        ({"metadata_sql": """SELECT min(seed) FROM tasks WHERE "odd ""key\"\"" = 'x''y'"""}, [0]),
    ],
)
def test_the_seeds_chosen(settings, seeds):
    assert chosen(**settings) == seeds


@pytest.mark.slow
def test_a_sample_is_seeded_and_drawn_from_the_whole_set():
    sample = chosen(sample=4)
    assert len(set(sample)) == 4
    assert max(sample) > 4
    assert sample == chosen(sample=4) != chosen(sample=4, sample_seed=1)


def test_a_seed_listed_twice_is_a_second_repeat():
    [arm] = evaluate(numbers, seeds="3,4,3").arms
    assert (arm.official.n, arm.official.rollouts, arm.official.mean) == (2, 3, 0.25)


@pytest.mark.slow
def test_the_fixed_columns_of_0_2_17(tiny):
    sql = "SELECT seed FROM tasks WHERE scenario_id LIKE 'sum-1%' AND loop_id IS NULL"
    assert chosen("tiny", metadata_sql=sql) == [1, 10, 11]
    assert chosen("tiny", metadata={"difficulty": "hard", "parity": "odd"}) == [5, 11]
    assert chosen("tiny", seeds="-1,30") == [11, 30]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seeds": 10}, "no seed 10.*0-9"),
        ({"split": "dev"}, "train"),
        ({"metadata": "levl=easy"}, "Did you mean `level`"),
        ({"metadata": "level=medium"}, "`level` takes: Easy, hard"),
        ({"group_by": "region"}, "`group_by`: no task has the key `region`"),
        ({"metadata_sql": "n > 3"}, "Write SELECT seed FROM tasks"),
        ({"metadata_sql": "SELECT level FROM tasks"}, "'Easy' where a seed belongs"),
        ({"metadata_sql": "DELETE FROM tasks"}, "only read"),
        ({"metadata_sql": "ATTACH 'made.db' AS other"}, "only read"),
        ({"metadata_sql": "SELECT 1; DROP TABLE tasks"}, "one statement"),
        ({"metadata_sql": "SELECT length(zeroblob(1e9))"}, "too big"),
        (
            {
                "metadata_sql": "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x FROM c) "
                "SELECT x FROM c"
            },
            "stopped after",
        ),
        ({"seeds": "all", "repeats": 2_000_000}, "at most 10,000,000"),
    ],
)
def test_a_bad_choice_is_refused_before_the_run(settings, message, monkeypatch, tmp_path):
    monkeypatch.setattr(filters, "SQL_SECONDS", 0.3)
    with pytest.raises(SynthError, match=message):
        evaluate(numbers, **settings)
    assert query("SELECT * FROM runs") == []
    assert not (tmp_path / "made.db").exists()


def test_an_app_of_unknown_size():
    with AppServer(metadata=lambda seed: {"even": seed % 2 == 0}) as server:
        remote = {"app": None, "url": server.origin, "model": "m"}
        assert chosen(**remote, seeds="-3-2", metadata="even=true") == [-2, 0, 2]
        for needs_size in ({"seeds": "all"}, {"sample": 3}, {"metadata": "even=true"}):
            with pytest.raises(SynthError, match="--seeds 0-99"):
                evaluate(**remote, **needs_size)


def test_a_task_that_cannot_be_made_fails_alone():
    @task_app("gappy", tasks=lambda seed: {"inverse": 1 / (seed - 3)})
    async def gappy(task, policy):
        return 1

    [arm] = evaluate(gappy, seeds="0-7", retries=0).arms
    assert (arm.scored, arm.failures[0].seeds) == (7, [3])
    assert query("SELECT count(metadata) FROM run_tasks") == [(7,)]
