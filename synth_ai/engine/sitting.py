"""One process's spell of work on a stored run, from its pending slots to its final status."""

import asyncio
from collections.abc import Sequence

from sqlalchemy import Connection

from synth_ai.config.arms import Arm
from synth_ai.engine.budget import PER_TOKEN, Budget
from synth_ai.engine.context import Context
from synth_ai.engine.control import Control, Crew, Observer
from synth_ai.engine.host import Host
from synth_ai.engine.judging import Judging
from synth_ai.engine.pairing import Side, find_sides
from synth_ai.engine.race import Race
from synth_ai.engine.scheduler import Scheduler
from synth_ai.engine.setup import Setup
from synth_ai.engine.writer import Writer
from synth_ai.errors import StoreError, SynthError
from synth_ai.store import figures, recording
from synth_ai.store.database import Database
from synth_ai.store.lookups import ScoreName
from synth_ai.store.runs import Run, save_run


async def sit(
    database: Database, run: Run, setup: Setup, host: Host, observer: Observer
) -> SynthError | None:
    """Work on a run whose lock is held, and update `run`. With no arms in `setup`, only judge.

    An error that ends the work is returned, not raised, since what was saved is still to be shown.
    """
    control, settings = Control(), setup.settings
    host.on_interrupt = control.interrupt
    context = Context(
        database,
        run,
        settings,
        setup.executor,
        setup.redactor,
        observer,
        control,
        Budget(settings),
        Writer(database, run),
    )
    baseline = None
    if settings.stop_when_decided and settings.baseline:
        baseline = (await find_sides(database, settings.baseline))[0]
    run.status, run.stop_reason, run.sittings = "running", None, run.sittings + 1
    race = await database.write(_begin, context, setup.arms, baseline)
    observer.began(run, await database.read(figures.arm_counts, run.id))
    try:
        await _work(context, setup, race)
    finally:
        observer.ended()
    run.elapsed_s = context.writer.elapsed_s
    try:
        await database.write(_conclude, context, baseline)
    except StoreError as error:
        control.stop(None, error)
        run.status = "interrupted"
    if control.error is None or isinstance(control.error, SynthError):
        return control.error
    raise control.error


def _begin(
    connection: Connection, context: Context, arms: Sequence[Arm], baseline: Side | None
) -> Race | None:
    run, settings = context.run, context.settings
    first_models = {arm["name"]: arm["model"] for arm in run.arms}
    for arm in arms:
        # After --allow-changed, some of the tokens may be another model's.
        if arm.model == first_models[arm.name] and (price := settings.prices.get(arm.model or "")):
            rates = (price.input * PER_TOKEN, price.output * PER_TOKEN)
            recording.apply_price(connection, run.id, arm.name, *rates)
    context.budget.count_stored(connection, run.id)
    race = _replay(connection, context, baseline)
    if arms and run.retry_failed and not (race and race.is_decided):
        # A decision stands on the results that it was made on.
        recording.reopen_failed(connection, run.id, race.last_decision if race else -1)
        race = _replay(connection, context, baseline)
    save_run(connection, run)
    return race


def _replay(connection: Connection, context: Context, baseline: Side | None) -> Race | None:
    if not context.settings.stop_when_decided:
        return None
    race = Race(connection, context.run, baseline)
    race.catch_up(connection)
    return race


async def _work(context: Context, setup: Setup, race: Race | None) -> None:
    control, writer = context.control, context.writer
    judging = Judging(context, setup.judges)
    scheduler = Scheduler(context, setup.arms, judging, race.wants if race else lambda _: True)
    crew, writing = Crew(control), Crew(control)

    async def roll_out_and_judge() -> None:
        await judging.add_stored()
        # In a timed run the judges wait, as they would compete with what is being measured.
        judged = None if context.run.is_timed else crew.start(judging.work())
        if setup.arms:
            await scheduler.work()
        await writer.flush()
        judging.close()
        await (judged or judging.work())

    if reason := context.budget.exhausted:
        control.stop(reason)
    writing.start(writer.work())
    if race:
        _stop_if_over(race, control)
        crew.start(_follow(race, context))
    if setup.arms and (seconds := context.settings.budget_seconds):
        crew.start(_keep_time(seconds, context))
    ends = [crew.start(roll_out_and_judge()), crew.start(_wait_for(control.aborting))]
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    await crew.cancel()
    writer.close()
    await writing.finish()


async def _wait_for(event: asyncio.Event) -> None:
    await event.wait()


async def _keep_time(seconds: float, context: Context) -> None:
    if (left := seconds - context.writer.elapsed_s) > 0:
        await asyncio.sleep(left)
    context.control.abort(f"The budget of {seconds:g} s is spent (--budget-seconds).")


async def _follow(race: Race, context: Context) -> None:
    while not context.control.stopping.is_set():
        await context.writer.next_commit()
        await context.database.read(race.catch_up)
        _stop_if_over(race, context.control)


def _stop_if_over(race: Race, control: Control) -> None:
    if race.is_decided or race.problem:
        control.stop(None, race.problem)


def _conclude(connection: Connection, context: Context, baseline: Side | None) -> None:
    run, control = context.run, context.control
    recording.close_unreached(connection, run.id)
    # From the start, as a report does: a judge's errors may have become scores meanwhile.
    if race := _replay(connection, context, baseline):
        _stop_if_over(race, control)
    shortfall = _shortfall(connection, run, context.settings.max_error_rate, race)
    run.stop_reason = None
    if control.error:
        run.status, run.stop_reason = "incomplete", context.redactor.text(str(control.error))
    elif race and race.is_decided:
        run.status = "decided"
    elif shortfall is None:
        run.status = "complete"
    elif control.is_interrupted:
        run.status = "interrupted"
    else:
        run.status = "incomplete"
        run.stop_reason = " ".join(filter(None, (control.reason, shortfall)))
    save_run(connection, run)


def _shortfall(
    connection: Connection, run: Run, max_error_rate: float, race: Race | None
) -> str | None:
    """What keeps the run from being complete, as a sentence."""
    arms = figures.arm_counts(connection, run.id)
    if pending := sum(c.pending for arm, c in arms.items() if not race or race.wants(arm)):
        return f"{pending:,} of {sum(c.planned for c in arms.values()):,} rollouts are pending."
    for arm, counts in arms.items():
        if counts.failed / counts.planned > max_error_rate:
            of_arm = f" of arm `{arm}`" if len(arms) > 1 else ""
            return (
                f"{counts.failed:,} of {counts.planned:,} rollouts{of_arm} failed, and "
                f"--max-error-rate is {max_error_rate:g}."
            )
    scored = sum(counts.scored for counts in arms.values())
    if not scored:
        return "No rollout was scored."
    judged = {counts.score: counts for counts in figures.score_counts(connection, run.id)}
    # Not `run.judges`, which also names those that were replaced or taken out.
    for name in (each["name"] for each in run.settings["judges"]):
        judge = judged.get(ScoreName(name))
        if judge is None or judge.scored + judge.errors < scored:
            return f"Judge `{name}` has not seen every reply."
        if not judge.scored:
            return f"Judge `{name}` scored nothing."
    return None
