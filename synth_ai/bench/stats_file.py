"""The stats file, which holds many models, and from which `cre fit` makes a routing."""

import contextlib
import fcntl
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from synth_ai import jsontext
from synth_ai.bench.design import Design, model_names
from synth_ai.bench.measures import ModelMeasures
from synth_ai.errors import DataError
from synth_ai.jsontext import finite, mapping
from synth_ai.store.record import Run
from synth_ai.textfiles import MIB, read_text, replacing

log = logging.getLogger(__name__)

Stats = dict[str, Any]

_MAX_BYTES = 64 * MIB
_PLACES = 6


def check_stats(path: Path, run: Run) -> None:
    """Before any request. Raises DataError if the run could not be added to the file."""
    stats, version = _read(path, run), Design.of(run).scorer_version
    for name, entry in _others(stats, run).items():
        if mapping(entry).get("scorer_version", stats.get("scorer_version")) != version:
            log.warning(
                "%s: `%s` was graded by other rules than scorer_version %d. Measure it again "
                "before you compare error rates.",
                *(path, name, version),
            )


def update_stats(path: Path, run: Run, models: Sequence[ModelMeasures]) -> list[str]:
    """Replace the run's own models, leaving the others as they are. Returns those written."""
    design, written = Design.of(run), []
    with _one_writer(path.parent):
        stats = _read(path, run)
        if not _others(stats, run):
            stats["scorer_version"] = design.scorer_version
        entries = stats.get("models", {})
        for model in models:
            name, entry = model.overall.model, _entry(run, model)
            if obstacle := _obstacle(entry, mapping(entries.get(name))):
                log.warning("`%s` was not written to %s: %s.", name, path, obstacle)
            else:
                entries[name] = entry
                written.append(name)
        if written:
            stats |= {"cluster_sizes": design.cluster_sizes, "models": entries}
            with replacing(path) as file:
                file.write(f"{jsontext.dumps(stats, indent=2)}\n".encode())
    return written


def rounded(value: Any) -> Any:
    return round(value, _PLACES) if isinstance(value, float) else value


def _entry(run: Run, model: ModelMeasures) -> dict[str, Any]:
    figures = {
        "errors": [each.error for each in model.clusters],
        "cluster_tpot_ms": [each.tpot_ms.mean for each in model.clusters],
        "cluster_ttft_ms": [each.ttft_ms.mean for each in model.clusters],
        "cluster_e2el_ms": [each.e2el_ms.mean for each in model.clusters],
        "cluster_request_throughput": [each.request_throughput for each in model.clusters],
        "cluster_truncated_frac": [each.truncated_frac for each in model.clusters],
        "cluster_mean_output_tokens": [each.mean_output_tokens for each in model.clusters],
        "cluster_output_tokens": [each.mean_output_tokens for each in model.clusters],
    }
    design = Design.of(run)
    return {
        name: dict(zip(design.clusters, map(rounded, values), strict=True))
        for name, values in figures.items()
        if None not in values
    } | {
        "scorer_version": design.scorer_version,
        "dataset_hash": design.dataset_hash,
        "grader": run.terms.dataset["grader"],
        "concurrency": design.concurrency,
        "run_id": run.id,
        "run_created_at": run.created_at,
        **({"changed_midway": run.changes} if run.changes else {}),
    }


def _obstacle(entry: dict[str, Any], earlier: dict[str, Any]) -> str | None:
    if "errors" not in entry:
        return "every request failed in one run of a cluster"
    if "cluster_tpot_ms" not in entry:
        return "its TPOT is unknown in a cluster, and `cre fit` would refuse the whole file"
    if (finite(earlier.get("run_created_at")) or 0) > entry["run_created_at"]:
        return f"the file has it from a later run, {earlier.get('run_id')}"
    return None


def _read(path: Path, run: Run) -> Stats:
    text = read_text(path, max_bytes=_MAX_BYTES) if path.exists() else ""
    advice = "Choose another --stats-out."
    try:
        stats = jsontext.loads(text) if text.strip() else {}
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON ({error}). {advice}") from None
    if stats != {} and not isinstance(mapping(stats).get("models"), dict):
        raise DataError(f"{path} is not a stats file, since it has no `models`. {advice}")
    design = Design.of(run)
    for name, entry in _others(stats, run).items():
        # CRE-Router's own entries have no hash, so the sizes are all that can be checked.
        has_other_rows = mapping(entry).get("dataset_hash") not in (None, design.dataset_hash)
        if has_other_rows or stats.get("cluster_sizes") != design.cluster_sizes:
            raise DataError(
                f"{path} holds `{name}`, measured on another dataset, or on other rows or "
                f"clusters of this one. A stats file is for one dataset. {advice}"
            )
    return mapping(stats)


def _others(stats: Stats, run: Run) -> dict[str, Any]:
    own = model_names(run).values()
    return {name: entry for name, entry in stats.get("models", {}).items() if name not in own}


@contextlib.contextmanager
def _one_writer(folder: Path) -> Iterator[None]:
    """Two runs may end at once. The folder is what is locked, since the file gets replaced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network file systems lock no folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
