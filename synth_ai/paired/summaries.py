"""An arm's totals. What is unknown stays null, and sums do not depend on the order of records."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from fractions import Fraction

from synth_ai.jsontext import finite
from synth_ai.paired.documents import Json
from synth_ai.paired.matching import Observation
from synth_ai.paired.records import COMPONENTS, COUNTS, is_known

OVERFLOW = "numeric_overflow"


def summarise_arm(runs: Sequence[Observation]) -> Json:
    statuses = Counter(run.status for run in runs)
    walls = [run.wall_ms for run in runs if run.wall_ms is not None]
    queries = [run.latencies_ms for run in runs if run.latencies_ms is not None]
    hits = [run.hit for run in runs if run.hit is not None]
    is_judged = runs and not statuses["unknown"]
    return {
        "runs": len(runs),
        "acceptance": {
            **{status: statuses[status] for status in ("passed", "failed", "unknown")},
            "success_rate": statuses["passed"] / len(runs) if is_judged else None,
        },
        "wall_ms": _times(walls, len(runs) - len(walls)),
        "retrieval_latency_ms": _times(
            [latency for each in queries for latency in each], len(runs) - len(queries)
        ),
        "retrieval_hit": {
            "known_runs": len(hits),
            "hits": sum(hits),
            "rate": sum(hits) / len(hits) if hits else None,
        },
        "token_usage": _tokens(runs),
        "cost": summarise_costs([run.cost for run in runs]),
    }


def percentiles(values: Sequence[float]) -> Json:
    """As the protocol defines them: the median, and the 95th by nearest rank."""
    ordered, count = sorted(values), len(values)
    if not count:
        return {"count": 0, "p50": None, "p95": None}
    median = ordered[count // 2]
    if count % 2 == 0:
        median = float((Fraction(ordered[count // 2 - 1]) + Fraction(median)) / 2)
    return {"count": count, "p50": median, "p95": ordered[-(-95 * count // 100) - 1]}


def summarise_costs(costs: Sequence[Json | None]) -> Json:
    amounts = defaultdict(list)
    for cost in filter(None, costs):
        amounts[cost["currency"]].append(cost["amount"])
    sums = {currency: _exact_sum(amounts[currency]) for currency in sorted(amounts)}
    known = sum(map(len, amounts.values()))
    summary = {"known_runs": known, "unknown_runs": len(costs) - known}
    overflowed = [currency for currency, total in sums.items() if total is None]
    return {**summary, "reported_by_currency": sums} | (
        {OVERFLOW: overflowed} if overflowed else {}
    )


def _exact_sum(values: Sequence[float]) -> float | None:
    """None if it does not fit a double."""
    try:
        total = sum(values) if all(type(value) is int for value in values) else math.fsum(values)
    except OverflowError:
        return None
    return None if finite(total) is None else total


def _times(values: Sequence[float], missing_runs: int) -> Json:
    total = _exact_sum(values) if values else None
    summary = {**percentiles(values), "sum": total, "missing_runs": missing_runs}
    return summary | {OVERFLOW: ["sum"]} if values and total is None else summary


def _tokens(runs: Sequence[Observation]) -> Json:
    components = {name: _component([run.token_usage[name] for run in runs]) for name in COMPONENTS}
    totals = [component["complete_total_tokens"] for component in components.values()]
    is_complete = None not in totals
    return {
        "components": components,
        "complete": is_complete,
        "total_tokens": sum(totals) if is_complete else None,
    }


def _component(usages: Sequence[Json | None]) -> Json:
    known = sum(map(is_known, usages))
    counts = {
        key: [usage[key] for usage in usages if usage and usage[key] is not None] for key in COUNTS
    }
    is_complete = usages and known == len(usages)
    return {
        "known_runs": known,
        "unknown_runs": len(usages) - known,
        "known_total_runs": len(counts["total_tokens"]),
        **{f"reported_{key}": sum(values) for key, values in counts.items()},
        "complete_total_tokens": sum(counts["total_tokens"]) if is_complete else None,
    }
