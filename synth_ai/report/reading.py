"""What the parts of one summary share, so that the store is asked for it once."""

from sqlalchemy import Connection

from synth_ai.engine.pairing import Side, score_named
from synth_ai.report.criteria import Criteria
from synth_ai.report.estimates import Labels, read_labels
from synth_ai.store.results import ArmResults, Results
from synth_ai.store.runs import Run


class Reading:
    def __init__(self, connection: Connection, criteria: Criteria) -> None:
        self.connection, self.criteria = connection, criteria
        self._labels: dict[tuple[str, str], Labels | None] = {}
        self._results: dict[str, Results] = {}

    def clusters(self, run: Run) -> Labels | None:
        return self._labelled(run, "cluster_by", self.criteria.cluster_by)

    def groups(self, run: Run) -> Labels | None:
        return self._labelled(run, "group_by", self.criteria.group_by)

    def results(self, side: Side) -> Results:
        """Of the score that the criteria name."""
        if side.reference not in self._results:
            results = ArmResults(self.connection, side.run.id, side.arm)
            self.keep(side, results.of(score_named(side.run, self.criteria.score)))
        return self._results[side.reference]

    def keep(self, side: Side, results: Results) -> None:
        self._results[side.reference] = results

    def _labelled(self, run: Run, setting: str, key: str | None) -> Labels | None:
        if (run.id, setting) not in self._labels:
            self._labels[run.id, setting] = read_labels(self.connection, run.id, setting, key)
        return self._labels[run.id, setting]
