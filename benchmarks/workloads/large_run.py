"""Puts large runs straight into a store, as the engine would have recorded them.

    python -m benchmarks.workloads.large_run STORE ROLLOUTS|keep

With `keep`, it has the runs' figures kept, as the command that ends a run does.
"""

import asyncio
import itertools
import random
import sys

from synth_ai import jsontext
from synth_ai.config.settings import Settings
from synth_ai.report.summary import summarise
from synth_ai.store.batches import Attempt, Batch, Score, save_batch
from synth_ai.store.database import open_database
from synth_ai.store.record import AppInfo, Run, RunArm
from synth_ai.store.runs import PlannedSlot, Task, create_run, list_runs

WORDS = ["lever", "lantern", "pull", "dark", "light", "row", "flip", "plan", "next", "again"]
_AT_ONCE = 2000


async def store_run(location, name, rollouts, *, judges=(), metrics=(), arms=1, repeats=1):
    """With judges it has 20 groups too. Their scores all differ, and 1% of the rollouts fail."""
    rng = random.Random(name)
    run = Run(
        kind="eval",
        app_id="large",
        name=name,
        arms=[RunArm(f"arm{place}", "scripted") for place in range(arms)],
        settings=Settings(group_by="topic" if judges else None).model_dump(),
        app_info=AppInfo(hashes_tasks=True),
        judges=dict.fromkeys(judges, "1"),
        status="complete",
    )
    seeds = range(rollouts // arms // repeats)
    layout = itertools.product(range(repeats), seeds, run.arms)
    slots = [PlannedSlot(arm.name, seed, repeat) for repeat, seed, arm in layout]
    tasks = (Task(s, None, f"{s:016x}", {"topic": f"t{s % 20}", "size": s}, None) for s in seeds)
    async with open_database(location) as database:
        await database.write(create_run, run, tasks, slots)
        for start in range(0, len(slots), _AT_ONCE):
            some = enumerate(slots[start : start + _AT_ONCE], start)
            attempts = [_attempt(position, slot, rng) for position, slot in some]
            scores = [
                Score(
                    each.position, score, score in metrics, (each.score + rng.random()) / 2, "Good."
                )
                for each in attempts
                for score in (*judges, *metrics)
                if each.status == "scored"
            ]
            batch = Batch(attempts=attempts, scores=scores)
            await database.write(save_batch, run.id, batch)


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


async def store_runs(location, rollouts):
    await store_run(location, "small", rollouts // 10, judges=["style"])
    await store_run(location, "plain", rollouts)
    await store_run(location, "judged", rollouts, judges=["style"])
    await store_run(location, "two-arms", rollouts, arms=2)
    many = {"judges": ["style", "safety"], "metrics": ["turns", "errors", "length"]}
    await store_run(location, "heavy", rollouts, arms=2, repeats=4, **many)


async def keep_figures(location):
    async with open_database(location) as database:
        for run in await list_runs(database):
            await summarise(database, run)


if __name__ == "__main__":
    store, what = sys.argv[1:]
    asyncio.run(keep_figures(store) if what == "keep" else store_runs(store, int(what)))
