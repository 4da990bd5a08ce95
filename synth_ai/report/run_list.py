"""The list of stored runs."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from synth_ai.defaults import OFFICIAL
from synth_ai.engine.matchups import Side
from synth_ai.report.arms import (
    arm_figures,
    kept_arm_figures,
    official_estimate,
)
from synth_ai.report.cache import Keeper, read_figures
from synth_ai.report.costs import arm_costs
from synth_ai.report.criteria import Criteria
from synth_ai.report.model import ArmSummary, ArmUsage, Cost, Estimate
from synth_ai.report.plain import brief, cost_of, duration, interval, number, one_line, table
from synth_ai.report.source import Source
from synth_ai.report.summary import iso_time, own_gates
from synth_ai.store.database import Database
from synth_ai.store.figures import ArmCounts
from synth_ai.store.record import Run


@dataclass
class ListedArm:
    name: str
    model: str | None
    planned: int
    scored: int
    failed: int
    pending: int
    official: Estimate
    usage: ArmUsage
    cost: Cost
    score: str  # The official one, unless the app gives none and the run chose another.
    estimate: Estimate  # Of that score.


@dataclass
class ListedRun:
    run_id: str
    name: str | None
    kind: str
    app_id: str | None
    status: str
    created_at: str
    age_s: float
    arms: list[ListedArm]
    gate: str | None  # The worst outcome of its gates, once it has ended.
    dataset: str | None = None  # The name of its file.


def fits(run: Run, wanted: Mapping[str, str | None]) -> bool:
    """Whether it has the `name`, `app`, `model` and `status` that are given, in any case."""
    name, file = run.name or "", run.dataset_name or ""
    own = {
        "name": [name, name.partition("/")[0]],
        "app": [run.app_id or "", file, file.rpartition(".")[0]],
        "model": [arm.model or "" for arm in run.arms],
        "status": [run.status],
    }
    return all(
        any(
            fnmatchcase(text.casefold(), pattern.casefold().replace("[", "[[]"))
            for text in own[key]
        )
        for key, pattern in wanted.items()
        if pattern
    )


async def list_entry(database: Database, run: Run) -> ListedRun:
    def read(keeper: Keeper) -> list[ListedArm]:
        source = Source(keeper, Criteria.of(run))
        return [_listed_arm(source, Side(run, arm.name), arm.model) for arm in run.arms]

    def read_once(keeper: Keeper) -> list[ListedArm]:
        return keeper.get([run], "listed", list[ListedArm], lambda: read(keeper))

    arms = await read_figures(database, read if database.memory is None else read_once)
    created, age = iso_time(run.created_at), time.time() - run.created_at
    gates = [] if run.status == "running" else await own_gates(database, run)
    outcomes = {gate.outcome for gate in gates}
    gate = next((each for each in ("failed", "not decided", "passed") if each in outcomes), None)
    return ListedRun(
        run.id,
        run.name,
        run.kind,
        run.app_id,
        run.status,
        created,
        age,
        arms,
        gate,
        run.dataset_name,
    )


def _listed_arm(source: Source, side: Side, model: str | None) -> ListedArm:
    score = source.criteria.score
    if kept := kept_arm_figures(source, side):
        counts: ArmSummary | ArmCounts = kept.summary
        official, usage, cost = kept.summary.official, kept.summary.usage, kept.summary.cost
    else:
        counts = source.counts(side)
        official, _ = official_estimate(source, side)
        usage, _, _, cost = arm_costs(source, side)
    chosen = None
    if official.mean is None and score != OFFICIAL:
        chosen = arm_figures(source, side).summary.estimate_of(score)
    slots = (counts.planned, counts.scored, counts.failed, counts.pending)
    leading = (score, chosen) if chosen and chosen.n else (OFFICIAL, official)
    return ListedArm(side.arm, model, *slots, official, usage, cost, *leading)


def _qualifier(arm: ListedArm) -> str:
    if arm.score != OFFICIAL:
        return f" ({arm.score})"
    first_try = arm.estimate.mean_first_try
    return "" if first_try is None else f" ({number(first_try)} first try)"


def listing_lines(runs: list[ListedRun]) -> list[str]:
    rows = []
    for run in runs:
        about = [
            run.run_id,
            run.name or "-",
            run.dataset or run.app_id or run.kind,
            run.status + ", gate FAILED" * (run.gate == "failed"),
            duration(run.age_s),
        ]
        names = [arm.name for arm in run.arms]
        for arm in run.arms:
            results = [
                brief(arm.name, names) if len(names) > 1 else brief(arm.model or "-", ()),
                *(f"{arm.scored:,}/{arm.planned:,}", f"{arm.failed:,}"),
                *(
                    number(arm.estimate.mean) + _qualifier(arm),
                    interval(arm.estimate.ci),
                    cost_of(arm.cost),
                ),
            ]
            rows.append([one_line(cell, 40) for cell in about + results])
            about = [""] * len(about)
    header = ["Run", "Name", "App", "Status", "Age", "Model or arm", "Scored", "Failed", "Mean"]
    return table([*header, "95% interval", "Cost"], rows, rule=True)
