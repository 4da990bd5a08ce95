"""Which stored suites a new one is held against, and accepting a regression."""

from collections.abc import Mapping

from synth_ai.config.settings import Settings
from synth_ai.errors import ConfigError
from synth_ai.store.database import Database
from synth_ai.store.record import Run
from synth_ai.store.runs import find_run, save_run
from synth_ai.store.suites import Suite, find_suite, list_suites, save_suite
from synth_ai.suites.last import Search, say_passed_over
from synth_ai.suites.summary import runs_of, summarise_suite


async def last_runs(
    database: Database, name: str, evals: Mapping[str, Settings]
) -> tuple[Suite | None, dict[str, Run]]:
    """The baseline of each eval that has one, and the newest suite that they come from."""
    searches = {key: Search(settings) for key, settings in evals.items()}
    sources: dict[str, Suite] = {}
    for suite in await list_suites(database, name):
        if all(search.is_over for search in searches.values()):
            break
        runs = await runs_of(database, suite)
        if (has_failed := suite.has_regressed) is None:  # Its runs may have been resumed alone.
            if sum(run.status == "complete" for run in runs.values()) < len(suite.parts):
                continue
            has_failed = (await summarise_suite(database, suite)).has_regressed
        if has_failed and not suite.is_accepted:
            if not sources:
                say_passed_over(database, "Suite", suite.id)
            continue
        for part in (part for part in suite.parts if part.name in runs.keys() & searches):
            was_gated = part.fail_on_regression or suite.is_accepted
            if searches[part.name].offer(runs[part.name], was_gated):
                sources[part.name] = suite
    newest = max(sources.values(), key=lambda suite: suite.created_at, default=None)
    return newest, {key: search.found for key, search in searches.items() if search.found}


async def accept(database: Database, reference: str) -> str:
    """A suite, a run, or the suite that has the run. Gives a sentence that says which."""
    suites = await list_suites(database)
    if any(suite.name == reference or suite.id.startswith(reference) for suite in suites):
        return await _accept_suite(database, await find_suite(database, reference))
    run = await find_run(database, reference)
    for suite in suites:
        if any(part.run_id == run.id for part in suite.parts):
            return await _accept_suite(database, suite)
    if not run.is_finished:
        raise ConfigError(f"Run {run.id} is {run.status}, and only a complete one is a baseline.")
    async with database.exclusive(run.lock_name):
        run.is_accepted = True
        await database.write(save_run, run)
    return f"Run {run.id} is accepted."


async def _accept_suite(database: Database, suite: Suite) -> str:
    if (status := (await summarise_suite(database, suite)).status) != "complete":
        raise ConfigError(f"Suite {suite.id} is {status}, and only a complete one is a baseline.")
    suite.is_accepted = True
    await database.write(save_suite, suite)
    return f"Suite {suite.id} is accepted."
