"""The list of stored runs."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection

from synth_ai.report.model import Estimate, Usage
from synth_ai.report.plain import dollars, duration, interval, number, one_line, table
from synth_ai.report.summary import iso_time, official_estimates, total_usage
from synth_ai.store import figures
from synth_ai.store.runs import Run


@dataclass
class ListedArm:
    name: str
    model: str | None
    planned: int
    scored: int
    failed: int
    pending: int
    official: Estimate
    usage: Usage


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


def list_entry(connection: Connection, run: Run) -> ListedRun:
    counts, spent = figures.arm_counts(connection, run.id), figures.spent_by_arm(connection, run.id)
    official = official_estimates(connection, run)
    arms = []
    for arm in run.arms:
        name, each = arm["name"], counts[arm["name"]]
        usage = total_usage(spent.get(name, figures.Spent()), each)
        slots = (each.planned, each.scored, each.failed, each.pending)
        arms.append(ListedArm(name, arm["model"], *slots, official[name], usage))
    created, age = iso_time(run.created_at), time.time() - run.created_at
    return ListedRun(run.id, run.name, run.kind, run.app_id, run.status, created, age, arms)


def listing_lines(runs: list[ListedRun]) -> list[str]:
    rows = []
    for run in runs:
        about = [
            run.run_id,
            run.name or "-",
            run.app_id or run.kind,
            run.status,
            duration(run.age_s),
        ]
        for arm in run.arms:
            results = [
                arm.name if len(run.arms) > 1 else arm.model or "-",
                *(f"{arm.scored:,}/{arm.planned:,}", f"{arm.failed:,}"),
                *(
                    number(arm.official.mean),
                    interval(arm.official.ci),
                    dollars(arm.usage.cost_usd),
                ),
            ]
            rows.append([one_line(cell, 40) for cell in about + results])
            about = [""] * len(about)
    header = ["Run", "Name", "App", "Status", "Age", "Model or arm", "Scored", "Failed", "Mean"]
    return table([*header, "95% interval", "Cost"], rows, rule=True)
