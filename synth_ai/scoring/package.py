"""A task package: which instances count, and the published score that each is held against."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synth_ai.errors import DataError
from synth_ai.jsontext import finite, mapping, sequence
from synth_ai.textfiles import MIB, read_text

MAX_METADATA_BYTES = 8 * MIB
EVALUATOR = Path("evaluation", "evaluator.py")

_DIRECTIONS = ("higher_is_better", "lower_is_better")

MAX_TEXT_LENGTH = 1000

_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
# Typeset text has many hyphens, and journals print a minus as an en dash.
_HYPHENS = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\uff0d", "-"))
_POWER = r"\s*[×xX*·]\s*10(?:(?:\^|\*\*)\{?[-+]?\d+\}?|[⁻⁺]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+)"
_DIGITS = r"(?:(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+|\.(?=[eE][-+]?\d))?|\.\d+)"
_NUMBER = rf"[-+]?{_DIGITS}(?:[eE][-+]?\d+|{_POWER})?"
_PREFIX = r"[<>=≤≥~≈∼\s]*"

_MEAN = re.compile(rf"mean\s*=[~≈∼\s]*({_NUMBER})", re.IGNORECASE)
_WORD_BEFORE_MEAN = re.compile(r"[^\W\d][\s_-]*mean\s*=", re.IGNORECASE)
_UNCERTAINTY = re.compile(rf"(?:±|\+/?-)\s*({_NUMBER})")
_LEADING = re.compile(rf"{_PREFIX}({_NUMBER})")
# A unit after the first end must come again after the second: "3 mol-1" is no range.
_RANGE = re.compile(
    rf"{_PREFIX}(?P<a>{_NUMBER})\s*(?:%[%\s]*|(?P<unit>[^\W\d]+)\s*)??(?:[-—]|to)"
    rf"{_PREFIX}(?P<b>{_NUMBER})(?(unit)\s*(?P=unit))"
)
# What follows a number and may change it: a magnitude, a power, or a second number.
_MAGNITUDE = (
    r"[kKMBG]\b|\s*(?:k|bn|(?i:thousand|million|billion))\b|[⁻⁺⁰¹²³⁴⁵⁶⁷⁸⁹^¼½¾]"
    r"|[\s$\\]*(?:[eExX×*·⋅✕]|times|cdot)[\s$]*[-+]?\d"
)
# Any signs may join a second number, except those that open an interval, an error or a cut-off.
_SIGNS = r"[^\w\[{+@#<>≤≥]*"
_DOUBT = re.compile(rf"{_MAGNITUDE}|{_SIGNS}(?:(?i:_|x|or|and|vs|to|(?:out )?of){_SIGNS})?\d")
_DOUBLE_HYPHEN = re.compile(rf"{_PREFIX}{_DIGITS}%?--")
_DOUBT_AFTER_MEAN = re.compile(rf"{_MAGNITUDE}|(?:[,.]|%?\s*[/×x*\-—]\s*)\d")

_PLAIN = r"-?\d+\.?\d*"
_NATUREBENCH_MEAN = re.compile(rf"mean\s*=\s*({_PLAIN})", re.IGNORECASE)
_NATUREBENCH_RANGE = re.compile(rf"({_PLAIN})\s*(?:[-–—]|to)\s*~?({_PLAIN})")
_NATUREBENCH_LEADING = re.compile(rf"(?:[<>]=?\s*)?({_PLAIN}(?:[eE][-+]?\d+)?)")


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


class _Ambiguous(Exception):
    pass


@dataclass(frozen=True)
class Reference:
    value: float | None
    # The items that were skipped because they can be read in more than one way.
    ambiguous: list[str]
    # What NatureBench's own service, and so its leaderboard, makes of the same field.
    naturebench_value: float | None


def read_reference(sota_score: Any, *, higher_is_better: bool) -> Reference:
    """The best readable value in a `sota_score` field."""
    values: list[float | None] = []
    theirs: list[float | None] = []
    ambiguous = []
    for item in sota_score if isinstance(sota_score, list) else [sota_score]:
        given = item.get("value") if isinstance(item, dict) else item
        if isinstance(given, str) and len(given) <= MAX_TEXT_LENGTH:
            theirs.append(_as_naturebench_reads(given, higher_is_better))
            try:
                values += _candidates(" ".join(given.translate(_HYPHENS).split()))
            except _Ambiguous:
                ambiguous.append(given)
        elif not isinstance(given, bool):
            values.append(finite(given))
            theirs.append(finite(given))

    def best(found: list[float | None]) -> float | None:
        usable = (value for value in found if value is not None)
        return max(usable, default=None) if higher_is_better else min(usable, default=None)

    return Reference(best(values), ambiguous, best(theirs))


def _candidates(text: str) -> list[float | None]:
    if means := list(_MEAN.finditer(text)):
        # In "0.8 (baseline mean=0.5)" the mean is of something other than the leading number.
        of_another = _LEADING.match(text) and _WORD_BEFORE_MEAN.search(text)
        if of_another or len(means) > 1 or _DOUBT_AFTER_MEAN.match(text, means[0].end()):
            raise _Ambiguous
        return [_number(means[0][1])]
    text = text.partition("(")[0]
    uncertainties = _UNCERTAINTY.findall(text)
    text = _UNCERTAINTY.sub("", text)
    if match := _RANGE.match(text):
        numbers = [match["a"], match["b"]]
    elif match := _LEADING.match(text):
        numbers = [match[1]]
    else:
        return []
    # In "1-2 x 10^-3" and "1.2 ± 0.1 x 10^-3" the power may or may not cover the first number.
    powers = [bool(re.search(_POWER, number)) for number in (*numbers, *uncertainties)]
    if _DOUBT.match(text, match.end()) or (any(powers) and not powers[0]):
        raise _Ambiguous
    if _DOUBLE_HYPHEN.match(text):  # "0.8--0.9" is TeX's range, or one that ends at -0.9.
        raise _Ambiguous
    return [_number(number) for number in numbers]


def _number(text: str) -> float | None:
    text = re.sub(r"\s*[×xX*·]\s*10[*^{]*", "e", text).translate(_SUPERSCRIPTS)
    return finite(float(text.rstrip("}").replace(",", "")))


def _as_naturebench_reads(text: str, higher_is_better: bool) -> float | None:
    head = text.partition("(")[0].strip().removeprefix("~").strip()
    if match := _NATUREBENCH_MEAN.search(text):
        return float(match[1])
    if match := _NATUREBENCH_RANGE.fullmatch(head):
        return float(match[2 if higher_is_better else 1])
    match = _NATUREBENCH_LEADING.match(head)
    return float(match[1]) if match else None
