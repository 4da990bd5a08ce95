"""`synth-ai export`."""

import click

from synth_ai.cli import options


@click.command("export")
@options.run
@click.option("--format", "form", type=click.Choice(["jsonl"]), default="jsonl", show_default=True)
@click.option("--output", "-o", default="-", metavar="PATH", help="[default: stdout]")
@options.trace_db
def command(run: str, form: str, output: str, trace_db: str | None) -> None:
    """Write a run's rollouts out."""
    from synth_ai import jsontext
    from synth_ai.cli.reading import with_store
    from synth_ai.report.rollouts import reply_of, rollout_record
    from synth_ai.store.database import Database
    from synth_ai.store.runs import find_run
    from synth_ai.store.slots import each_slot

    async def export(database: Database) -> None:
        found = await find_run(database, run)
        with click.open_file(output, "w", encoding="utf-8", atomic=True) as file:
            async for slot in each_slot(database, found.id):
                file.write(jsontext.dumps(rollout_record(found, slot, reply_of(slot))) + "\n")

    with_store(trace_db, export)
