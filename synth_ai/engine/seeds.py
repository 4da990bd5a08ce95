"""Choosing a run's seeds, and collecting the tasks that they stand for."""

import itertools
import logging
import pickle
import random
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Sequence

from synth_ai.config.seeds import ALL, MAX_ROLLOUTS, parse_seeds
from synth_ai.config.settings import Settings
from synth_ai.engine import filters
from synth_ai.engine.setup import Setup
from synth_ai.errors import ConfigError, DataError
from synth_ai.runtime.threads import run_in_thread
from synth_ai.store.bulk import chunks
from synth_ai.store.runs import Task
from synth_ai.targets.target import ASKED_AT_ONCE, FIXED_COLUMNS, SEEDS_AT_ONCE, Catalog
from synth_ai.textfiles import MIB

log = logging.getLogger(__name__)

_DEFAULT_COUNT = 5
_SECONDS_IN_SILENCE = 5


class TaskSpool:
    """Tasks kept in a scratch file once they are many, to be gone through more than once."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MIB)  # noqa: SIM115 (see `close`)
        self._batches = 0
        self._kept: Collection[int] | None = None

    def add(self, tasks: list[Task]) -> None:
        pickle.dump(tasks, self._file)
        self._batches += 1

    def keep_only(self, seeds: Collection[int]) -> None:
        self._kept = seeds

    def close(self) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Task]:
        self._file.seek(0)
        for _ in range(self._batches):
            tasks = pickle.load(self._file)
            yield from (task for task in tasks if self._kept is None or task.seed in self._kept)


async def choose_seeds(setup: Setup, settings: Settings, tasks: TaskSpool) -> Sequence[int]:
    """The seeds in order, a seed twice if it was listed twice. Their tasks go into `tasks`."""
    catalog = setup.catalogs[0]
    seeds = _candidates(settings, catalog)
    if settings.metadata or settings.metadata_sql:
        await collect_tasks(setup, seeds, tasks)
        seeds = _cut(await run_in_thread(_filter, seeds, tasks, settings, catalog), settings)
        check_size(len(seeds) * settings.repeats, settings)
        tasks.keep_only(set(seeds))
    else:
        seeds = _cut(seeds, settings)
        check_size(len(seeds) * settings.repeats, settings)
        is_needed = settings.group_by or settings.cluster_by or setup.judges
        if len(seeds) > SEEDS_AT_ONCE and not is_needed:
            places = (n * (len(seeds) - 1) // (ASKED_AT_ONCE - 1) for n in range(ASKED_AT_ONCE))
            sample = [seeds[place] for place in places]
            for each in setup.catalogs:
                each.sample = sample
        await collect_tasks(setup, seeds, tasks)
    for setting, key in (("group_by", settings.group_by), ("cluster_by", settings.cluster_by)):
        if key:
            filters.require_column(setting, key, _keys(tasks), catalog.metadata_problem)
    return seeds


def check_size(rollouts_per_arm: int, settings: Settings) -> None:
    if rollouts_per_arm * max(len(settings.arms), 1) > MAX_ROLLOUTS:
        raise ConfigError(
            f"A run holds at most {MAX_ROLLOUTS:,} rollouts: seeds times repeats times arms."
        )


async def collect_tasks(setup: Setup, seeds: Iterable[int], spool: TaskSpool) -> None:
    """Raises if the arms' targets mean different tasks by one seed."""
    first, *others = setup.catalogs
    distinct = seeds if isinstance(seeds, range) else list(dict.fromkeys(seeds))
    said_at = time.monotonic()
    for number, batch in enumerate(chunks(distinct, SEEDS_AT_ONCE)):
        if time.monotonic() - said_at > _SECONDS_IN_SILENCE:
            log.info("Read %s of %s tasks.", f"{number * SEEDS_AT_ONCE:,}", f"{len(distinct):,}")
            said_at = time.monotonic()
        tasks = await first.tasks(batch)
        for other in others:
            for task, theirs in zip(tasks, await other.tasks(batch), strict=True):
                if task.hash != theirs.hash and None not in (task.hash, theirs.hash):
                    raise DataError(
                        f"The arms cannot be compared: seed {task.seed} is one task in "
                        f"{first.name} and another in {other.name}."
                    )
        if setup.redactor.suspects_within([task.metadata for task in tasks]):
            tasks = [task._replace(metadata=setup.redactor.tree(task.metadata)) for task in tasks]
        spool.add(tasks)


