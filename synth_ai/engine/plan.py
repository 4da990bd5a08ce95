"""From a job to a plan: the run's record, its tasks and its slots."""

import difflib
import logging
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from synth_ai import jsontext
from synth_ai.config.secrets import secret_sources, without_secrets
from synth_ai.config.settings import Settings
from synth_ai.engine.seeds import TaskSpool, choose_seeds
from synth_ai.engine.setup import Setup
from synth_ai.engine.stopwatch import UNTIMED, Stopwatch
from synth_ai.job import Job
from synth_ai.jsontext import mapping
from synth_ai.store.record import AppInfo, Run, RunArm
from synth_ai.store.runs import PlannedSlot, Task
from synth_ai.task.policy import SAMPLING

log = logging.getLogger(__name__)

_POLICY_KEYS = SAMPLING | {"extra_body", "inference_url", "max_llm_calls", "system_hint"}
# High, since an app may read keys of its own, such as `top_n` or `system_prompt`.
_LEAST_LIKENESS = 0.82


@dataclass
class Plan:
    run: Run
    tasks: Iterable[Task]
    slots: Iterable[PlannedSlot]
    stopwatch: Stopwatch = UNTIMED


async def plan_eval(job: Job, setup: Setup, tasks: TaskSpool) -> Plan:
    warn_of_misspelt_keys(setup)
    repeats = count_repeats(await choose_seeds(setup, setup.settings, tasks), setup.settings)
    arms = [arm.name for arm in setup.arms]
    return Plan(new_run("eval", job, setup), tasks, lay_out(repeats, {}, arms))


def new_run(kind: str, job: Job, setup: Setup) -> Run:
    """Call this after the tasks are collected, when all is known about the app."""
    catalog, settings = setup.catalogs[0], setup.settings
    return Run(
        kind=kind,
        app_id=job.app.config.app_id if job.app else catalog.app_id or settings.app_id,
        name=settings.name,
        arms=[RunArm(arm.name, arm.model) for arm in setup.arms],
        settings=without_secrets(settings.model_dump(), setup.redactor),
        origin=replace(job.origin, secrets=secret_sources(settings)),
        app_info=describe_app(job, setup),
        judges={judge.name: judge.version for judge in setup.judges},
    )


def describe_app(job: Job, setup: Setup) -> AppInfo:
    catalog = setup.catalogs[0]
    return AppInfo(
        code=job.code_fingerprint,
        modules=job.modules,
        files=setup.redactor.tree(_program_files(setup)),
        service=jsontext.fingerprint([each.info.get("service") for each in setup.catalogs]),
        data=jsontext.fingerprint(catalog.taskset),
        content=catalog.taskset.get("content_hash"),
        hashes_tasks=catalog.hashes_tasks,
        split=setup.arms[0].split,
        score_range=catalog.score_range,
        scorer=catalog.taskset.get("scorer"),
        rubric=setup.redactor.tree(mapping(catalog.info.get("rubrics"))),
    )


def _program_files(setup: Setup) -> dict[str, str]:
    return {name: digest for each in setup.catalogs for name, digest in each.files.items()}


def count_repeats(seeds: Sequence[int], settings: Settings) -> Iterator[tuple[int, int]]:
    """Each seed with how often it is to run, in the order in which the seeds go."""
    listed = None if isinstance(seeds, range) else Counter(seeds)
    order: Iterable[int] = listed or seeds
    if settings.stop_when_decided:
        # An early stop must have seen a fair sample, however the tasks are sorted.
        random.Random(settings.sample_seed).shuffle(order := list(order))
    return ((seed, (listed[seed] if listed else 1) * settings.repeats) for seed in order)


def lay_out(
    repeats: Iterable[tuple[int, int]], already_planned: Mapping[int, int], arms: Sequence[str]
) -> Iterator[PlannedSlot]:
    """A seed's arms go side by side, each first equally often, so that drift hits all alike."""
    turn = 0
    for seed, count in repeats:
        for repeat in range(already_planned.get(seed, 0), count):
            for place in range(len(arms)):
                yield PlannedSlot(arms[(turn + place) % len(arms)], seed, repeat)
            turn += 1


def warn_of_misspelt_keys(setup: Setup) -> None:
    if not setup.catalogs[0].is_decorated:
        return  # Nothing is known of the keys that such an app reads.
    keys = {key for arm in setup.arms for key in arm.policy_config} - _POLICY_KEYS
    for key in sorted(keys):
        for close in difflib.get_close_matches(key, _POLICY_KEYS, 1, _LEAST_LIKENESS):
            log.warning(
                "`policy_config.%s` is not sent to the model. Did you mean `%s`?", key, close
            )
