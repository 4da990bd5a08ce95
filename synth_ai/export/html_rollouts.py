"""Which rollouts the one-file report holds: the finished ones, and past its limit the telling."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from synth_ai.engine.matchups import Matchup, own_sides
from synth_ai.report.comparison import flipped_seeds
from synth_ai.report.source import Source
from synth_ai.store.bulk import chunks
from synth_ai.store.record import Run
from synth_ai.store.slots import finished_at_seeds, finished_seeds

_SEEDS_AT_ONCE = 200


class Entry(NamedTuple):
    seed: int  # In the run that is exported.
    run: Run
    position: int


def choose(source: Source, run: Run, matchups: Sequence[Matchup], limit: int) -> list[Entry]:
    """Whole seeds, so that each has both its sides, unless not even the first one fits."""
    failed = [
        source.columns(side).official.failed_seeds[:limit].tolist() for side in own_sides(run)
    ]
    flipped = [seeds for each in matchups for seeds in flipped_seeds(source, each, limit)]
    # In turns, so that many failures leave room for what flipped.
    telling = [s for turn in zip_longest(*failed, *flipped) for s in turn if s is not None]
    order = list(dict.fromkeys([*telling, *finished_seeds(source.connection, run.id, limit + 1)]))
    chosen: list[Entry] = []
    for entries in _by_seed(source, run, matchups, order, set(chain(*flipped))):
        if len(chosen) + len(entries) > limit:
            first = set(telling)
            return sorted(chosen or entries[:limit], key=lambda e: (e.seed not in first, e.seed))
        chosen += entries
    return sorted(chosen, key=lambda entry: entry.seed)


def _by_seed(
    source: Source, run: Run, matchups: Sequence[Matchup], seeds: list[int], flipped: set[int]
) -> Iterator[list[Entry]]:
    """A seed that flipped against an earlier run has that one's rollouts too."""
    baseline = matchups[0].baseline.run if matchups else run
    for some in chunks(seeds, _SEEDS_AT_ONCE):
        owners = [(run, list(run.models), {seed: seed for seed in some})]
        if baseline.id != run.id:
            matches = source.matches(baseline, run)
            ours = {matches[seed]: seed for seed in some if seed in flipped}
            owners.insert(0, (baseline, [each.baseline.arm for each in matchups], ours))
        entries: dict[int, list[Entry]] = {seed: [] for seed in some}
        for owner, arms, ours in owners:
            for seed, position in finished_at_seeds(source.connection, owner.id, arms, list(ours)):
                entries[ours[seed]].append(Entry(ours[seed], owner, position))
        yield from entries.values()
