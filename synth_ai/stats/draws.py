"""Drawing rollouts to be labelled, and telling which labels are still a random sample.

Each rollout has a fixed, random place in a queue, and a draw takes the first that are not drawn
yet. So each draw has a stretch of the queue, and the rollouts in any stretch are a random sample.
"""

import hashlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

from synth_ai.stats.arrays import Ints, np


class Sample(NamedTuple):
    is_random: "np.typing.NDArray[np.bool_]"
    blank: int  # Drawn, and not labelled.
    undrawn: int  # Scored after a draw that would have taken them.


def places(run_id: str, positions: Ints) -> Ints:
    """A hash of each, by the finaliser of SplitMix64."""
    key = int.from_bytes(hashlib.sha256(run_id.encode()).digest()[:8])
    mixed = positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    found: Ints = ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(1)).astype(np.int64)
    return found


def in_queue_order(run_id: str, positions: Collection[int]) -> list[int]:
    column = np.fromiter(positions, np.int64, len(positions))
    ordered: list[int] = column[places(run_id, column).argsort()].tolist()
    return ordered


def draw(queues: Mapping[str, list[int]], drawn: Mapping[str, int], count: int) -> list[int]:
    """From the front of each arm's queue, always for the arm that has the fewest `drawn`."""
    turns = sorted(
        (drawn[arm] + rank, order, position)
        for order, (arm, queue) in enumerate(queues.items())
        for rank, position in enumerate(queue[:count])
    )
    return [position for _, _, position in turns[:count]]


def random_sample(
    queue_places: Ints, draws: Ints, is_labelled: "np.typing.NDArray[np.bool_]"
) -> Sample:
    """Of one arm's scored rollouts. `draws` has the number of the draw that took each, or 0."""
    is_drawn = draws > 0
    ends = np.full(draws.max(initial=0) + 1, -1)
    np.maximum.at(ends, draws[is_drawn], queue_places[is_drawn])
    stretches = np.maximum.accumulate(ends).searchsorted(queue_places)
    is_within = stretches < len(ends)
    # What a person skips is seldom like the rest, so a stretch counts only when it is whole.
    spoilt = np.unique(stretches[is_within & ~(is_drawn & is_labelled)])
    return Sample(
        is_within & ~np.isin(stretches, spoilt),
        int((is_drawn & ~is_labelled).sum()),
        int((is_within & ~is_drawn).sum()),
    )
