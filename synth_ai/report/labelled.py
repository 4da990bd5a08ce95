"""What labels say of an arm's judges. It is never kept, since labels come when a run has ended."""

from collections.abc import Iterator, Mapping

from synth_ai.engine.matchups import Side, score_range
from synth_ai.report.model import (
    Agreement,
    ArmSummary,
    Confusion,
    Corrected,
    Disagreement,
    LabelCounts,
)
from synth_ai.report.plain import count
from synth_ai.report.source import Source
from synth_ai.stats.agreement import cohen_kappa, pearson, spearman
from synth_ai.stats.arrays import Floats, np
from synth_ai.stats.corrected import LEAST_LABELS, Rollouts, correct
from synth_ai.stats.draws import Sample, places, random_sample
from synth_ai.stats.intervals import Interval
from synth_ai.stats.moments import is_binary
from synth_ai.store.labels import Label
from synth_ai.store.lookups import ScoreName

_MOST_DISAGREEMENTS = 20
_FAR_APART = 0.25  # Of the scale.
_USUAL = 2 / 3  # Of the labels.


class Labelled:
    """An arm's scored rollouts with their labels, in columns that line up."""

    def __init__(self, source: Source, side: Side) -> None:
        self._source, self._side, run = source, side, side.run
        labels, draws = source.labels(run), source.draws(run)
        self.positions, self.seeds, self.repeats = source.columns(side).identities()
        positions = self.positions.tolist()
        self.labels = np.array([labels[p].value if p in labels else np.nan for p in positions])
        self.is_labelled = ~np.isnan(self.labels)
        self.draws = np.array([draws.get(position, 0) for position in positions], np.int64)
        self.sample: Sample = random_sample(
            places(run.id, self.positions), self.draws, self.is_labelled
        )

    def rollouts(self, judge: str) -> Rollouts:
        """With only the labels that are a random sample."""
        clusters = self._source.clusters(self._side.run)
        return Rollouts(
            self.seeds,
            self._source.columns(self._side).values(ScoreName(judge)),
            np.where(self.sample.is_random, self.labels, np.nan),
            None if clusters is None else clusters.clusters_of(self.seeds),
            are_graded(self._source.labels(self._side.run), score_range(self._side.run, judge)),
        )


def labelled_of(source: Source, side: Side) -> Labelled:
    return source.once((Labelled, side.reference), lambda: Labelled(source, side))


def are_graded(labels: Mapping[int, Label], bounds: Interval) -> bool:
    """Of all a run's labels, so that its arms share a scale. On one from 1 up, 1 is no pass."""
    values = {label.value for label in labels.values()}
    return not values <= {0, 1} or (values == {1} and bounds[0] == 1)


def add_labels(source: Source, side: Side, arm: ArmSummary) -> None:
    run = side.run
    if not (arm.scored and (source.labels(run) or source.draws(run))):
        return
    labelled = labelled_of(source, side)
    sample, is_labelled = labelled.sample, labelled.is_labelled
    arm.labels = LabelCounts(
        labelled=int(is_labelled.sum()),
        at_random=int(sample.is_random.sum()),
        not_drawn=int((is_labelled & (labelled.draws == 0)).sum()),
        blank=sample.blank,
        undrawn=sample.undrawn,
    )
    for name, judge in arm.judges.items():
        if name in run.rivals:
            continue
        rollouts, bounds = labelled.rollouts(name), score_range(run, name)
        judge.agreement = _agreement(labelled, rollouts, bounds)
        if found := correct(rollouts, bounds):
            judge.corrected = Corrected(
                found.mean, found.interval, found.labels, found.labels_to_halve
            )


