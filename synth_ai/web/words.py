"""Figures as a page writes them."""

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from synth_ai import jsontext
from synth_ai.config.settings import Settings
from synth_ai.defaults import OFFICIAL, TIMINGS
from synth_ai.report.model import Summary, Totals
from synth_ai.report.plain import count
from synth_ai.report.shapes import Bin
from synth_ai.stats.intervals import Interval
from synth_ai.store.record import Run
from synth_ai.store.slots import StoredSlot

UNKNOWN = "–"
# A report is sent to others, who have no use for the paths of this machine.
_LOCAL_SETTINGS = ("trace_db", "env_file")


def figure(value: float | None, digits: int = 3, sign: str = "") -> str:
    if value is None:
        return UNKNOWN
    size = abs(value)
    if size >= 1e9 or 1e-12 < size < 10**-digits / 2:
        return f"{value:{sign}.2e}".replace("-", "−")
    return f"{value:{sign}z,.{digits if size < 1000 else min(digits, 1)}f}".replace("-", "−")


def signed(value: float | None, digits: int = 3) -> str:
    return figure(value, digits, "+")


def short(value: float) -> str:
    return f"{value:z,.6g}".replace("-", "−")


def compact(value: float) -> str:
    """For a label that has little room."""
    for letter, size in (("M", 1e6), ("k", 1e3)):
        if size <= abs(value) < 1000 * size and value % (size / 10) == 0:
            return short(value / size) + letter
    return short(value)


def span(bounds: Interval | None, sign: str = "", digits: int = 3) -> str:
    return UNKNOWN if bounds is None else " to ".join(figure(end, digits, sign) for end in bounds)


def whole(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def seconds(value: float) -> str:
    return f"{value * 1000:.4g} ms" if value < 1 else f"{value:,.5g} s"


def bin_name(each: Bin, is_time: bool = False) -> str:
    write = seconds if is_time else compact
    if each.low == each.high:
        return write(float(f"{each.low:.3g}") if abs(each.low) < 1 else each.low)
    return f"{write(each.low)} to {write(each.high)}"


def ago(moment: float) -> str:
    passed = time.time() - moment
    for noun, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if passed >= size:
            return f"{count(int(passed // size), noun)} ago"
    return "just now"


def moment(epoch_seconds: float) -> str:
    return datetime.fromtimestamp(epoch_seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")


def title_of(run: Run) -> str:
    return run.name or run.app_id or run.id


def leading_score(summary: Summary) -> str:
    """The official one, unless the app gives none and the run chose another."""
    has_official = any(arm.official.mean is not None for arm in summary.arms)
    is_chosen = all(arm.estimate_of(summary.score) for arm in summary.arms)
    return summary.score if is_chosen and not has_official else OFFICIAL


def shared_scores(summary: Summary, is_bench: bool) -> list[str]:
    """The scores that every arm has. Of a `bench` run's metrics, only the timings."""
    names = [
        [*arm.judges, *(name for name in arm.metrics if name in TIMINGS or not is_bench)]
        for arm in summary.arms
    ]
    shared = (name for name in names[0] if all(name in own for own in names))
    return list(dict.fromkeys([OFFICIAL, *shared]))


def in_order(parts: Sequence[Mapping[str, Any]], field: str, order: str | None) -> list[str]:
    """The labels of groups by `name`, or else by a field's mean over the parts, `rising` or not."""
    labels, sign = list(parts[0]), 1 if order == "rising" else -1

    def rank(label: str) -> tuple[bool, float]:
        values = (getattr(part.get(label), field, None) for part in parts)
        known = [value for value in values if value is not None]
        return not known, sign * sum(value / len(known) for value in known)

    return labels if order == "name" else sorted(labels, key=rank)


def chosen_settings(run: Run) -> dict[str, Any]:
    """Those that differ from the defaults."""
    defaults = jsontext.loads(jsontext.dumps(Settings().model_dump()))
    return {
        key: value
        for key, value in run.settings.items()
        if value != defaults.get(key) and key not in _LOCAL_SETTINGS
    }


def tokens_of(usage: Totals | StoredSlot) -> int | None:
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    return usage.input_tokens + usage.output_tokens
