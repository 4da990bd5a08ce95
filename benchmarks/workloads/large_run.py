"""Puts large runs straight into a store, as the engine would have recorded them."""

import asyncio
import random
import sys

from synth_ai import jsontext
from synth_ai.config.settings import Settings
from synth_ai.store.database import open_database
from synth_ai.store.recording import Attempt, Batch, Score, save_batch
from synth_ai.store.runs import PlannedSlot, Run, Task, create_run

WORDS = ["lever", "lantern", "pull", "dark", "light", "row", "flip", "plan", "next", "again"]
_AT_ONCE = 2000


async def store_run(location, name, rollouts, *, is_plain=False, arms=1):
    """Unless `is_plain`, it has 20 groups and a judge whose scores all differ. 1% fail."""
    rng = random.Random(name)
    run = Run(
        kind="eval",
        app_id="large",
        name=name,
        arms=[{"name": f"arm{place}", "model": "scripted"} for place in range(arms)],
        settings=Settings(group_by=None if is_plain else "topic").model_dump(),
        origin={},
        app_info={"hashes_tasks": True},
        judges={} if is_plain else {"style": "1"},
        status="complete",
    )
    seeds = range(rollouts // arms)
    slots = [PlannedSlot(arm["name"], seed, 0) for seed in seeds for arm in run.arms]
    tasks = (Task(s, None, f"{s:016x}", {"topic": f"t{s % 20}", "size": s}, None) for s in seeds)
    async with open_database(location) as database:
        await database.write(create_run, run, tasks, slots)
        for start in range(0, len(slots), _AT_ONCE):
            some = enumerate(slots[start : start + _AT_ONCE], start)
            attempts = [_attempt(position, slot, rng) for position, slot in some]
            scores = [
                Score(each.position, judge, False, (each.score + rng.random()) / 2, "Reads well.")
                for each in attempts
                for judge in run.judges
                if each.status == "scored"
            ]
            await database.write(save_batch, run.id, Batch(attempts, scores))


def _attempt(position, slot, rng):
    start = (position, 1, slot.arm, 1, 0.0, rng.lognormvariate(0, 0.6))
    if rng.random() < 0.01:
        failure = ("HTTP 503", "the server is overloaded", None, "failed")
        return Attempt(*start, None, None, None, *failure, None, None, None, None)
    score = float(rng.random() < 0.6)
    messages = [
        {"role": role, "content": f"{slot.seed}: " + " ".join(rng.choices(WORDS, k=80))}
        for role in ("user", "assistant")
    ]
    reply = {"metrics": {"mean_return": score}, "pipeline_metadata": {"messages": messages}}
    result = ("scored", score, score, "large", jsontext.dumps(reply))
    return Attempt(*start, 110, 95, 0.0002, None, None, None, *result)


async def main(location, rollouts):
    await store_run(location, "small", rollouts // 10)
    await store_run(location, "plain", rollouts, is_plain=True)
    await store_run(location, "judged", rollouts)
    await store_run(location, "two-arms", rollouts, is_plain=True, arms=2)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
