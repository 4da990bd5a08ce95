"""What the agent can do and see, and what only the operator can."""

import asyncio
import json
import os
import stat
from pathlib import Path

import httpx
import pytest

from synth_ai import SynthError, scoring_server
from synth_ai.scoring.ledger import Ledger
from synth_ai.scoring.routes import Routes
from synth_ai.scoring.settings import ServiceSettings
from synth_ai.store.database import open_database
from synth_ai.store.scoring.tables import attempts, runs
from tests.scoring.driving import (
    CONTROL,
    TASK,
    TOKEN,
    entry,
    in_a_process,
    in_background,
    log_rows,
    make_package,
    write_output,
)

UNKNOWN = {"error": "unknown endpoint"}
CONTROL_ROUTES = ("/register", "/start_timer", "/pause_timer", "/resume_timer", "/evaluate")


def test_control_routes_and_evaluating_by_name_need_the_control_token(service):
    assert service.url.startswith("http://127.0.0.1:")
    service.register()
    before = service.best(), service.time()
    body = {"task_name": TASK, "data_dir": str(make_package()), "force": True}
    body["output_dir"] = str(write_output(1))
    for headers in ({}, {CONTROL: TOKEN}, {CONTROL: "é".encode()}):
        for route in CONTROL_ROUTES:
            assert service.send("POST", route, 404, json=body, headers=headers) == UNKNOWN
        assert service.send("POST", "/register", 404, content="{", headers=headers) == UNKNOWN
    assert (service.best(), service.time()) == before


@pytest.mark.parametrize(
    ("caller", "headers", "trusting", "may_read", "may_control"),
    [
        ("127.0.0.1", {}, False, True, False),
        ("::1", {}, True, True, True),
        ("::ffff:127.0.0.1", {}, True, True, True),
        ("192.0.2.1", {}, True, False, False),
        ("192.0.2.1", {"X-Forwarded-For": "127.0.0.1"}, True, False, False),
        ("127.0.0.1", {"X-Forwarded-For": "192.0.2.1"}, True, False, False),
        ("127.0.0.1", {"Origin": "https://example.org"}, True, False, False),
        ("192.0.2.1", {CONTROL: "control-token"}, False, True, True),
    ],
)
def test_rights_by_caller(trace_db, caller, headers, trusting, may_read, may_control):
    async def ask():
        async with open_database(trace_db) as database:
            settings = ServiceSettings(trust_loopback=trusting)
            routes = Routes(Ledger(database), settings, "control-token")
            await routes.registrar.register_folder(make_package().parent)
            # No socket: the caller's address is only handed to the app.
            transport = httpx.ASGITransport(routes.app(), client=(caller, 1))
            async with httpx.AsyncClient(
                transport=transport, base_url="http://service", headers=headers
            ) as http:
                name = {"task_name": TASK}
                return [
                    await http.get("/best_score", params=name),
                    await http.get("/time_remaining", params=name),
                    await http.post("/start_timer", json=name),
                ]

    for reply, allowed in zip(asyncio.run(ask()), (may_read, may_read, may_control), strict=True):
        assert reply.status_code == (200 if allowed else 404)
        assert allowed or reply.json() == UNKNOWN


def test_the_control_token_is_made_beside_the_database_for_its_owner_and_kept():
    with scoring_server(trace_db="data/store.db") as first:
        path = Path("data/eval_control_token")
        assert path.read_text() == first.control_token
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert first.control_token not in repr(first)
    path.write_text(f"\ufeff{first.control_token}\r\n")
    with scoring_server(trace_db="data/store.db") as second:
        assert second.headers == {CONTROL: first.control_token}
    path.write_text("\n")
    with (
        pytest.raises(SynthError, match="must hold only the control token"),
        scoring_server(trace_db="data/store.db"),
    ):
        pass


def test_allowed_roots_bound_packages_and_outputs(trace_db):
    package, outside = make_package(), write_output(1, "outside")
    Path("results").mkdir()
    Path("results/link").symlink_to(outside)
    with in_background(trace_db, allow_root=["tasks", "results"]) as service:
        service.register(403, out_dir="results/../out")
        service.register(403, out_dir="results-2")
        service.register(403, out_dir="results/a", data_dir=str(package.parent.parent))
        service.register(out_dir="results/a")
        service.operate("evaluate", 403, output_dir="results/link")
        service.operate("evaluate", output_dir=str(write_output(1, "results/a")))
    assert not Path("out").exists()


