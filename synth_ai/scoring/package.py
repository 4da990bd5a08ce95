"""Reading a task package: which instances count, and against what reference."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synth_ai.errors import DataError
from synth_ai.jsontext import mapping, sequence
from synth_ai.scoring.references import read_reference
from synth_ai.textfiles import MIB, read_text

MAX_METADATA_BYTES = 8 * MIB
EVALUATOR = Path("evaluation", "evaluator.py")

_DIRECTIONS = ("higher_is_better", "lower_is_better")


@dataclass(frozen=True)
class Instance:
    name: str
    metric: str
    higher_is_better: bool
    reference: float
    unit: str | None = None


@dataclass(frozen=True)
class Package:
    """With no instances it cannot be scored, and the warnings say why."""

    instances: list[Instance]
    warnings: list[str]


def read_package(folder: Path) -> Package:
    instances: dict[str, Instance] = {}
    warnings: list[str] = []
    try:
        entries = _entries(folder / "metadata.json")
    except DataError as error:
        entries, warnings = [], [str(error)]
    for position, entry in enumerate(map(mapping, entries), 1):
        name = entry.get("dataset_name") or entry.get("instance_name")
        if not name or not isinstance(name, str):
            warnings.append(f"Entry {position} is dropped: it has no dataset_name that is text.")
            continue
        try:
            instances[name], doubts = _instance(name, entry)
            warnings += [f"{_quote(name)}: {doubt}." for doubt in doubts]
        except DataError as error:
            warnings.append(f"{_quote(name)} is dropped: {error}.")
    if not os.path.isfile(folder / EVALUATOR):
        return Package([], [*warnings, f"There is no evaluator at {folder / EVALUATOR}."])
    return Package(list(instances.values()), warnings)


def _entries(path: Path) -> list[Any]:
    try:
        content = json.loads(read_text(path, max_bytes=MAX_METADATA_BYTES))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from None
    entries = sequence(mapping(content).get("performance_entries"))
    if not entries:
        raise DataError(f"{path} must be an object with a list of performance_entries, not empty.")
    return entries


def _instance(name: str, entry: dict[str, Any]) -> tuple[Instance, list[str]]:
    metrics = map(mapping, sequence(entry.get("metrics")))
    metric = next((metric for metric in metrics if metric.get("is_primary")), None)
    if metric is None:
        raise DataError("no metric has is_primary")
    if not metric.get("name") or not isinstance(metric["name"], str):
        raise DataError("its primary metric has no name")

    direction, sota_score = metric.get("metric_direction"), metric.get("sota_score")
    higher_is_better = direction == "higher_is_better"
    reference = read_reference(sota_score, higher_is_better=higher_is_better)
    doubts = [
        f"the reference {_quote(text, width=None)} is ambiguous and counts as unreadable"
        for text in reference.ambiguous
    ]
    if reference.naturebench_value != reference.value:
        doubts.append(
            f"{_quote(sota_score)} is read as {_shown(reference.value)} here and as "
            f"{_shown(reference.naturebench_value)} by NatureBench, so scores will differ from "
            "its leaderboard"
        )
    if not reference.value:
        cause = "no finite number can be read from" if reference.value is None else "0 is given by"
        raise DataError("; ".join([f"{cause} its sota_score {_quote(sota_score)}", *doubts]))
    if direction not in _DIRECTIONS:
        doubts.append(
            f"metric_direction is {_quote(direction)}, which counts as lower_is_better; "
            f"write {' or '.join(_DIRECTIONS)}"
        )
    unit = metric["unit"] if isinstance(metric.get("unit"), str) else None
    return Instance(name, metric["name"], higher_is_better, reference.value, unit), doubts


def _shown(value: float | None) -> str:
    return "no number" if value is None else f"{value:.12g}"


def _quote(value: Any, width: int | None = 200) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if width is None or len(text) <= width else text[:width] + "..."
