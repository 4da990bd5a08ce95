"""The baseline `last`: the newest complete run, less regressions that nobody accepted."""

import logging
from dataclasses import replace

from synth_ai.config.arms import resolve_arms
from synth_ai.config.settings import Settings
from synth_ai.engine.commands import command_on
from synth_ai.engine.control import Observer
from synth_ai.engine.matchups import Incomparable
from synth_ai.engine.plan import Plan, plan_eval
from synth_ai.engine.run import Ending, start_run
from synth_ai.engine.seeds import TaskSpool
from synth_ai.engine.setup import Setup
from synth_ai.job import Job
from synth_ai.report.gates import REGRESSION
from synth_ai.report.summary import own_gates
from synth_ai.runtime.host import Host
from synth_ai.store.database import Database
from synth_ai.store.record import Run
from synth_ai.store.runs import list_runs

log = logging.getLogger(__name__)

LAST = "last"
_SELECTION = ("seeds", "limit", "sample", "metadata", "metadata_sql", "split")


class Search:
    """For the newest run that is most like a new one, so that a quick trial hides no regression."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._models = {arm.model for arm in resolve_arms(settings)}
        self._fit = (False, False, -1)
        self.found: Run | None = None

    @property
    def is_over(self) -> bool:
        return self._fit == (True, True, len(self._models))

    def offer(self, run: Run, was_gated: bool) -> bool:
        """The newest first. Gives whether it is the best so far."""
        fit = (
            all(run.settings.get(key) == getattr(self._settings, key) for key in _SELECTION),
            was_gated or not self._settings.fail_on_regression,
            len(self._models & set(run.models.values())),
        )
        if is_better := fit > self._fit:
            self._fit, self.found = fit, run
        return is_better


async def start_eval(job: Job, database: Database, host: Host, observer: Observer) -> Ending:
    """`start_run`, which also knows `last`."""
    stored = await list_runs(database) if job.settings.baseline == LAST else []
    if job.settings.baseline != LAST or any(run.name == LAST for run in stored):
        return await start_run(job, database, host, observer)
    name, app_id = job.settings.name, job.app.config.app_id if job.app else job.settings.app_id
    search = Search(job.settings)
    for run in stored:
        is_alike = run.name == name and (name or app_id in (None, run.app_id))
        if not (is_alike and run.kind == "eval" and run.is_finished):
            continue
        if not run.is_accepted and await has_regressed(database, run):
            say_passed_over(database, "Run", run.id)
            continue
        was_gated = run.terms.fail_on_regression or run.lacks_baseline or run.is_accepted
        search.offer(run, bool(was_gated))
        if search.is_over:
            break
    return await start_after(
        search.found.id if search.found else None, job, database, host, observer
    )


async def start_after(
    earlier: str | None, job: Job, database: Database, host: Host, observer: Observer
) -> Ending:
    """Against the `earlier` run. If there is none to be had, start all the same, and say so."""
    why = "There is no earlier complete run to compare with"
    if earlier:
        settings = job.settings.model_copy(update={"baseline": earlier})
        try:
            rolling = replace(job, settings=settings, takes_baselines_seeds=False)
            return await start_run(rolling, database, host, observer)
        except Incomparable as error:
            why = str(error).removesuffix(".")
    unstopped = " and `stop_when_decided` is not used" if job.settings.stop_when_decided else ""

    async def plan(job: Job, setup: Setup, tasks: TaskSpool) -> Plan:
        planned = await plan_eval(job, setup, tasks)
        planned.run.lacks_baseline = f"{why}, so no regression is looked for{unstopped} this time."
        return planned

    unset = {"baseline": None, "fail_on_regression": False, "stop_when_decided": False}
    alone = replace(job, settings=job.settings.model_copy(update=unset))
    return await start_run(alone, database, host, observer, plan)


async def has_regressed(database: Database, run: Run) -> bool:
    if not (run.terms.fail_on_regression and run.terms.baseline):
        return False
    gates = await own_gates(database, run)
    return any(gate.name == REGRESSION and gate.outcome == "failed" for gate in gates)


def say_passed_over(database: Database, what: str, reference: str) -> None:
    command = command_on(database, "accept", reference)
    log.info("%s %s regressed, and is no baseline until `%s`.", what, reference, command)
