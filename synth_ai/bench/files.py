"""The files of a complete bench run, in CRE-Router's formats."""

import contextlib
import dataclasses
import logging
import re
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from synth_ai import jsontext
from synth_ai.bench.design import Design
from synth_ai.bench.measures import ModelMeasures, model_measures
from synth_ai.bench.stats_file import check_stats, rounded, update_stats
from synth_ai.bench.waves import answer_of, each_wave
from synth_ai.errors import DataError
from synth_ai.store.database import Database
from synth_ai.store.record import Run
from synth_ai.textfiles import replacing

log = logging.getLogger(__name__)

_NAME_CHARACTERS = 80
_ALWAYS_IN_RAW = ("error", "tpot_ms")


def check_outputs(run: Run) -> None:
    """Raises DataError now for what would otherwise fail hours later."""
    outputs = Design.of(run).outputs
    folders = [Path(outputs.results_dir)]
    if outputs.stats_file:
        check_stats(path := Path(outputs.stats_file).resolve(), run)
        folders.append(path.parent)
    for folder in folders:
        with _writing_in(folder):
            tempfile.TemporaryFile(dir=folder).close()


async def write_files(database: Database, run: Run) -> None:
    outputs = Design.of(run).outputs
    if run.status != "complete":
        log.info("No stats or results file is written until the run is complete.")
        return
    models, folder = await model_measures(database, run), Path(outputs.results_dir)
    again = f" Once that is mended, `synth-ai resume {run.id}` writes the files."
    for model, stem in zip(models, _stems(run, models), strict=True):
        with _writing_in(folder, again):
            await database.read(_write_results, run, model, folder / stem)
        log.info("Wrote %s_*.jsonl", folder / stem)
    if outputs.stats_file:
        path = Path(outputs.stats_file).resolve()
        with _writing_in(path.parent, again):
            if written := update_stats(path, run, models):
                log.info("Wrote %s to %s", ", ".join(written), path)


def _write_results(connection: Connection, run: Run, model: ModelMeasures, stem: Path) -> None:
    kinds = ["raw", "outcomes", *["generations"] * Design.of(run).outputs.save_generations]
    with contextlib.ExitStack() as stack:
        files = {k: stack.enter_context(replacing(Path(f"{stem}_{k}.jsonl"))) for k in kinds}

        def write(kind: str, row: dict[str, Any]) -> None:
            files[kind].write(f"{jsontext.dumps(row)}\n".encode())

        for row in _raw_rows(model):
            write("raw", row)
        for cluster, repeat, slots in each_wave(connection, run, model.overall.arm):
            for answer in filter(None, map(answer_of, slots)):
                write("outcomes", answer.outcome(cluster, repeat))
                if "generations" in files:
                    write("generations", answer.generation(cluster, repeat))


def _raw_rows(model: ModelMeasures) -> Iterator[dict[str, Any]]:
    for cluster in model.clusters:
        for run in cluster.runs:
            yield {"cluster": cluster.cluster} | {
                name: rounded(value)
                for name, value in dataclasses.asdict(run).items()
                if value is not None or name in _ALWAYS_IN_RAW
            }


def _stems(run: Run, models: list[ModelMeasures]) -> list[str]:
    """`<task>_<model>_<time>`, the time in UTC to the millisecond."""
    time = f"{datetime.fromtimestamp(run.created_at, UTC):%Y%m%d-%H%M%S-%f}"[:-3]
    names = [_file_safe(model.overall.model) for model in models]
    if len({name.lower() for name in names}) < len(names):
        names = [f"{name}-{place}" for place, name in enumerate(names, start=1)]
    return [f"{_file_safe(run.terms.dataset['name'])}_{name}_{time}" for name in names]


def _file_safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", name)[-_NAME_CHARACTERS:].lstrip(".-")


@contextlib.contextmanager
def _writing_in(folder: Path, advice: str = "") -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise DataError(f"Cannot write in {folder}: {error.strerror}.{advice}") from None
