"""A run from its job to its last stored result: planning it, working on it, and its status."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from sqlalchemy import Connection

from synth_ai.config.arms import Arm
from synth_ai.config.secrets import without_secrets
from synth_ai.engine.budget import Budget
from synth_ai.engine.control import Control, Crew, Observer, Sitting
from synth_ai.engine.crashes import settle_note, testament
from synth_ai.engine.desk import Office
from synth_ai.engine.earlier_runs import replayed_run, with_baseline, with_replay
from synth_ai.engine.early_stop import Race
from synth_ai.engine.judge_queue import JudgeQueue
from synth_ai.engine.matchups import (
    Matchup,
    Side,
    match_seeds,
    own_matchups,
    score_named,
)
from synth_ai.engine.plan import Plan, plan_eval
from synth_ai.engine.rivals import Rivals
from synth_ai.engine.scheduler import Scheduler
from synth_ai.engine.seeds import TaskSpool
from synth_ai.engine.setup import Setup, set_up
from synth_ai.engine.stopwatch import UNTIMED, Stopwatch
from synth_ai.engine.writer import Writer
from synth_ai.errors import StoreError, SynthError
from synth_ai.inference.list_prices import vendor_at
from synth_ai.inference.servers import find_url, origin
from synth_ai.job import Job
from synth_ai.runtime.host import Host
from synth_ai.store import batches, calls, figures
from synth_ai.store.database import Database
from synth_ai.store.figures import ArmCounts
from synth_ai.store.lookups import ScoreName
from synth_ai.store.record import Run
from synth_ai.store.runs import PlannedSlot, Task, create_run, save_run

Planner = Callable[[Job, Setup, TaskSpool], Awaitable[Plan]]


class Ending(NamedTuple):
    run: Run
    error: SynthError | None  # What stopped it, if the user has something to mend.


Work = Callable[[Job, Database, Host, Observer], Awaitable[Ending]]


async def start_run(
    job: Job, database: Database, host: Host, observer: Observer, planner: Planner = plan_eval
) -> Ending:
    job, baseline = await with_baseline(job, database)
    job = await with_replay(job, database)
    async with set_up(job, host) as setup:
        with closing(TaskSpool()) as tasks:
            plan = await planner(job, setup, tasks)
            run = plan.run
            run.id = job.run_id or run.id
            async with database.exclusive(run.lock_name):
                await database.write(_store, run, plan.tasks, plan.slots, baseline)
                stopwatch = plan.stopwatch
                del plan
                return Ending(run, await work_on(database, run, setup, host, observer, stopwatch))


async def dry_run(job: Job, host: Host) -> dict[str, Any]:
    """The resolved settings, the chosen seeds and the first request. Nothing is stored."""
    async with set_up(job, host) as setup:
        with closing(TaskSpool()) as tasks:
            plan = await plan_eval(job, setup, tasks)
        slots = iter(plan.slots)
        first = next(slots)
        seeds = [slot.seed for slot in itertools.chain([first], slots)]
        request = setup.arms[0].request(first.seed, first.repeat)
        preview = job.app.config.app_state.get("preview_prompt") if job.app else None
        prompts = {
            arm.name: preview(first.seed, arm.env_config, arm.policy_config)
            for arm in setup.arms
            if preview and arm.is_in_process
        }
        return {
            "schema": 1,
            "settings": plan.run.settings,
            "seeds": list(dict.fromkeys(seeds)),
            "rollouts": len(seeds),
            "request": without_secrets(request, setup.redactor),
            **({"prompts": setup.redactor.tree(prompts)} if prompts else {}),
        }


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


async def work_on(
    database: Database,
    run: Run,
    setup: Setup,
    host: Host,
    observer: Observer,
    stopwatch: Stopwatch = UNTIMED,
    *,
    judges_anew: bool = False,
) -> SynthError | None:
    """Work on a run whose lock is held, and update `run`. With no arms in `setup`, only judge.

    An error that ends the work is returned, not raised, since what was saved is still to be shown.
    """
    control, settings = Control(), setup.settings
    host.on_interrupt = control.interrupt
    sitting = Sitting(
        database,
        run,
        settings,
        setup.executor,
        setup.redactor,
        observer,
        control,
        Budget(settings),
        Writer(database, run),
        stopwatch,
    )
    if stopwatch.is_on:  # Or else the first answer would hold up those being timed.
        for arm in setup.arms:
            vendor_at(origin(find_url(arm.inference_url) or ""))
    pairwise = [judge.name for judge in setup.judges if judge.is_pairwise]
    matchups = await own_matchups(database, run) if settings.stop_when_decided or pairwise else []
    rivals = await database.read(Rivals, run, matchups) if pairwise else None
    for name in pairwise:
        run.rivals[name] = {each.arm.arm: each.baseline.reference for each in matchups}
    source = await replayed_run(run, database)
    run.mark_if_killed()
    run.status, run.stop_reason, run.sittings = "running", None, run.sittings + 1
    race = await database.write(_begin, sitting, setup.arms, matchups)
    observer.began(run, await database.read(figures.arm_counts, run.id))
    setup.executor.watch_over(settings.timeout, *testament(database, run))
    try:
        await _work(Office(sitting, source, judges_anew), setup, race, rivals)
    finally:
        observer.ended()
    run.elapsed_s = sitting.writer.elapsed_s
    try:
        control.stop(None, await database.write(_conclude, sitting, matchups))
    except StoreError as error:
        control.stop(None, error)
        run.status = "interrupted"
    settle_note(database, run, is_stuck=host.user_loop.is_stuck)
    if control.error is None or isinstance(control.error, SynthError):
        return control.error
    raise control.error


def _begin(
    connection: Connection, sitting: Sitting, arms: Sequence[Arm], matchups: Sequence[Matchup]
) -> Race | None:
    run, settings = sitting.run, sitting.settings
    # After --allow-changed, some of the tokens may be another model's.
    models = {arm.name: arm.model for arm in arms if arm.model == run.models[arm.name]}
    costs = {model: price.cost for model, price in settings.prices.items()}
    calls.apply_prices(connection, run.id, models, costs)
    sitting.budget.count_stored(connection, run.id)
    _note_scores(connection, run)
    race = _race_so_far(connection, sitting, matchups)
    if arms and run.retry_failed and not (race and race.is_decided):
        # A decision stands on the results that it was made on.
        batches.reopen_failed(connection, run.id, race.last_decision if race else -1)
        race = _race_so_far(connection, sitting, matchups)
    save_run(connection, run)
    return race


def _note_scores(connection: Connection, run: Run) -> None:
    run.lacks_scores = bool(run.judges and figures.lacks_scores(connection, run.id))


def _race_so_far(
    connection: Connection, sitting: Sitting, matchups: Sequence[Matchup]
) -> Race | None:
    if not sitting.settings.stop_when_decided:
        return None
    race = Race(connection, sitting.run, matchups)
    race.catch_up(connection)
    return race


async def _work(office: Office, setup: Setup, race: Race | None, rivals: Rivals | None) -> None:
    sitting = office.sitting
    control, writer = sitting.control, sitting.writer
    judging = JudgeQueue(office, setup.judges, rivals)
    checks_tasks = all(catalog.checks_tasks for catalog in setup.catalogs)
    is_wanted = race.wants if race else lambda _: True
    scheduler = Scheduler(office, setup.arms, judging, is_wanted, checks_tasks)
    crew, writing = Crew(control), Crew(control)

    async def roll_out_and_judge() -> None:
        await judging.add_stored()
        # In a timed run the judges wait, as they would compete with what is being measured.
        judged = None if sitting.stopwatch.is_on else crew.start(judging.work())
        if setup.arms:
            await judging.keep_up()
            await scheduler.work()
        await writer.flush()
        judging.close()
        await (judged or judging.work())

    if reason := sitting.budget.exhausted:
        control.stop(reason)
    writing.start(writer.work())
    if rivals:
        crew.start(judging.watch_rivals())
    if setup.judges and setup.arms:
        crew.start(_learn_of_scores(sitting))
    if race:
        _stop_if_over(race, control)
        crew.start(_follow(race, sitting))
    if setup.arms and (seconds := sitting.settings.budget_seconds):
        crew.start(_keep_time(seconds, sitting))
    ends = [crew.start(roll_out_and_judge()), crew.start(_wait_for(control.aborting))]
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    await crew.cancel()
    await office.settle()
    writer.close()
    await writing.finish()


async def _wait_for(event: asyncio.Event) -> None:
    await event.wait()


async def _learn_of_scores(sitting: Sitting) -> None:
    """Only its first reply shows whether the app has a score of its own."""
    database, run = sitting.database, sitting.run
    while (lacks_scores := await database.read(figures.lacks_scores, run.id)) is None:
        await sitting.writer.next_commit()
    if lacks_scores != run.lacks_scores:
        run.lacks_scores, run.elapsed_s = lacks_scores, sitting.writer.elapsed_s
        await database.write(save_run, run)


async def _keep_time(seconds: float, sitting: Sitting) -> None:
    if (left := seconds - sitting.writer.elapsed_s) > 0:
        await asyncio.sleep(left)
    sitting.control.abort(f"The budget of {seconds:g} s is spent (--budget-seconds).")


async def _follow(race: Race, sitting: Sitting) -> None:
    while not sitting.control.stopping.is_set():
        await sitting.writer.next_commit()
        await sitting.database.read(race.catch_up)
        _stop_if_over(race, sitting.control)


def _stop_if_over(race: Race, control: Control) -> None:
    if race.is_decided or race.problem:
        control.stop(None, race.problem)


def _conclude(
    connection: Connection, sitting: Sitting, matchups: Sequence[Matchup]
) -> BaseException | None:
    """Store the run's status, and give the error that ended it, which may only show now."""
    run, control = sitting.run, sitting.control
    batches.close_unreached(connection, run.id)
    _note_scores(connection, run)
    # From the start, as a report does: a judge's errors may have become scores meanwhile.
    race = _race_so_far(connection, sitting, matchups)
    arms = figures.arm_counts(connection, run.id)
    error = control.error or (race and race.problem) or sitting.budget.saw_nothing(arms.values())
    is_decided = race is not None and race.is_decided
    shortfall = (
        (None if is_decided else _missing_rollouts(arms, sitting.settings.max_error_rate, race))
        or _missing_judgements(connection, run, arms)
        or _errors_of_the_score(connection, sitting, arms, is_decided)
    )
    run.stop_reason = None
    if error:
        run.status, run.stop_reason = "incomplete", sitting.redactor.text(str(error))
    elif shortfall is None:
        run.status = "decided" if is_decided else "complete"
    elif control.is_interrupted:
        run.status = "interrupted"
    else:
        run.status = "incomplete"
        run.stop_reason = " ".join(filter(None, (control.reason, shortfall)))
    save_run(connection, run)
    return error


