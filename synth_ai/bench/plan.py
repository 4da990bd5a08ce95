"""The settings and the plan of a bench run: a wave for each run, cluster and model."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from synth_ai.bench.cautions import small_clusters
from synth_ai.bench.design import Design, Outputs, layout_hash
from synth_ai.bench.files import check_outputs
from synth_ai.bench.stopwatch import BenchStopwatch
from synth_ai.config.arms import resolve_arms
from synth_ai.config.layers import check, resolve_table
from synth_ai.config.seeds import ALL
from synth_ai.config.settings import Settings
from synth_ai.datasets.rows import Dataset
from synth_ai.defaults import DATASET_APP
from synth_ai.engine.plan import Plan, count_repeats, new_run
from synth_ai.engine.seeds import TaskSpool, choose_seeds
from synth_ai.engine.setup import Setup
from synth_ai.errors import ConfigError, DataError
from synth_ai.job import Job
from synth_ai.runtime.envfiles import load_env_files, load_nearest_dotenv
from synth_ai.store.record import Run
from synth_ai.store.runs import PlannedSlot
from synth_ai.tomlfiles import trace_db_location

_DEFAULTS = {
    "dataset": {},
    "seeds": ALL,
    "repeats": 5,
    "concurrency": 32,
    "timeout": 7200,  # The presets allow 40,960 tokens.
    "return_trace": False,  # It would only repeat the conversation.
}

log = logging.getLogger(__name__)


def server_url(host: str | None = None, port: int | None = None) -> str:
    host = host or "127.0.0.1"
    if "/" in host or host.count(":") == 1:
        raise ConfigError("--host takes a bare name or address. Pass a URL as --inference-url.")
    if ":" in host and not host.startswith("["):
        host = f"[{host}]"
    return f"http://{host}:{port or 8000}/v1"


def bench_settings(config_file: Path | None, given: Mapping[str, Any]) -> Settings:
    table = _DEFAULTS | resolve_table(config_file, given) | {"app_id": DATASET_APP}
    if "trace_db" not in table:
        table["trace_db"] = trace_db_location(None)
    settings = check(table, config_file, given)
    check_measurable(settings)
    load_nearest_dotenv()
    load_env_files([Path(file).expanduser() for file in settings.env_file])
    if all(arm.inference_url for arm in resolve_arms(settings)):
        return settings
    url = os.environ.get("INFERENCE_URL", "").strip() or server_url()
    return settings.model_copy(update={"inference_url": url})


def check_measurable(settings: Settings) -> None:
    """Raises ConfigError for a setting under which the timings would not mean what they say."""
    arms = resolve_arms(settings)
    if not all(arm.model for arm in arms):
        raise ConfigError("No model is named. Pass --model, with its name on the server.")
    for is_set, what in (
        (settings.concurrency == "auto", "`concurrency = auto`"),
        (settings.ray and settings.ray.address != "off", "`ray`"),
        (settings.processes, "`processes`"),
        (not all(arm.is_in_process for arm in arms), "`url` or `command`"),
        (settings.stop_when_decided, "`stop_when_decided`"),
        (settings.replay, "`replay`"),
    ):
        if is_set:
            raise ConfigError(
                f"bench times whole clusters from this process at one concurrency, so it takes no "
                f"{what}. `synth-ai eval dataset` does."
            )


async def plan_bench(
    job: Job, setup: Setup, tasks: TaskSpool, *, outputs: Outputs, warmup: int
) -> Plan:
    settings = setup.settings
    assert isinstance(settings.concurrency, int)
    whole = _dataset_of(job)
    seeds = dict(count_repeats(await choose_seeds(setup, settings, tasks), settings))
    seed_of = {whole.rows[seed].qid: seed for seed in seeds}
    chosen = dataclasses.replace(whole, rows=tuple(whole.rows[seed] for seed in seeds))
    clusters = [[seed_of[row.qid] for row in rows] for rows in chosen.clusters.values()]
    design = Design(
        clusters=list(chosen.clusters),
        sizes=list(map(len, clusters)),
        dataset_hash=chosen.hash,
        rows_spanned=max(seeds) + 1,
        layout_hash=layout_hash(whole, max(seeds) + 1),
        scorer_version=_state_of(job)["grader"].version,
        concurrency=settings.concurrency,
        warmup=warmup,
        outputs=outputs,
    )
    run = new_run("bench", job, setup)
    run.extra = design.as_extra()
    check_outputs(run)
    if caution := small_clusters(design):
        log.warning(caution)
    return Plan(
        run,
        tasks,
        _waves(clusters, [arm.name for arm in setup.arms], settings.repeats),
        BenchStopwatch(warmup),
    )


def check_layout(run: Run, job: Job) -> None:
    """Not even --allow-changed may put a question into another cluster's wave."""
    design, dataset = Design.of(run), _dataset_of(job)
    if layout_hash(dataset, design.rows_spanned) != design.layout_hash:
        raise DataError(
            f"Run {run.id} cannot go on, since the dataset changed: rows of {dataset.path} were "
            "moved, removed or replaced, or are in other clusters. Undo that, or start a new run."
        )


def _dataset_of(job: Job) -> Dataset:
    dataset: Dataset = _state_of(job)["dataset"]
    return dataset


def _state_of(job: Job) -> Mapping[str, Any]:
    assert job.app is not None
    return job.app.config.app_state


def _waves(clusters: Sequence[list[int]], arms: Sequence[str], runs: int) -> Iterator[PlannedSlot]:
    """Numbered as `Design.place_of` expects."""
    for wave, (repeat, seeds, arm) in enumerate(itertools.product(range(runs), clusters, arms)):
        yield from (PlannedSlot(arm, seed, repeat, wave) for seed in seeds)