def label_notes(source: Source, side: Side, arm: ArmSummary) -> Iterator[str]:
    if (labels := arm.labels) is None:
        return
    yield from _stray_labels(source, side)
    sample = f"synth-ai labels sample {side.run.id}"
    if labels.not_drawn:
        yield (
            f"{count(labels.not_drawn, 'label')} not drawn at random: for agreement only, since "
            f"rollouts that someone picks are seldom like the rest. `{sample}` draws at random."
        )
    has_waiting = labels.labelled > labels.at_random + labels.not_drawn
    if labels.blank:
        why = (
            " A draw that is partly blank counts for agreement only, since the rollouts that get "
            "skipped are seldom like the rest."
        )
        yield (
            f"{count(labels.blank, 'drawn rollout')} still to be labelled.{why * has_waiting} "
            f"`{sample} --again` lists what is left."
        )
    if labels.undrawn:
        more = labels.undrawn * len(side.run.arms)
        yield (
            f"{count(labels.undrawn, 'rollout')} that a draw would have taken scored only after "
            "it, so that draw is no random sample of the run as it is now, and counts for "
            f"agreement only. `{sample} --count {more}`, or more, makes it whole."
        )
    judges = [judge for name, judge in arm.judges.items() if name not in side.run.rivals]
    if labels.at_random and judges and not any(judge.corrected for judge in judges):
        yield f"A corrected mean needs labels on {LEAST_LABELS} seeds, and 30 or more are better."
    if labels.labelled and not arm.judges:
        yield "Labels correct a judge, and this run has none. `synth-ai rescore` can add one."


def _stray_labels(source: Source, side: Side) -> Iterator[str]:
    """A slip of the finger, or passes and fails among grades, moves a mean far."""
    every = np.array([label.value for label in source.labels(side.run).values()])
    for low, high in (*(score_range(side.run, name) for name in side.run.current_judges), (0, 1)):
        if len(every) and ((low <= every) & (every <= high)).mean() >= _USUAL:
            labelled = labelled_of(source, side)
            is_stray = (labelled.labels < low) | (labelled.labels > high)
            if is_stray.any():
                value, seed = labelled.labels[is_stray][0], labelled.seeds[is_stray][0]
                yield (
                    f"Warning: Most labels lie from {low:g} to {high:g}, but not "
                    f"{is_stray.sum():,}, such as the {value:g} of seed {seed}. All are taken as "
                    "numbers on one scale, with a pass as 1 and a fail as 0. Mend any that is not."
                )
            return


def _agreement(labelled: Labelled, rollouts: Rollouts, bounds: Interval) -> Agreement | None:
    judged, is_graded = rollouts.judged, rollouts.is_graded
    has_both = labelled.is_labelled & ~np.isnan(judged)
    if not has_both.any():
        return None
    labels, scores = labelled.labels[has_both], judged[has_both]
    confusion = None
    if not is_graded and is_binary(scores) and bounds == (0, 1):
        confusion = Confusion(*np.bincount((3 - 2 * scores - labels).astype(int), None, 4).tolist())
    apart = np.abs((_scaled(labels, bounds) if is_graded else labels) - _scaled(scores, bounds))
    order = [at for at in (-apart).argsort(kind="stable").tolist() if apart[at] > _FAR_APART]
    seeds, repeats = labelled.seeds[has_both], labelled.repeats[has_both]
    return Agreement(
        labels=len(labels),
        confusion=confusion,
        kappa=cohen_kappa(labels, scores),
        pearson=pearson(labels, scores),
        spearman=spearman(labels, scores),
        disagreeing=len(order),
        disagreements=[
            Disagreement(int(seeds[at]), int(repeats[at]), float(labels[at]), float(scores[at]))
            for at in order[:_MOST_DISAGREEMENTS]
        ],
    )


def _scaled(values: Floats, bounds: Interval) -> Floats:
    """From 0 to 1, since a judge may give 1 to 5 where people say pass or fail."""
    low, high = float(values.min()), float(values.max())
    if bounds[0] <= low and high <= bounds[1]:
        low, high = bounds
    return (values - low) / (high - low) if high > low else np.ones(len(values))
