"""A new run, from its job to its last stored result."""

import itertools
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection

from synth_ai.config.seeds import format_seeds, parse_seeds
from synth_ai.config.stored import without_secrets
from synth_ai.engine.control import Observer
from synth_ai.engine.host import Host
from synth_ai.engine.job import Job
from synth_ai.engine.pairing import Side, find_sides, match_seeds
from synth_ai.engine.planning import Plan, plan_eval
from synth_ai.engine.selection import TaskSpool
from synth_ai.engine.setup import Setup, set_up
from synth_ai.engine.sitting import sit
from synth_ai.errors import SynthError
from synth_ai.store import locks
from synth_ai.store.database import Database
from synth_ai.store.runs import PlannedSlot, Run, Task, create_run
from synth_ai.store.slots import repeats_by_seed

Planner = Callable[[Job, Setup, TaskSpool], Awaitable[Plan]]


class Ending(NamedTuple):
    run: Run
    error: SynthError | None  # What stopped it, if the user has something to mend.


Work = Callable[[Job, Database, Host, Observer], Awaitable[Ending]]


async def start_run(
    job: Job, database: Database, host: Host, observer: Observer, planner: Planner = plan_eval
) -> Ending:
    job, baseline = await _with_baseline(job, database)
    async with set_up(job, host) as setup:
        with closing(TaskSpool()) as tasks:
            plan = await planner(job, setup, tasks)
            run = plan.run
            async with locks.exclusive(database, run.lock_name):
                await database.write(_store, run, plan.tasks, plan.slots, baseline)
                del plan
                return Ending(run, await sit(database, run, setup, host, observer))


async def dry_run(job: Job, host: Host) -> dict[str, Any]:
    """The resolved settings, the chosen seeds and the first request. Nothing is stored."""
    async with set_up(job, host) as setup:
        with closing(TaskSpool()) as tasks:
            plan = await plan_eval(job, setup, tasks)
        slots = iter(plan.slots)
        first = next(slots)
        seeds = [slot.seed for slot in itertools.chain([first], slots)]
        request = setup.arms[0].request(first.seed, first.repeat)
        return {
            "schema": 1,
            "settings": plan.run.settings,
            "seeds": list(dict.fromkeys(seeds)),
            "rollouts": len(seeds),
            "request": without_secrets(request, setup.redactor),
        }


async def _with_baseline(job: Job, database: Database) -> tuple[Job, Side | None]:
    """Pin the baseline before `latest` comes to mean this run. Its seeds are the default."""
    settings = job.settings
    if not settings.baseline:
        return job, None
    baseline, *others = await find_sides(database, settings.baseline)
    names_arm = len(baseline.run.arms) > 1 and not others
    changes = {"baseline": baseline.reference if names_arm else baseline.run.id}
    chosen = (settings.seeds, settings.metadata, settings.metadata_sql, settings.sample)
    if not any(chosen) and not settings.limit:
        seeds = await database.read(repeats_by_seed, baseline.run.id, baseline.arm)
        changes["seeds"] = format_seeds(parse_seeds(sorted(seeds)))
    return replace(job, settings=settings.model_copy(update=changes)), baseline


def _store(
    connection: Connection,
    run: Run,
    tasks: Iterable[Task],
    slots: Iterable[PlannedSlot],
    baseline: Side | None,
) -> None:
    create_run(connection, run, tasks, slots)
    if baseline:
        match_seeds(connection, baseline.run, run)  # Refuses before anything is paid for.
