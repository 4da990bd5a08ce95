"""Which transcripts the one-file report holds."""

import re
from collections import Counter

import pytest

from synth_ai import evaluate, task_app
from tests.model_server import refusal
from tests.support import run_cli
from tests.viewer.samples import run_replies


def entries(trace_db, *flags):
    page = run_cli("export", "--format", "html", "--trace-db", trace_db, *flags).stdout
    found = re.findall(r'class="entry" data-seed="(\d+)" data-status="(\w+)".*\n(.*)', page)
    assert set(re.findall('href="#([^"]*)"', page)) <= set(re.findall('id="([^"]*)"', page))
    return [(int(seed), status, ">baseline<" in title) for seed, status, title in found]


@pytest.mark.slow
def test_a_run_that_stopped_early_has_all_that_ran_and_nothing_else():
    @task_app("race", tasks=list(range(3000)))
    async def race(task, policy):
        return policy.model == "good"

    settings = {"seeds": "all", "stop_when_decided": True, "trace_db": "s.db"}
    summary = evaluate(race, model=["bad", "good"], **settings)
    ran = sum(arm.scored for arm in summary.arms)
    assert summary.status == "decided" and ran < 200
    assert Counter(status for _, status, _ in entries("s.db")) == {"scored": ran}


@pytest.mark.slow
def test_past_the_limit_the_failed_and_flipped_come_first_with_both_sides(trace_db):
    run_replies(trace_db, [1] * 38 + [0, 1], name="base")
    later = [1] * 30 + [refusal(400)] * 8 + [1, 0]
    run_replies(trace_db, later, baseline="base")
    flipped = [(seed, "scored", is_baseline) for seed in (38, 39) for is_baseline in (True, False)]
    failed = [(seed, "failed", False) for seed in range(30, 38)]
    assert entries(trace_db, "--limit", 6) == failed[:2] + flipped
    assert entries(trace_db, "--limit", 13) == [*failed, *flipped, (0, "scored", False)]
    assert [seed for seed, _, _ in entries(trace_db)] == sorted([*range(40), 38, 39])
