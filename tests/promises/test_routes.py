"""The routes of the viewer, the gateway and the scoring service."""

import contextlib
import re
import shutil

import httpx
import pytest

from tests.gateway.driving import ASKED, client_of, play
from tests.gateway.vendor import speaks
from tests.model_server import ModelServer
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
# The same of 1.2.0's.
LATER_PAGES = {
    "/runs/calls/rollouts/0/calls/1": "First of 0",
    "/runs/calls/rollouts/0/calls/1/request": "First of 0",
    "/runs/calls/rollouts/1": "Last of 1",
    "/runs/imported/rollouts/0": "1 + 1",
    "/runs/labelled": "even",
    "/runs/labelled/label": "says",
    "/suites": "nightly",
    "/suites/nightly": "sums",
    "/trend?name=nightly": "nights",
}


@contextlib.contextmanager
def viewing(version, *flags):
    shutil.copy(RELEASES / version / "store.db", ".")
    with started("view", "--trace-db", "store.db", "--port", 0, "--no-browser", *flags) as process:
        url = process.stdout.readline().strip()
        with httpx.Client(base_url=url, follow_redirects=True, timeout=60) as viewer:
            yield viewer


def assert_shown(viewer, pages):
    for address, text in pages.items():
        page = viewer.get(address)
        assert (page.status_code, text in page.text) == (200, True), address


@pytest.mark.slow
def test_the_viewers_addresses():
    with viewing("1.1.0") as viewer:
        scored_run = re.search('href="(/scoring/[^"]+)"', viewer.get("/scoring").text)[1]
        assert_shown(viewer, PAGES | {scored_run: "ttempt"})
        assert viewer.get("/runs/missing").status_code == 404


@pytest.mark.slow
def test_the_viewers_addresses_for_calls_labels_and_suites():
    with viewing("1.2.0", "--label", "--by", "script") as viewer:
        assert_shown(viewer, LATER_PAGES)


def test_the_gateways_routes_and_variables():
    def agent(policy):
        with client_of(policy) as client:
            replies = [client.post(route, json=body) for route, body in ASKED.items()]
            replies += [
                client.post("completions", json={"prompt": "1 + 7 ="}),
                client.get("models"),
            ]
        return [reply.status_code for reply in replies], policy.env, policy.base_url, policy.api_key

    with ModelServer(*[speaks("8")] * 3, "8") as server:
        _, [(statuses, variables, url, key)] = play(server, agent)
    assert statuses == [200] * 5
    addresses = ("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL", "INFERENCE_URL")
    keys = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "INFERENCE_API_KEY")
    assert variables.items() >= (dict.fromkeys(addresses, url) | dict.fromkeys(keys, key)).items()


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
