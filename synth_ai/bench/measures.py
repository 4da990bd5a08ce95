"""A bench run's figures, from the store alone. Field names are those of the JSON.

A mean is taken within each run and then over the runs, and is None unless every run has it.
Percentiles are over all requests. A failed request counts only in `failed_frac`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from synth_ai.bench.design import model_names
from synth_ai.bench.waves import Cluster, Wave, read_clusters
from synth_ai.engine.matchups import DEFAULT_SCORE_RANGE
from synth_ai.report.arms import estimate, estimate_groups
from synth_ai.report.cache import Keeper, read_figures
from synth_ai.report.labels import Labels, read_labels
from synth_ai.report.model import Estimate, Latency
from synth_ai.stats.intervals import Interval
from synth_ai.stats.moments import mean, percentile, percentile_of_counts
from synth_ai.store.database import Database
from synth_ai.store.record import Run
from synth_ai.store.results import ArmResults

Waves = Sequence[Wave]


@dataclass
class RunMeasures:
    """One run of a cluster, or of them all."""

    run: int
    error: float | None
    tpot_ms: float | None
    num_prompts: int  # Those that were answered.
    ttft_ms: float | None
    e2el_ms: float | None
    request_throughput: float | None
    mean_output_tokens: float | None
    truncated_frac: float | None


@dataclass
class Measures:
    """One model on one cluster, or on the whole dataset."""

    arm: str
    model: str
    cluster: str | None  # None for the whole dataset.
    questions: int
    planned: int
    scored: int
    failed: int
    pending: int
    accuracy: float | None  # Over questions, each first averaged over its runs, as in `compare`.
    accuracy_ci: Interval | None
    error: float | None
    ttft_ms: Latency
    tpot_ms: Latency
    e2el_ms: Latency
    itl_ms: Latency
    request_throughput: float | None  # Per second.
    output_throughput: float | None  # Tokens per second.
    mean_output_tokens: float | None
    truncated_frac: float | None
    unanswered_frac: float | None
    failed_frac: float | None
    cached_tokens: int | None
    cached_frac: float | None  # Of the prompts' tokens.
    hidden_replies: int  # Those with output tokens that were not streamed.
    replies_without_tpot: int
    tokens_per_chunk: float | None  # Of the replies that have a TPOT, without hidden tokens.
    grading_timeouts: int
    resumed_runs: int  # Those that took more than one sitting, and so have no throughput.
    runs: list[RunMeasures]


@dataclass
class ModelMeasures:
    clusters: list[Measures]
    overall: Measures


async def model_measures(database: Database, run: Run) -> list[ModelMeasures]:
    """In the order of the arms."""

    def read(keeper: Keeper) -> list[ModelMeasures]:
        def work_out() -> list[ModelMeasures]:
            return [_model(keeper.connection, run, arm.name) for arm in run.arms]

        return keeper.get([run], "bench", list[ModelMeasures], work_out)

    return await read_figures(database, read)


def _model(connection: Connection, run: Run, arm: str) -> ModelMeasures:
    clusters = read_clusters(connection, run, arm)
    results = ArmResults(connection, run.id, arm).official
    related = read_labels(connection, run.id, "cluster_by", run.terms.cluster_by)
    labels = Labels({seed: name for name, cluster in clusters.items() for seed in cluster.seeds})
    accuracies = estimate_groups(results, DEFAULT_SCORE_RANGE, related, labels)
    measure = partial(_measures, arm, model_names(run)[arm])
    return ModelMeasures(
        [measure(name, [cluster], accuracies[name]) for name, cluster in clusters.items()],
        measure(None, list(clusters.values()), estimate(results, DEFAULT_SCORE_RANGE, related)),
    )


def _measures(
    arm: str, model: str, name: str | None, parts: Sequence[Cluster], accuracy: Estimate
) -> Measures:
    waves = [wave for part in parts for wave in part.waves]
    statuses: Counter[str] = sum((wave.statuses for wave in waves), Counter())
    scored, failed = statuses["scored"], statuses["failed"]
    runs = _begun_runs(waves)

    def over_runs(figure: Callable[[Waves], float | None]) -> float | None:
        known = [value for run in runs.values() if (value := figure(run)) is not None]
        return mean(known) if known and len(known) == len(runs) else None

    def latency(name: str) -> Latency:
        if (average := over_runs(partial(_mean, name))) is None:
            return Latency(None, None, None)
        ordered = sorted(_values(name, waves))
        return Latency(average, percentile(ordered, 50), percentile(ordered, 95))

    gaps: Counter[float] = Counter()
    for part in parts:
        gaps.update(part.gaps_s)
    gaps_ms = {seconds * 1000: times for seconds, times in gaps.items()}
    cached = _values("cached_tokens", waves)
    return Measures(
        arm=arm,
        model=model,
        cluster=name,
        questions=sum(len(part.seeds) for part in parts),
        planned=statuses.total(),
        scored=scored,
        failed=failed,
        pending=statuses["pending"],
        accuracy=accuracy.mean,
        accuracy_ci=accuracy.ci,
        error=over_runs(partial(_mean, "wrong")),
        ttft_ms=latency("ttft_ms"),
        tpot_ms=latency("tpot_ms"),
        e2el_ms=latency("e2el_ms"),
        itl_ms=Latency(
            over_runs(partial(_ratio, "gaps_ms", "gaps")),
            percentile_of_counts(gaps_ms, 50),
            percentile_of_counts(gaps_ms, 95),
        ),
        request_throughput=over_runs(_request_throughput),
        output_throughput=over_runs(_output_throughput),
        mean_output_tokens=over_runs(_mean_output_tokens),
        truncated_frac=over_runs(partial(_mean, "truncated")),
        unanswered_frac=over_runs(partial(_mean, "unanswered")),
        failed_frac=failed / (scored + failed) if scored + failed else None,
        cached_tokens=int(sum(cached)) if cached else None,
        cached_frac=_ratio("cached_tokens", "input_tokens", waves) if cached else None,
        hidden_replies=sum(map(bool, _values("hidden_tokens", waves))),
        replies_without_tpot=scored - len(_values("tpot_ms", waves)),
        tokens_per_chunk=_ratio("timed_tokens", "timed_chunks", waves),
        grading_timeouts=int(sum(_values("grading_timed_out", waves))),
        resumed_runs=sum(len(wave.sittings - {None}) > 1 for wave in waves),
        runs=[_run_measures(number, run) for number, run in runs.items()],
    )


def _begun_runs(waves: Waves) -> dict[int, list[Wave]]:
    """A run that was stopped before its first result has nothing to be unknown about."""
    runs = defaultdict(list)
    for wave in waves:
        if wave.statuses["scored"] or wave.statuses["failed"]:
            runs[wave.run].append(wave)
    return dict(sorted(runs.items()))


def _run_measures(number: int, waves: Waves) -> RunMeasures:
    return RunMeasures(
        run=number,
        error=_mean("wrong", waves),
        tpot_ms=_mean("tpot_ms", waves),
        num_prompts=_scored(waves),
        ttft_ms=_mean("ttft_ms", waves),
        e2el_ms=_mean("e2el_ms", waves),
        request_throughput=_request_throughput(waves),
        mean_output_tokens=_mean_output_tokens(waves),
        truncated_frac=_mean("truncated", waves),
    )


def _values(name: str, waves: Waves) -> list[float]:
    return [value for wave in waves for value in wave.values.get(name, ())]


def _mean(name: str, waves: Waves) -> float | None:
    values = _values(name, waves)
    return mean(values) if values else None


def _ratio(part: str, whole: str, waves: Waves) -> float | None:
    total = math.fsum(_values(whole, waves))
    return math.fsum(_values(part, waves)) / total if total else None


def _scored(waves: Waves) -> int:
    return sum(wave.statuses["scored"] for wave in waves)


def _mean_output_tokens(waves: Waves) -> float | None:
    is_known = len(_values("output_tokens", waves)) == _scored(waves)
    return _mean("output_tokens", waves) if is_known else None


def _request_throughput(waves: Waves) -> float | None:
    seconds = [wave.seconds for wave in waves]
    return _scored(waves) / sum(filter(None, seconds)) if all(seconds) else None


def _output_throughput(waves: Waves) -> float | None:
    requests, tokens = _request_throughput(waves), _mean_output_tokens(waves)
    return None if requests is None or tokens is None else requests * tokens
