"""The plan of a bench run: a wave for each run, cluster and model."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator, Sequence

from synth_ai.bench.cautions import small_clusters
from synth_ai.bench.design import Design, Outputs, layout_hash
from synth_ai.bench.files import check_outputs
from synth_ai.datasets.graders import SCORER_VERSION
from synth_ai.datasets.rows import Dataset
from synth_ai.engine.job import Job
from synth_ai.engine.planning import Plan, count_repeats, new_run
from synth_ai.engine.selection import TaskSpool, choose_seeds
from synth_ai.engine.setup import Setup
from synth_ai.errors import DataError
from synth_ai.store.runs import PlannedSlot, Run

log = logging.getLogger(__name__)


async def plan_bench(
    job: Job, setup: Setup, tasks: TaskSpool, *, outputs: Outputs, warmup: int
) -> Plan:
    settings = setup.settings
    assert isinstance(settings.concurrency, int)
    whole = _dataset_of(job)
    seeds = count_repeats(await choose_seeds(setup, settings, tasks), settings)
    seed_of = {whole.rows[seed].qid: seed for seed in seeds}
    chosen = dataclasses.replace(whole, rows=tuple(whole.rows[seed] for seed in seeds))
    clusters = [[seed_of[row.qid] for row in rows] for rows in chosen.clusters.values()]
    design = Design(
        clusters=list(chosen.clusters),
        sizes=list(map(len, clusters)),
        dataset_hash=chosen.hash,
        rows_spanned=max(seeds) + 1,
        layout_hash=layout_hash(whole, max(seeds) + 1),
        scorer_version=SCORER_VERSION,
        concurrency=settings.concurrency,
        warmup=warmup,
        outputs=outputs,
    )
    run = new_run("bench", job, setup)
    run.extra = design.as_extra()
    check_outputs(run)
    if caution := small_clusters(design):
        log.warning(caution)
    return Plan(run, tasks, _waves(clusters, [arm.name for arm in setup.arms], settings.repeats))


def check_layout(run: Run, job: Job) -> None:
    """Not even --allow-changed may put a question into another cluster's wave."""
    design, dataset = Design.of(run), _dataset_of(job)
    if layout_hash(dataset, design.rows_spanned) != design.layout_hash:
        raise DataError(
            f"Run {run.id} cannot go on, since the dataset changed: rows of {dataset.path} were "
            "moved, removed or replaced, or are in other clusters. Undo that, or start a new run."
        )


def _dataset_of(job: Job) -> Dataset:
    assert job.app is not None
    dataset: Dataset = job.app.config.app_state["dataset"]
    return dataset


def _waves(clusters: Sequence[list[int]], arms: Sequence[str], runs: int) -> Iterator[PlannedSlot]:
    """Numbered as `Design.place_of` expects."""
    for wave, (repeat, seeds, arm) in enumerate(itertools.product(range(runs), clusters, arms)):
        yield from (PlannedSlot(arm, seed, repeat, wave) for seed in seeds)
