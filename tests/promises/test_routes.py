"""The viewer's addresses and the scoring service's routes, as the commands serve them."""

import re
import shutil

import httpx

from tests.promises.record import RELEASES
from tests.scoring.driving import TASK, in_a_process
from tests.support import started

# Each with a text that it shows of release 1.1.0's store.
PAGES = {
    "/": "unfinished",
    "/runs/arms": "inverse",
    "/runs/latest": "paired",
    "/runs/bench": "TPOT",
    "/runs/arms?score=inverse&group_by=parity&better=lower": "parity",
    "/runs/arms/rollouts": "no luck",
    "/runs/arms/rollouts?q=luck&where=seed>0": "no luck",
    "/runs/arms/rollouts/0": "It is 2",
    "/runs/arms/rollouts/0/reply": "trajectories",
    "/runs/unfinished/seeds/1": "Hello",
    "/compare?run=arms": "good",
    "/compare?run=arms:bad&run=arms:good": "good",
    "/compare/seeds/1?run=arms": "It is 2",
    "/scoring": "/scoring/",
}


def test_the_viewers_addresses():
    shutil.copy(RELEASES / "1.1.0" / "store.db", ".")
    with started("view", "--trace-db", "store.db", "--port", 0, "--no-browser") as process:
        url = process.stdout.readline().strip()
        with httpx.Client(base_url=url, follow_redirects=True, timeout=60) as viewer:
            scored_run = re.search('href="(/scoring/[^"]+)"', viewer.get("/scoring").text)[1]
            for address, text in (PAGES | {scored_run: "ttempt"}).items():
                page = viewer.get(address)
                assert (page.status_code, text in page.text) == (200, True), address
            assert viewer.get("/runs/missing").status_code == 404


def assert_fields(reply, names):
    assert reply.keys() >= set(names.split())


def test_the_scoring_services_routes():
    with in_a_process("store.db") as service:
        assert service.send("GET", "/health") == {"status": "ok"}
        assert_fields(service.register(timeout=600), "instances metadata_warnings")
        service.operate("pause_timer", expect=409)
        for route, status in [
            ("start_timer", "ok"),
            ("start_timer", "already_started"),
            ("pause_timer", "paused"),
            ("pause_timer", "already_paused"),
            ("resume_timer", "resumed"),
        ]:
            assert service.operate(route)["status"] == status
        scored = (
            "attempt raw_scores per_instance_improvement failed_instances aggregate_improvement "
            "best_aggregate_improvement best_attempt late attempts_remaining"
        )
        assert_fields(service.submit(2), scored)
        assert_fields(service.operate("evaluate", predictions={"a": 3}), f"{scored} task_name")
        assert_fields(
            service.best(),
            "best_attempt best_aggregate_improvement best_per_instance_improvement "
            "best_raw_scores total_attempts attempts_remaining",
        )
        assert_fields(
            service.time(),
            "elapsed_seconds remaining_seconds timeout_seconds total_paused_seconds is_paused "
            "consecutive_failures should_skip",
        )
        service.send("POST", "/start_timer", 404, json={"task_name": TASK})  # It has no token.
        service.send("GET", "/missing", 404)
