"""Where a figure leads. The viewer has a page for each; the one-file report has few."""

from collections.abc import Sequence

from synth_ai.report.shapes import Bin
from synth_ai.store.search import Measure


def measure_name(measure: Measure) -> str:
    """A judge or metric is in brackets, as in the terminal, since it may be called `latency`."""
    return (
        measure if isinstance(measure, str) else f"{'metric' * measure.is_metric}[{measure.name}]"
    )


class Links:
    """None means that the figure is shown without a link."""

    def rollouts(
        self, arm: str | None, within: Sequence[tuple[Measure, Bin]] = (), **filters: str
    ) -> str | None:
        return None

    def seed(self, seed: int, arm: str | None = None) -> str | None:
        return None

    def groups(self, order: str) -> str | None:
        """This page, with its groups in another order."""
        return None

    def pair(self, place: int, seed: int) -> str | None:
        """Both transcripts of a seed, in the summary's comparison at that place."""
        return None
