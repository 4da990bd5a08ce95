"""`synth-ai compare`."""

from typing import Any

import click

from synth_ai.cli import options


@click.command("compare")
@options.run
@click.argument("other", metavar="[RUN]", required=False)
@options.measuring
@options.gates
@options.setting(
    "--max-error-rate",
    "X",
    "The share of a gated score that may be missing. [default: the run's]",
    type=click.FloatRange(0, 1),
)
@options.trace_db
@options.as_json
def command(run: str, other: str | None, trace_db: str | None, as_json: bool, **flags: Any) -> None:
    """Say whether one arm or run is better than another, paired by seed.

    With one RUN, its arms are compared with its first. With two, the first is the baseline,
    and arms meet their namesakes. RUN:ARM names one arm of a run. A run with nothing to be
    compared with can still be held to --fail-under.
    """
    from synth_ai.cli.results import print_result, with_store
    from synth_ai.engine.matchups import find_sides, own_matchups
    from synth_ai.errors import ConfigError
    from synth_ai.report.codes import gate_code
    from synth_ai.report.model import Summary
    from synth_ai.report.summary import (
        UnknownScore,
        matchups_named,
        summarise,
        summarise_arm,
        summarise_comparison,
    )
    from synth_ai.report.text.terminal import comparison_lines
    from synth_ai.store.database import Database

    async def compare(database: Database) -> Summary:
        given, sides = options.given(flags), await find_sides(database, run)
        found = sides[0].run
        if other is None and "fail_under" in given and not await own_matchups(database, found):
            return await summarise(database, found, given)
        if other is None and "fail_under" in given and len(sides) == 1 and not found.terms.baseline:
            return await summarise_arm(database, sides[0], given)
        matchups = await matchups_named(database, run, other)
        is_one_run = other is None and matchups[0].baseline.run.id == matchups[0].arm.run.id
        return await summarise_comparison(database, matchups, given, gates_baseline=is_one_run)

    try:
        summary = with_store(trace_db, compare)
    except UnknownScore as error:
        raise ConfigError(
            f"{error} Choose one with --score, or add the judge with `synth-ai rescore`."
        ) from None
    print_result(as_json, summary.to_dict(), comparison_lines(summary))
    raise SystemExit(gate_code(summary))