def test_a_failure_tells_the_agent_nothing_and_the_log_everything(service, tmp_path):
    service.register()
    replies = [
        service.submit(expect=400),
        service.submit("print('the answer is 41'); raise ValueError('the answer is 42')", 500),
        service.best(),
        service.time(),
    ]
    for secret in (TASK, str(tmp_path), "the answer", "Traceback", "ValueError"):
        assert secret not in json.dumps(replies)
    (row,) = log_rows()
    assert row["error"] == "ValueError: the answer is 42"
    assert all(part in row["traceback"] for part in ("Traceback", TASK, "the answer is 41"))


def test_paths_and_tracebacks_that_an_evaluator_returns_are_masked_for_the_agent(service):
    service.register(data_dir=str(make_package(name=f"my tasks/{TASK}")))
    order = f"""
import traceback
try:
    1 / 0
except Exception:
    result["a"]["trace"] = "Failed. " + traceback.format_exc()
result["a"]["errors"] = [f"no '{{OUTPUT}}/a/x.csv' for {{__file__}} in {TASK}", "3/4 km/h"]
"""
    seen = {
        "score": 1,
        "trace": "Failed. <traceback>",
        "errors": ["no '<output>/a/x.csv' for <path> in <task>", "3/4 km/h"],
    }
    assert service.submit(order)["raw_scores"] == service.best()["best_raw_scores"] == {"a": seen}
    by_name = service.send("GET", "/best_score", params={"task_name": TASK})
    assert by_name["best_raw_scores"] == log_rows()[0]["raw_scores"]
    assert "ZeroDivisionError" in by_name["best_raw_scores"]["a"]["trace"]


def test_the_name_and_paths_are_masked_in_keys_file_names_and_urls(service):
    service.register()
    seen = {
        f"no {TASK}_truth.csv": "no <task>_truth.csv",
        TASK.upper(): "<task>",
        "No such file: '/srv/my data/fold 1.csv'": "No such file: '<path>'",
        "see file:///srv/data/truth.csv": "see <path>",
        "see https://example.org/a/b": "see https://example.org/a/b",
    }
    raw_scores = service.submit(f"result = {dict(zip(seen, seen, strict=True))}")["raw_scores"]
    assert raw_scores == {text: text for text in seen.values()}


def test_an_instance_that_is_named_after_its_task_keeps_its_name(service):
    make_package(entry(f"{TASK}_small"))
    service.register()
    result = {f"{TASK}_small": {"error": f"no {TASK}_small/predictions.json"}}
    assert service.submit(f"result = {result}")["raw_scores"] == result


def test_a_token_wins_over_a_name_so_it_shows_no_other_run(service):
    service.register()
    service.register(task_name="other", eval_token="other-token", out_dir="other")
    service.submit(9, token="other-token")
    query = {"eval_token": TOKEN, "task_name": "other"}
    assert service.send("GET", "/best_score", params=query) == service.best()
    assert service.best()["total_attempts"] == 0


def test_no_token_or_key_is_stored_printed_or_given_to_an_evaluator(trace_db):
    control_token, key = "control-0123456789", "sk-vendor-0123456789"
    Path("token").write_text(control_token)
    env = {"COPY": f"Bearer {control_token}", "VENDOR_API_KEY": key, "PLAIN": "inherited"}
    with in_a_process(trace_db, env=env) as service:
        service.register()
        reply = service.submit("result['a']['env'] = dict(os.environ)")
        service.submit("raise KeyError(os.environ['VENDOR_API_KEY'])", 500)
        service.best()
    environment = reply["raw_scores"]["a"]["env"]
    assert (environment["PLAIN"], environment.get("COPY")) == ("inherited", None)

    async def stored():
        async with open_database(trace_db) as database:
            return await database.read(
                lambda connection: [connection.execute(t.select()).all() for t in (runs, attempts)]
            )

    rows = [tuple(row) for table in asyncio.run(stored()) for row in table]
    printed = Path("service.log").read_text()
    everything = f"{rows}{log_rows()}{reply}{printed}"
    assert "attempt 2 failed" in printed
    assert "listening at http://127.0.0.1:" in printed
    assert not [secret for secret in (control_token, TOKEN, key) if secret in everything]
    assert ("Other users can read" in printed) == bool(os.stat("token").st_mode & 0o044)
