"""Puts a large run straight into a store, as the engine would have recorded it."""

import random

from synth_ai import jsontext
from synth_ai.config.settings import Settings
from synth_ai.store.database import open_database
from synth_ai.store.recording import Attempt, Batch, Score, save_batch
from synth_ai.store.runs import PlannedSlot, Run, Task, create_run

WORDS = ["lever", "lantern", "pull", "dark", "light", "row", "flip", "plan", "next", "again"]
_AT_ONCE = 2000


async def store_run(location, name, rollouts, *, pass_rate=0.6, is_plain=False):
    """Unless `is_plain`, it has 20 groups and a judge whose scores all differ. 1% fail."""
    rng = random.Random(name)
    run = Run(
        kind="eval",
        app_id="large",
        name=name,
        arms=[{"name": "default", "model": "scripted"}],
        settings=Settings(group_by=None if is_plain else "topic").model_dump(),
        origin={},
        app_info={"hashes_tasks": True},
        judges={} if is_plain else {"style": "1"},
        status="complete",
    )
    seeds = range(rollouts)
    tasks = (Task(s, None, f"{s:016x}", {"topic": f"t{s % 20}", "size": s}, None) for s in seeds)
    async with open_database(location) as database:
        await database.write(create_run, run, tasks, (PlannedSlot("default", s, 0) for s in seeds))
        for start in seeds[::_AT_ONCE]:
            attempts = [_attempt(seed, rng, pass_rate) for seed in seeds[start : start + _AT_ONCE]]
            scores = [
                Score(each.position, judge, False, (each.score + rng.random()) / 2, "Reads well.")
                for each in attempts
                for judge in run.judges
                if each.status == "scored"
            ]
            await database.write(save_batch, run.id, Batch(attempts, scores))
    return run.id


def _attempt(seed, rng, pass_rate):
    start = (seed, 1, "default", 1, 0.0, rng.lognormvariate(0, 0.6))
    if rng.random() < 0.01:
        failure = ("HTTP 503", "the server is overloaded", None, "failed")
        return Attempt(*start, None, None, None, *failure, None, None, None, None)
    score = float(rng.random() < pass_rate)
    messages = [
        {"role": role, "content": f"{seed}: " + " ".join(rng.choices(WORDS, k=80))}
        for role in ("user", "assistant")
    ]
    reply = {"metrics": {"mean_return": score}, "pipeline_metadata": {"messages": messages}}
    result = ("scored", score, score, "large", jsontext.dumps(reply))
    return Attempt(*start, 110, 95, 0.0002, None, None, None, *result)
