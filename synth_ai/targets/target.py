"""A target, and what it says of itself and of its tasks."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from synth_ai import jsontext
from synth_ai.errors import AppError
from synth_ai.inference.backoff import backoff_seconds
from synth_ai.jsontext import finite, mapping, sequence
from synth_ai.store.runs import Task
from synth_ai.targets.outcomes import Failure, Outcome
from synth_ai.task._context import RolloutContext

log = logging.getLogger(__name__)

SEEDS_AT_ONCE = 200
ASKED_AT_ONCE = 16  # Of an app that describes one seed at a time.
ID_LISTS = {"scenario_id": "scenario_ids", "loop_id": "loop_ids", "thread_id": "thread_ids"}
FIXED_COLUMNS = ("seed", *ID_LISTS, "difficulty")
_TRIES = 3
_OF_ROWS = (*ID_LISTS.values(), "difficulty_map")
_OF_A_TASK = ("task_metadata", "task_key", "task_hash")
_UNASKED = (
    "%s describes one task at a time, and %d from all over the run were alike, so the run keeps no "
    "task metadata. With a filter, --group-by, --cluster-by or a judge, each task is asked for."
)


class Catalog:
    """That of a target which has nothing to say of single tasks."""

    def __init__(
        self, name: str, *, size: int | None = None, files: Mapping[str, str] = {}
    ) -> None:
        self.name = name
        self.files = files  # Hashes of what a program runs, by name.
        self.taskset: dict[str, Any] = {} if size is None else {"size": size}
        self.info: dict[str, Any] = {}
        # Why there is no metadata for single seeds, once that is known.
        self.metadata_problem: str | None = None
        # Whether each whole task is hashed, so that equal hashes prove equal tasks.
        self.hashes_tasks = False
        # Whether the target holds a rollout to the hash that its request names.
        self.checks_tasks = False
        # Seeds from all over a run that can do without its tasks' metadata, should that be slow.
        self.sample: Sequence[int] = ()

    async def tasks(self, seeds: Sequence[int]) -> list[Task]:
        """One task for each of at most SEEDS_AT_ONCE seeds."""
        return [Task(seed, None, None, None, None) for seed in seeds]

    @property
    def app_id(self) -> str | None:
        app_id = mapping(mapping(self.info.get("service")).get("task")).get("id")
        return app_id if isinstance(app_id, str) else None

    @property
    def size(self) -> int | None:
        for key in ("size", "cardinality", "count"):
            if type(size := self.taskset.get(key)) is int and size >= 0:
                return size
        return max(len(sequence(self.taskset.get(key))) for key in ID_LISTS.values()) or None

    @property
    def is_bounded(self) -> bool:
        """Whether a seed beyond the size is an error. Other apps wrap around."""
        return self.taskset.get("bounded") is True

    @property
    def score_range(self) -> tuple[float, float] | None:
        match list(map(finite, sequence(self.taskset.get("score_range")))):
            case [float(low), float(high)] if low < high:
                return low, high
        return None

    @property
    def is_decorated(self) -> bool:
        return "bounded" in self.taskset

    @property
    def default_model(self) -> Any:
        return mapping(self.info.get("inference")).get("model")

    @property
    def models(self) -> list[str]:
        """The models that the app offers, its default first."""
        inference = mapping(self.info.get("inference"))
        offered = [
            self.default_model,
            *sequence(inference.get("models")),
            *sequence(inference.get("supported_models")),
        ]
        return list(dict.fromkeys(name for name in offered if name and isinstance(name, str)))


class AppCatalog(Catalog):
    """What a task app answers at `/info` and `/task_info`."""

    def __init__(self, target: "AppTarget", split: str, timeout: float) -> None:
        super().__init__(target.name)
        self._target = target
        self._split = split
        self._timeout = timeout
        self._undescribed: list[int] = []
        self._has_described_seeds = self._is_unasked = False

    async def read(self) -> "Catalog":
        """Raises AppError if the URL, the key or the split is wrong."""
        answer = await self._get("/task_info", [("split", self._split)])
        if isinstance(answer, Failure):
            unreachable = answer.kind in ("connection", "timeout", "not JSON")
            if unreachable or answer.misconfigured or answer.kind.startswith("HTTP 400"):
                raise AppError(f"Cannot use {self.name}: {answer.message.rstrip('.')}.")
            self.metadata_problem = f"GET /task_info gave {answer.kind}: {answer.message[:200]}"
        else:
            self.taskset = mapping(mapping(answer).get("taskset", answer))
            self.info = mapping(await self._get("/info", []))
        return self

    async def tasks(self, seeds: Sequence[int]) -> list[Task]:
        tasks, has_rows = [], not self.taskset.keys().isdisjoint(_OF_ROWS)
        for seed, info in zip(seeds, await self._task_infos(seeds), strict=True):
            metadata = mapping(info.get("task_metadata"))
            row = self._taskset_row(seed) if has_rows else {}
            key, digest = info.get("task_key"), info.get("task_hash")
            if isinstance(digest, str) and digest.isalnum():
                self.hashes_tasks = True
                self.checks_tasks = info.get("task_check") == digest
            elif not self._is_unasked:
                digest = jsontext.fingerprint([metadata, row]) if metadata or row else None
            key = None if key is None else str(key)
            tasks.append(Task(seed, key, digest, metadata or None, row or None))
        return tasks

    def _taskset_row(self, seed: int) -> dict[str, Any]:
        row = {}
        for column, key in ID_LISTS.items():
            if 0 <= seed < len(ids := sequence(self.taskset.get(key))):
                row[column] = ids[seed]
        levels = mapping(self.taskset.get("difficulty_map"))
        level = levels.get(str(row.get("scenario_id")), levels.get(str(seed)))
        return row if level is None else {**row, "difficulty": level}

    async def _task_infos(self, seeds: Sequence[int]) -> list[dict[str, Any]]:
        if self.metadata_problem or not seeds:
            return [{}] * len(seeds)
        query = [("split", self._split), *(("seed", seed) for seed in seeds)]
        answer = await self._get("/task_info", query)
        infos = answer if isinstance(answer, list) else [answer]
        if not isinstance(answer, Failure) and len(infos) == len(seeds):
            self._has_described_seeds = True
            return list(map(mapping, infos))
        if isinstance(answer, Failure) and answer.kind == "connection":
            raise AppError(f"Lost {self.name} while reading its tasks: {answer.message}.")
        if isinstance(answer, dict):
            return await self._one_by_one(seeds, answer)
        if len(seeds) > 1 and not (isinstance(answer, Failure) and answer.kind == "timeout"):
            # One seed that the app cannot describe must not cost the others their metadata.
            half = len(seeds) // 2
            return await self._task_infos(seeds[:half]) + await self._task_infos(seeds[half:])
        cause = answer.message[:200] if isinstance(answer, Failure) else "it gave no single task"
        self._undescribed.append(seeds[0])
        if len(seeds) > 1 or (len(self._undescribed) >= _TRIES and not self._has_described_seeds):
            self.metadata_problem = f"GET /task_info?seed={seeds[0]} failed: {cause}"
        return [{}] * len(seeds)

    async def _one_by_one(
        self, seeds: Sequence[int], given: dict[str, Any]
    ) -> list[dict[str, Any]]:
        """For an app that has `given` one object for all of them, as it takes one seed or none."""
        sample, self.sample = self.sample, ()
        if sample and await self._each(sample) == [given] * len(sample):
            self.metadata_problem = f"GET /task_info gave the same for {len(sample)} seeds"
            self._is_unasked = not given.keys().isdisjoint(_OF_A_TASK)
            if self._is_unasked:
                log.info(_UNASKED, self.name, len(sample))
            return [{}] * len(seeds)
        infos = await self._each(seeds[:1])
        # An empty `task_metadata` says nothing of the other tasks.
        if infos == [given] and given.keys().isdisjoint(_OF_A_TASK):
            return [{}] * len(seeds)
        return infos + await self._each(seeds[1:])

    async def _each(self, seeds: Sequence[int]) -> list[dict[str, Any]]:
        infos = []
        for start in range(0, len(seeds), ASKED_AT_ONCE):
            some = (self._task_infos([seed]) for seed in seeds[start : start + ASKED_AT_ONCE])
            for found in await asyncio.gather(*some, return_exceptions=True):
                if isinstance(found, BaseException):
                    raise found
                infos += found
        return infos

    async def _get(self, path: str, query: list[tuple[str, Any]]) -> Any:
        """The parsed reply, or a Failure."""
        for tries in range(1, _TRIES + 1):
            answer = await self._target.get(path, query, self._timeout)
            if not isinstance(answer, Failure):
                break
            may_pass = answer.kind == "connection" or answer.overloaded
            if not (answer.retryable and may_pass) or tries == _TRIES:
                return answer
            await asyncio.sleep(backoff_seconds(tries, answer.retry_after))
        try:
            return jsontext.loads(str(answer))
        except ValueError:
            return Failure("not JSON", f"GET {path} gave no JSON, so this is not a task app")


class Target(ABC):
    """Where rollouts happen."""

    name: str

    @abstractmethod
    async def rollout(
        self, request: dict[str, Any], timeout: float, context: RolloutContext
    ) -> Outcome: ...

    @abstractmethod
    async def describe(self, split: str, timeout: float) -> Catalog:
        """Raises AppError if the target cannot be used."""


class AppTarget(Target):
    """A target that has the protocol's routes."""

    @abstractmethod
    async def get(self, path: str, query: list[tuple[str, Any]], timeout: float) -> str | Failure:
        """The text of one of the GET routes."""

    async def describe(self, split: str, timeout: float) -> Catalog:
        return await AppCatalog(self, split, timeout).read()
