"""How sure a difference is, by the tests of `compare`. The task is the unit, not the repeat."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from synth_ai.jsontext import finite
from synth_ai.paired.documents import Json, canonical
from synth_ai.paired.matches import Matches, Observation, Pair
from synth_ai.paired.protocol import ARMS, WITH_MEMORY
from synth_ai.paired.records import COMPLETED, COST, total_tokens
from synth_ai.paired.summaries import declared_metrics, metric_value, summarise_costs
from synth_ai.stats.moments import mean
from synth_ai.stats.paired import ALPHA, PairedTest, paired_test

Read = Callable[[Observation], float | None]
Sides = tuple[float, float]  # Without memory, and with it.

SUCCESS = "success_rate"
# By the names that version 1 gives them. Each is one run's value.
_MEASURES: dict[str, Read] = {
    SUCCESS: lambda run: {"passed": 1.0, "failed": 0.0}.get(run.status),
    "wall_latency": lambda run: run.wall_ms,
    "total_tokens": lambda run: total_tokens(run.token_usage),
    "monetary_cost": lambda run: run.cost["amount"] if run.cost else None,
}

# What must stay the same from the first run to the last, although the protocol does not hold it.
_SETTINGS = ("code_sha256", "timeout_seconds", "concurrency")


def analyse(matches: Matches, paired_subset: Json, torn_line: int | None) -> Json:
    currencies = {
        code for arm in ARMS for code in paired_subset[arm]["cost"]["reported_by_currency"]
    }
    currency = currencies.pop() if len(currencies) == 1 else None
    comparisons = {
        name: _compare_tasks(matches, name, read if currency or name != "monetary_cost" else None)
        for name, read in _MEASURES.items()
    }
    memory = paired_subset[WITH_MEMORY]
    return {
        "comparisons": comparisons,
        "currency": currency,
        "artifact_metrics": list(_compare_metrics(matches)),
        "with_memory_retrieval": {
            "latency_ms": memory["retrieval_latency_ms"],
            "hit": memory["retrieval_hit"],
        },
        "departures": departures(matches, torn_line),
    }


def _compare_tasks(matches: Matches, name: str, read: Read | None) -> Json:
    by_task = defaultdict(list)
    for task_id, sides in _known(matches.compatible, read) if read else ():
        by_task[task_id].append(sides)
    means = {task_id: _means(sides) for task_id, sides in by_task.items()}
    pairs = sum(map(len, by_task.values()))
    is_success = name == SUCCESS
    test = paired_test(
        [after - before for before, after in means.values()],
        binary=is_success,
        span=1.0 if is_success else None,
    )
    verdict = _verdict(test, 1 if is_success else -1)
    lost = len(matches.pairs) - pairs
    return {
        "partial": bool(lost) or not matches.is_complete,
        "tasks": len(means),
        "pairs": pairs,
        "lost_pairs": lost,
        "lost_could_overturn": _could_overturn(matches, by_task, verdict) if is_success else None,
        **_described(list(means.values()), test),
        "verdict": verdict,
        "by_task": [
            {"task_id": task_id, "pairs": len(by_task[task_id])}
            | {"baseline_mean": before, "arm_mean": after, "delta": after - before}
            for task_id, (before, after) in means.items()
        ],
    }


def _could_overturn(matches: Matches, by_task: dict[str, list[Sides]], verdict: str) -> bool:
    """Whether the verdict changes if every lost pair had gone one way, or the other."""
    protocol = matches.protocol
    known = [by_task.get(task_id, []) for task_id in protocol.tasks]
    if all(len(sides) == protocol.repeats for sides in known):
        return False
    for fill in (1, -1):
        differences = [
            mean([b - a for a, b in sides] + [fill] * (protocol.repeats - len(sides)))
            for sides in known
        ]
        if _verdict(paired_test(differences, binary=True, span=1.0), 1) != verdict:
            return True
    return False


def _compare_metrics(matches: Matches) -> Iterator[Json]:
    """A metric belongs to one task, so here its repeats are the units, and speak for it alone."""
    for task_id, metric, pairs in declared_metrics(matches):
        known = [sides for _, sides in _known(pairs, partial(metric_value, metric))]
        differences = [after - before for before, after in known]
        if any(finite(difference) is None for difference in differences):
            differences = []
        yield {
            "task_id": task_id,
            "metric_id": metric["id"],
            "unit": metric["unit"],
            "partial": len(known) < matches.protocol.repeats or not matches.is_complete,
            "pairs": len(known),
            **_described(known, paired_test(differences, binary=False)),
        }


def _known(pairs: Iterable[Pair], read: Read) -> Iterator[tuple[str, Sides]]:
    for pair in pairs:
        before, after = (read(pair.sides[arm][0]) for arm in ARMS)
        if before is not None and after is not None:
            yield pair.task_id, (float(before), float(after))


def _means(values: Sequence[Sides]) -> Sides:
    before, after = zip(*values, strict=True)
    return mean(before), mean(after)


def _described(values: Sequence[Sides], test: PairedTest) -> Json:
    before, after = _means(values) if values else (None, None)
    is_bounded = test.ci and None not in map(finite, test.ci)
    return {
        "baseline_mean": before,
        "arm_mean": after,
        "delta": test.delta,
        "ci": list(test.ci) if test.ci and is_bounded else None,
        "p_value": test.p_value,
        "method": test.method if test.p_value is not None else None,
    }


def _verdict(test: PairedTest, sense: int) -> str:
    if not test.delta or test.p_value is None or test.p_value >= ALPHA:
        return "inconclusive"
    return "better" if test.delta * sense > 0 else "worse"


def departures(matches: Matches, torn_line: int | None) -> Json:
    """How records say that they were run, where that is not as frozen. Version 1 ignores it."""
    runs, positions = matches.uncontested, matches.protocol.positions
    placed = [run for run in runs if "schedule_position" in run.runner]
    failed = [run for run in runs if run.runner.get("status", COMPLETED) != COMPLETED]
    costs = [run.runner.get("reported_cost") for run in failed]
    return {
        "torn_last_line": torn_line,
        "unknown_keys": matches.unknown_keys,
        "order_unknown": len(runs) - len(placed),
        "out_of_order": [
            run.run_id
            for run in placed
            if run.runner["schedule_position"] != positions.get(run.slot)
        ],
        "failed_attempts": dict(sorted(Counter(str(r.runner["status"]) for r in failed).items())),
        "failed_attempts_cost": summarise_costs([c if COST.allows(c) else None for c in costs]),
        "failed_yet_compared": [run.run_id for run in failed if not run.reasons],
        "varied_settings": [
            key
            for key in _SETTINGS
            if len({canonical(run.runner[key]) for run in runs if key in run.runner}) > 1
        ],
    }
