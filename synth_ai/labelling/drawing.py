"""Choosing the rollouts that are to be labelled."""

from sqlalchemy import Connection

from synth_ai.stats.draws import draw, in_queue_order
from synth_ai.store.labels import current_labels, draws_of, scored_positions
from synth_ai.store.record import Run


def unlabelled(connection: Connection, run_id: str) -> list[int]:
    drawn = draws_of(connection, run_id)
    return in_queue_order(run_id, drawn.keys() - current_labels(connection, run_id))


def next_draw(connection: Connection, run: Run, count: int) -> list[int]:
    """Positions, in an order that says nothing of their arms. Nothing is stored."""
    drawn, queues, counts = draws_of(connection, run.id), {}, {}
    for arm in run.models:
        scored = scored_positions(connection, run.id, arm)
        queues[arm] = in_queue_order(run.id, [each for each in scored if each not in drawn])
        counts[arm] = len(scored) - len(queues[arm])
    return in_queue_order(run.id, draw(queues, counts, count))
