"""What records say of how they were run, where that is not as frozen. Version 1 ignores it."""

from collections import Counter

from synth_ai.paired.documents import Json, canonical
from synth_ai.paired.matching import Matches
from synth_ai.paired.records import COST
from synth_ai.paired.rules import obeys
from synth_ai.paired.summaries import summarise_costs

COMPLETED = "completed"
# What must stay the same from the first run to the last, although the protocol does not hold it.
_SETTINGS = ("code_sha256", "timeout_seconds", "concurrency")


def departures(matches: Matches, torn_line: int | None) -> Json:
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
        "failed_attempts_cost": summarise_costs([c if obeys(COST, c) else None for c in costs]),
        "failed_yet_compared": [run.run_id for run in failed if not run.reasons],
        "varied_settings": [
            key
            for key in _SETTINGS
            if len({canonical(run.runner[key]) for run in runs if key in run.runner}) > 1
        ],
    }