def _candidates(settings: Settings, catalog: Catalog) -> Sequence[int]:
    size = catalog.size
    if size == 0:
        raise DataError(f"There are no tasks in {catalog.name}.")
    if settings.seeds not in (None, ALL):
        first, *others = ranges = parse_seeds(settings.seeds)
        if not others and (not size or 0 <= first.start < first.stop <= size):
            return first  # A million seeds take no room this way.
        listed = itertools.chain.from_iterable(ranges)
        return [_within(seed, catalog, size) for seed in listed] if size else list(listed)
    is_filtered = settings.metadata or settings.metadata_sql
    if settings.seeds is None and not (is_filtered or settings.sample):
        count = settings.limit or _DEFAULT_COUNT
        if size and size > count and not settings.limit:
            log.info(
                "Using the first %d of %s tasks. --seeds all takes every one.", count, f"{size:,}"
            )
        return range(min(count, size or count))
    if size is None:
        cause = f" ({catalog.metadata_problem})" if catalog.metadata_problem else ""
        raise ConfigError(
            f"It is not known how many tasks {catalog.name} has{cause}. "
            "Say which seeds to choose from, as in --seeds 0-99."
        )
    if size > MAX_ROLLOUTS and (is_filtered or not (settings.sample or settings.limit)):
        raise ConfigError(f"{size:,} tasks are more than the {MAX_ROLLOUTS:,} that a run holds.")
    return range(min(size, 2**63 - 1))


def _within(seed: int, catalog: Catalog, size: int) -> int:
    if seed < -size or (seed >= size and catalog.is_bounded):
        raise ConfigError(
            f"There is no seed {seed} in {catalog.name}, whose {size:,} tasks are the seeds "
            f"0-{size - 1}. For all of them, pass --seeds all."
        )
    return seed + size if seed < 0 else seed


def _filter(
    seeds: Sequence[int], tasks: TaskSpool, settings: Settings, catalog: Catalog
) -> list[int]:
    for key in settings.metadata:
        filters.require_column("metadata", key, _keys(tasks), catalog.metadata_problem)
    passed = {task.seed for task in tasks if filters.matches(task, settings.metadata)}
    if settings.metadata_sql:
        passed &= filters.select_seeds(settings.metadata_sql, tasks, filters.column_names(tasks))
    if not passed:
        hints = "".join(f" `{key}` takes: {_values(tasks, key)}." for key in settings.metadata)
        raise ConfigError(f"None of the {len(seeds):,} seeds passes the filter.{hints}")
    return [seed for seed in seeds if seed in passed]


def _cut(seeds: Sequence[int], settings: Settings) -> Sequence[int]:
    if settings.sample and settings.sample < len(seeds):
        places = _draw(settings.sample, len(seeds), random.Random(settings.sample_seed))
        seeds = [seeds[place] for place in sorted(places)]
    return seeds[: settings.limit]


def _draw(count: int, size: int, dice: random.Random) -> Iterator[int]:
    """The start of a shuffle. Unlike with `random.sample`, a larger draw holds every smaller."""
    moved: dict[int, int] = {}
    for last in range(size - 1, size - 1 - count, -1):
        place = dice.randrange(last + 1)
        yield moved.get(place, place)
        moved[place] = moved.pop(last, last)


def _keys(tasks: Iterable[Task]) -> list[str]:
    keys = {key: None for task in tasks for key in task.columns}
    return sorted(keys, key=lambda key: key not in FIXED_COLUMNS)


def _values(tasks: Iterable[Task], key: str) -> str:
    values = {filters.as_text(task.columns.get(key))[:40]: None for task in tasks}
    return ", ".join(list(values)[:12]) + (", ..." if len(values) > 12 else "")
