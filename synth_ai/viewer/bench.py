"""What a page shows of a bench run, beyond its summary."""

from typing import NamedTuple

from synth_ai.bench.cautions import cautions
from synth_ai.bench.measures import ModelMeasures, model_measures
from synth_ai.store.database import Database
from synth_ai.store.runs import Run


class BenchFigures(NamedTuple):
    models: list[ModelMeasures]
    warnings: list[str]


async def bench_figures(database: Database, run: Run) -> BenchFigures:
    models = await model_measures(database, run)
    return BenchFigures(models, cautions(run, models))
