"""A bench run as the commands, the viewer and the exports show it."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from synth_ai.bench.cautions import cautions
from synth_ai.bench.design import Design
from synth_ai.bench.files import write_files
from synth_ai.bench.measures import Measures, ModelMeasures, model_measures
from synth_ai.bench.stopwatch import BenchStopwatch
from synth_ai.engine.stopwatch import Stopwatch
from synth_ai.kinds import Overview, RunKind
from synth_ai.report.model import Latency, Summary
from synth_ai.report.plain import count, interval, number, one_line, printable, table
from synth_ai.report.summary import summarise
from synth_ai.report.text.screen import Window, screen_lines
from synth_ai.report.text.terminal import summary_lines
from synth_ai.store.database import Database
from synth_ai.store.record import Run

if TYPE_CHECKING:
    from synth_ai.job import Job

_ACCURACY = (
    *("Cluster", "Questions", "Accuracy", "95% interval", "Truncated", "Unanswered", "Failed"),
    *("Out tokens", "Req/s", "Tokens/s"),
)
_LATENCY = ("Time (ms)", *(f for n in ("TTFT", "TPOT", "ITL", "E2EL") for f in (n, "p50", "p95")))


class BenchKind(RunKind):
    def restore(self, run: Run, given: Mapping[str, Any]) -> "Job":
        from synth_ai.bench.plan import check_layout, check_measurable

        job = super().restore(run, given)
        check_measurable(job.settings)
        check_layout(run, job)
        return job

    async def overview(
        self, database: Database, run: Run, given: Mapping[str, Any], window: Window | None = None
    ) -> Overview:
        return await bench_overview(database, run, given, window)

    def stopwatch(self, run: Run) -> Stopwatch:
        return BenchStopwatch(Design.of(run).warmup)

    async def figures(self, database: Database, run: Run) -> "BenchFigures":
        models = await model_measures(database, run)
        return BenchFigures(models, cautions(run, models))

    async def write_files(self, database: Database, run: Run) -> None:
        await write_files(database, run)


async def bench_overview(
    database: Database, run: Run, given: Mapping[str, Any], window: Window | None = None
) -> Overview:
    summary, models = await summarise(database, run, given), await model_measures(database, run)
    design, warnings = Design.of(run), cautions(run, models)
    document = summary.to_dict() | {
        "bench": {
            "task": run.terms.dataset["name"],
            "grader": run.terms.dataset["grader"],
            "dataset_hash": design.dataset_hash,
            "scorer_version": design.scorer_version,
            "runs": run.terms.repeats,
            "concurrency": design.concurrency,
            "clusters": [dataclasses.asdict(each) for model in models for each in model.clusters],
            "overall": [dataclasses.asdict(model.overall) for model in models],
            "warnings": warnings,
        }
    }
    lines = [line for model in models for line in _tables(model, run)]
    lines += [line for warning in warnings for line in (f"Warning: {warning}", "")]
    rest = _rest(summary)
    ending = (
        await screen_lines(database, run, rest, given, window) if window else summary_lines(rest)
    )
    return Overview(summary, document, [*map(printable, lines), *ending])


def _rest(summary: Summary) -> Summary:
    """Without what the tables have said: the app's metrics, and latency, which is E2EL."""
    unknown = Latency(None, None, None)
    arms = [dataclasses.replace(arm, metrics={}, latency_s=unknown) for arm in summary.arms]
    return dataclasses.replace(summary, arms=arms)


def _tables(model: ModelMeasures, run: Run) -> Iterator[str]:
    dataset, rows = run.terms.dataset, [*model.clusters, model.overall]
    yield (
        f"{one_line(model.overall.model, 100)} on {one_line(dataset['name'], 60)}: "
        f"{count(run.terms.repeats, 'run')} at a concurrency of "
        f"{Design.of(run).concurrency}, graded by `{dataset['grader']}`"
    )
    for header, cells in ((_ACCURACY, _accuracy_cells), (_LATENCY, _latency_cells)):
        yield ""
        yield from table(header, ([_label(row), *cells(row)] for row in rows), rule=True)
    yield ""


def _label(row: Measures) -> str:
    return "(all)" if row.cluster is None else one_line(row.cluster, 40)


def _accuracy_cells(row: Measures) -> list[str]:
    return [
        *(f"{row.questions:,}", number(row.accuracy), interval(row.accuracy_ci)),
        *map(_percent, (row.truncated_frac, row.unanswered_frac, row.failed_frac)),
        number(row.mean_output_tokens, 1),
        number(row.request_throughput, 2),
        number(row.output_throughput, 1),
    ]


def _latency_cells(row: Measures) -> list[str]:
    return [
        number(value, digits)
        for latency, digits in (
            (row.ttft_ms, 1),
            (row.tpot_ms, 2),
            (row.itl_ms, 2),
            (row.e2el_ms, 1),
        )
        for value in (latency.mean, latency.p50, latency.p95)
    ]


def _percent(share: float | None) -> str:
    if share is None:
        return "-"
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


class BenchFigures(NamedTuple):
    models: list[ModelMeasures]
    warnings: list[str]
