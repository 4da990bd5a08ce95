"""`synth-ai runs`."""

import click

from synth_ai.cli import options

_STATUSES = ("complete", "decided", "incomplete", "interrupted", "running")


@click.group("runs", invoke_without_command=True)
@click.option(
    "--limit",
    type=click.IntRange(1, 2**31),
    default=20,
    metavar="N",
    help="How many. [default: 20]",
)
@click.option("--name", metavar="NAME", help="Only those of this name, or of this suite.")
@click.option("--app", metavar="APP", help="Only those of this app, or of this dataset file.")
@click.option("--model", metavar="NAME", help="Only those that have this model.")
@click.option("--status", type=click.Choice(_STATUSES), help="Only those with this status.")
@options.trace_db
@options.as_json
@click.pass_context
def command(
    context: click.Context, /, limit: int, trace_db: str | None, as_json: bool, **wanted: str | None
) -> None:
    """List the stored runs, the newest first. In a filter, * stands for any text."""
    if context.invoked_subcommand:
        return
    import dataclasses

    from synth_ai.cli.results import print_result, with_store
    from synth_ai.report.model import SCHEMA
    from synth_ai.report.run_list import fits, list_entry, listing_lines
    from synth_ai.store.database import Database
    from synth_ai.store.runs import list_runs

    async def show(database: Database) -> None:
        is_filtered = any(wanted.values())
        found = await list_runs(database, None if is_filtered else limit + 1)
        found = [run for run in found if fits(run, wanted)]
        runs = [await list_entry(database, run) for run in found[:limit]]
        what = "such run" if is_filtered else "runs yet"
        lines = listing_lines(runs) if runs else [f"{database.name} holds no {what}."]
        if len(found) > limit:
            lines.append("There are older ones; raise --limit to see them.")
        document = {"schema": SCHEMA, "runs": [dataclasses.asdict(run) for run in runs]}
        print_result(as_json, document, lines)

    with_store(trace_db, show)


@command.command("delete")
@click.argument("run")
@click.option("--force", is_flag=True, help="Delete it though it has labels.")
@options.trace_db
@click.pass_context
def delete(context: click.Context, run: str, force: bool, trace_db: str | None) -> None:
    """Delete a run, with its replies, scores and traces."""
    from synth_ai.cli.results import with_store
    from synth_ai.engine.earlier_runs import refuse_if_replayed
    from synth_ai.errors import ConfigError
    from synth_ai.store.database import Database
    from synth_ai.store.labels import current_labels
    from synth_ai.store.runs import delete_run, find_run, list_runs

    async def remove(database: Database) -> None:
        found = await find_run(database, run)
        await refuse_if_replayed(database, found)
        if not force and (labels := await database.read(current_labels, found.id)):
            raise ConfigError(
                f"Run {found.id} has {len(labels):,} labels, which would go with it. "
                "`synth-ai labels export` saves them, and --force deletes them."
            )
        async with database.exclusive(found.lock_name):
            await database.write(delete_run, found.id)
        click.echo(f"Deleted run {found.id}.")
        stored = await list_runs(database)
        if users := [it.id for it in stored if (it.terms.baseline or "").startswith(found.id)]:
            click.echo(f"Warning: It was the baseline of {', '.join(users[:10])}.", err=True)

    assert context.parent is not None
    with_store(trace_db or context.parent.params["trace_db"], remove)
