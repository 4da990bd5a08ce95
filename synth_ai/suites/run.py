"""Planning a suite, and working through its evals under one budget."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synth_ai.config.layers import lay_over
from synth_ai.config.secrets import without_secrets
from synth_ai.engine.budget import spent_by
from synth_ai.engine.commands import command_on
from synth_ai.engine.matchups import find_sides
from synth_ai.errors import ConfigError
from synth_ai.jsontext import fingerprint
from synth_ai.redaction import MASK, Redactor, secrets_in
from synth_ai.report.notes import budget_flag
from synth_ai.store.database import Database
from synth_ai.store.record import Run
from synth_ai.store.suites import Part, Suite, find_suite, list_suites, save_suite
from synth_ai.suites.baselines import last_runs
from synth_ai.suites.file import BUDGETS, SuiteFile, read_suite
from synth_ai.suites.last import LAST
from synth_ai.suites.orders import Action, Foreman, Order, problem_in_check
from synth_ai.suites.summary import runs_of, summarise_suite
from synth_ai.validation import Table

log = logging.getLogger(__name__)

_SPENT = "The suite's budget is spent. Resume with a larger {}."
# What changes how the work goes, and not what any result means.
PACING = frozenset(
    {
        *("concurrency", "max_per_minute", "timeout", "retries", "outage_seconds", *BUDGETS),
        *("max_error_rate", "processes", "ray", "workers", "env_file", "trace_db", "prices"),
        *("inference_url", "api_key_env", "sandbox"),
    }
)
_CHECKS_AT_ONCE = min(os.cpu_count() or 1, 4)


async def plan_suite(database: Database, file: SuiteFile, flags: Table) -> Suite:
    """Nothing is stored yet."""
    planned = [file.part_of(written) for written in file.evals]
    [(name, times)] = Counter(part.name for part, _ in planned).most_common(1)
    if times > 1:
        raise ConfigError(f"{file.path}: two evals are called `{name}`. Give one another `name`.")
    parts = [part for part, _ in planned]
    suite = Suite(file.name, str(file.path), os.getcwd(), _masked(flags), parts, _meaning(file))
    named = file.shared.get("baseline")
    has_last = LAST in [settings.baseline for _, settings in planned]
    is_rolling = has_last and not await list_suites(database, LAST)
    earlier, runs = None, dict[str, Run]()
    if is_rolling:
        evals = {part.name: settings for part, settings in planned}
        earlier, runs = await last_runs(database, file.name, evals)
    elif named:
        earlier = await find_suite(database, named)
        runs = await runs_of(database, earlier)
    elif file.shared.get("fail_on_regression") and not all(each.baseline for _, each in planned):
        raise ConfigError("A suite's `fail_on_regression` needs a baseline, as in --baseline last.")
    suite.baseline = earlier.id if earlier else None
    for part, settings in planned:
        if named or settings.baseline == LAST:
            run = runs.get(part.name)
            part.baseline, part.is_rolling = run.id if run else None, is_rolling or not run
        elif settings.baseline:
            side, *others = await find_sides(database, settings.baseline)
            part.baseline = side.run.id if others else side.reference
    return suite


def file_to_resume(suite: Suite, path: Path | None, given: Table, allow_changed: bool) -> SuiteFile:
    """With the flags that the suite had, and the `given` ones, which it then keeps."""
    if fixed := sorted(given.keys() - PACING):
        raise ConfigError(
            f"`{fixed[0]}` would reach only the unfinished evals, so a suite keeps the one that it "
            "was started with. Leave it out, or start a new suite."
        )
    flags = lay_over(dict(suite.flags), dict(given))
    if masked := [key for key, value in flags.items() if MASK in repr(value)]:
        raise ConfigError(f"`{masked[0]}` held a key, which is not stored. Put it in an env file.")
    file = read_suite(path or Path(suite.file), flags)
    now = _meaning(file)
    changed = [key for key in now | suite.meaning if now.get(key) != suite.meaning.get(key)]
    if changed and not allow_changed:
        raise ConfigError(
            f"`{changed[0]}` in {file.path} has changed, and would reach only the evals that are "
            "not started. Undo that, start a new suite, or pass --allow-changed."
        )
    suite.flags = _masked(flags)
    return file


def _masked(table: Table) -> Any:
    return without_secrets(table, Redactor.from_environment(*secrets_in(table)))


def _meaning(file: SuiteFile) -> dict[str, str]:
    shared = _masked(file.shared) | {"evals": file.evals}
    return {key: fingerprint(str(value)) for key, value in shared.items() if key not in PACING}


@dataclass(frozen=True)
class Sitting:
    database: Database
    suite: Suite
    file: SuiteFile
    allow_changed: bool = False

    async def check(self) -> None:
        """Every eval that has no run yet, as `eval --dry-run` would."""
        runs, turn = await runs_of(self.database, self.suite), asyncio.Semaphore(_CHECKS_AT_ONCE)

        async def check_one(part: Part) -> str | None:
            async with turn:
                problem = await problem_in_check(self._order(part, "check", {}))
            return problem and f"{part.config}: {problem.removeprefix(f'{part.config}: ')}"

        unstarted = [part for part in self.suite.parts if part.name not in runs]
        if problems := list(filter(None, await asyncio.gather(*map(check_one, unstarted)))):
            raise ConfigError("\n".join([*problems, "No eval was started."]))

    async def work(self) -> bool:
        """Gives whether it was interrupted."""
        database, suite, foreman = self.database, self.suite, Foreman()
        async with database.exclusive(suite.lock_name):
            await database.write(save_suite, suite)
            for number, part in enumerate(suite.parts, 1):
                runs = await runs_of(database, suite)
                run = runs.pop(part.name, None)
                if foreman.is_interrupted or (run and run.status == "complete"):
                    continue
                left = await self._budget_left(list(runs.values()))
                part.problem = _spent(left)
                if not part.problem:
                    log.info("Eval %d of %d: %s", number, len(suite.parts), part.name)
                    order = self._order(part, "resume" if run else "start", left)
                    problem = await foreman.problem_in(order)
                    runs = await runs_of(database, suite)
                    spent = _spent(await self._budget_left(list(runs.values())))
                    part.problem = problem or spent or _own_spent(part, runs.get(part.name))
                await database.write(save_suite, suite)
            summary = await summarise_suite(database, suite, is_ours=True)
            if summary.status == "complete":
                suite.has_regressed = summary.has_regressed
                await database.write(save_suite, suite)
        return foreman.is_interrupted

    async def _budget_left(self, others: Sequence[Run]) -> dict[str, float]:
        if not any(getattr(self.file.budget, key) for key in BUDGETS):
            return {}
        used = await _used(self.database, others)
        return {key: most - used[key] for key in used if (most := getattr(self.file.budget, key))}

    def _order(self, part: Part, action: Action, left: dict[str, float]) -> Order:
        own = self.file.settings_of(part.config)
        caps = {key: filter(None, (getattr(own, key), left.get(key))) for key in BUDGETS}
        # The gate is the suite's, which corrects for all its cells.
        given: Table = {"fail_on_regression": False}
        given |= {key: min(each, default="none") for key, each in caps.items()}
        if action == "resume":
            given = {key: value for key, value in self.file.shared.items() if key in PACING} | given
        else:
            baseline = part.baseline or (LAST if part.is_rolling else None)
            given = self.file.shared | given | {"baseline": baseline}
            given |= {"name": f"{self.suite.name}/{part.name}", "trace_db": self.file.location}
        place = str(self.database.path or self.file.location)
        return Order(
            action, part.config, given, part.run_id, place, part.is_rolling, self.allow_changed
        )


async def command_to_go_on(database: Database, suite: Suite) -> str:
    """A budget that stopped it is raised to twice what was used."""
    problems, raised = {part.problem for part in suite.parts}, list[str]()
    if spent := [key for key in BUDGETS if _SPENT.format(_flag(key)) in problems]:
        used = await _used(database, list((await runs_of(database, suite)).values()))
        for key in filter(used.get, spent):
            raised += budget_flag(_flag(key), 2 * used[key])
    return command_on(database, "suite", "--resume", suite.id, *raised)


async def _used(database: Database, runs: Sequence[Run]) -> dict[str, float]:
    spends = [await database.read(spent_by, run.id) for run in runs]
    return {
        "budget_tokens": sum(each.tokens for each in spends),
        "budget_usd": sum(each.usd for each in spends),
        "budget_seconds": sum(run.elapsed_s for run in runs),
    }


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _own_spent(part: Part, run: Run | None) -> str | None:
    """The suite's flags do not raise a budget that an eval's config sets."""
    reason = run and run.status != "complete" and run.stop_reason
    keys = (key for key in BUDGETS if reason and f"({_flag(key)})" in reason)
    return next((f"Its own budget is spent. Raise `{key}` in {part.config}." for key in keys), None)


def _spent(left: dict[str, float]) -> str | None:
    return next((_SPENT.format(_flag(key)) for key, amount in left.items() if amount <= 0), None)