def _missing_rollouts(
    arms: Mapping[str, ArmCounts], max_error_rate: float, race: Race | None
) -> str | None:
    if pending := sum(c.pending for arm, c in arms.items() if not race or race.wants(arm)):
        return f"{pending:,} of {sum(c.planned for c in arms.values()):,} rollouts are pending."
    for arm, counts in arms.items():
        if counts.failed / counts.planned > max_error_rate:
            of_arm = f" of arm `{arm}`" if len(arms) > 1 else ""
            return (
                f"{counts.failed:,} of {counts.planned:,} rollouts{of_arm} failed, and "
                f"--max-error-rate is {max_error_rate:g}."
            )
    return None


def _missing_judgements(
    connection: Connection, run: Run, arms: Mapping[str, ArmCounts]
) -> str | None:
    scored = sum(counts.scored for counts in arms.values())
    if not scored:
        return "No rollout was scored."
    judged = {counts.score: counts for counts in figures.score_counts(connection, run.id)}
    for name in run.current_judges:
        judge = judged.get(ScoreName(name))
        if judge is None or judge.scored + judge.errors + judge.abstained < scored:
            return f"Judge `{name}` has not seen every reply."
        if judge.errors and not judge.scored:
            return f"Judge `{name}` scored nothing."
    return None


def _errors_of_the_score(
    connection: Connection, sitting: Sitting, arms: Mapping[str, ArmCounts], is_decided: bool
) -> str | None:
    """A gate or a comparison is as blind to a reply that its score failed on as to no reply."""
    run, settings = sitting.run, sitting.settings
    score = score_named(run, run.terms.score)
    is_relied_on = settings.fail_under is not None or settings.baseline or len(arms) > 1
    if score == ScoreName() or not (is_relied_on or run.lacks_scores):
        return None
    for arm, counts in arms.items():
        scores = figures.score_counts(connection, run.id, arm)
        errors = sum(each.errors for each in scores if each.score == score)
        lost, out_of = (
            (errors, counts.scored) if is_decided else (errors + counts.failed, counts.planned)
        )
        if errors and lost / out_of > settings.max_error_rate:
            of_arm = f" of arm `{arm}`" if len(arms) > 1 else ""
            others = f", {lost - errors:,} more had no reply" if lost > errors else ""
            return (
                f"`{score.name}` failed on {errors:,} of {out_of:,} rollouts{of_arm}{others}, and "
                f"--max-error-rate is {settings.max_error_rate:g}."
            )
    return None
