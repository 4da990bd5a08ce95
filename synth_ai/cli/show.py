"""`synth-ai show`."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from synth_ai.cli import options

_MOST_ROLLOUTS = 1000
_STORABLE_SEEDS = range(-(2**63), 2**63)


@click.command("show")
@options.run
@click.option("--seed", type=int, metavar="N", help="Show this seed's transcript, or its failure.")
@click.option(
    "--call",
    type=click.IntRange(min=1),
    metavar="K",
    help="With --seed, show the exact request and answer of the transcript's call K.",
)
@options.measuring
@options.trace_db
@options.as_json
def command(
    run: str, seed: int | None, call: int | None, trace_db: str | None, as_json: bool, **flags: Any
) -> None:
    """Show a stored run's summary, or one seed of it.

    RUN is an id, the start of one, a name, or `latest` (the default). RUN:ARM keeps one arm.
    """
    from synth_ai.cli.results import print_result, run_and_arm, window_of, with_store
    from synth_ai.errors import StoreError
    from synth_ai.kinds import kind_of
    from synth_ai.report.model import SCHEMA
    from synth_ai.report.notes import command_to_go_on
    from synth_ai.report.plain import printable
    from synth_ai.report.rollouts import reply_of
    from synth_ai.report.text import transcript as text
    from synth_ai.report.text.screen import screen_lines
    from synth_ai.report.text.terminal import summary_lines
    from synth_ai.report.transcript import Transcript
    from synth_ai.store.calls import logs_at
    from synth_ai.store.database import Database
    from synth_ai.store.slots import attempts_of, positions_by_seed, slots_at

    if call is not None and seed is None:
        raise click.UsageError("--call needs --seed, whose transcript numbers the calls.")

    async def show(database: Database) -> None:
        found, arm = await run_and_arm(database, run)
        if seed is None:
            given, window = options.given(flags), window_of(sys.stdout, scrolls=True)
            summary, document, lines = await kind_of(found).overview(database, found, given, window)
            going_on = window and command_to_go_on(database, found, summary)  # For every arm.
            if arm is not None:
                summary = summary.of_arm(arm)
                document, lines = summary.to_dict(), summary_lines(summary)
                if window:
                    lines = await screen_lines(database, found, summary, given, window)
            if going_on:
                lines = [*lines, printable(f"To go on: {going_on}")]
            return print_result(as_json, document, lines)
        positions: Sequence[int] = []
        if seed in _STORABLE_SEEDS:
            positions = await database.read(positions_by_seed, found.id, _MOST_ROLLOUTS, seed)
        if not positions:
            raise StoreError(f"Run {found.id} has no seed {seed}.")
        records, pages, most_calls = [], [], 0
        for slot in await database.read(slots_at, found.id, positions):
            if arm not in (None, slot.arm):
                continue
            attempts = await database.read(attempts_of, found.id, slot.position)
            logs = await database.read(logs_at, found.id, [slot.position])
            transcript = Transcript(slot, reply_of(slot), attempts, logs[slot.position])
            most_calls = max(most_calls, len(transcript.calls))
            if call is None:
                records.append(text.detailed_record(found, slot, attempts, transcript))
                pages.append("\n".join(text.transcript_lines(records[-1], transcript)))
            elif chosen := transcript.call(call):
                records.append(text.call_record(slot, chosen))
                pages.append("\n".join(text.call_lines(slot, chosen)))
        if call is not None and not records:
            has = f"Its last is {most_calls}." if most_calls else "None of its calls is stored."
            raise StoreError(f"Seed {seed} of run {found.id} has no call {call}. {has}")
        document = {"schema": SCHEMA, "run_id": found.id, "rollouts": records}
        return print_result(as_json, document, [f"\n\n{'=' * 60}\n".join(pages)])

    with_store(trace_db, show)
