"""`synth-ai serve` in a process of its own, held to the replies that 0.2.17 gave."""

import asyncio
import contextlib
import json
import re
import resource
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest

from tests.support import FIXTURES, free_port, run_cli, started, wait_for_port, wait_until

WIRE = FIXTURES / "sdk" / "wire"
KEY = "test-key-0123456789abcdef"
OPENAI_KEY = "sk-dummy-Zq81xTb4Lw92mNc7"
ROLLOUT = json.loads((WIRE / "rollout.json").read_text())["request"]["body"]
COMPLETION = json.loads((WIRE / "proxy_openai.json").read_text())["response"]["body"]
NOT_REPLAYED = {"openapi", "auth_unconfigured_503"}


class Vendor(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        bearer = self.headers["authorization"]
        self.server.seen.append((bearer, body))
        refused = body["model"] == "refuse"
        reply = json.dumps({"error": f"bad key {bearer[:20]}..."} if refused else COMPLETION)
        self.send_response(401 if refused else 200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(folder, *args, env=None, fresh=False):
    log = folder / "serve.log"
    with (
        log.open("w") as output,
        started(*args, "--port", 0, cwd=folder, env=env, output=output, fresh=fresh) as process,
    ):
        wait_until(lambda: "startup complete" in log.read_text() or process.poll(), "the server")
        url = re.search(r"at (http://\S+\d)", log.read_text())
        assert url, log.read_text()
        try:
            yield SimpleNamespace(url=url[1], log=log, process=process)
        finally:
            process.terminate()
            process.wait(60)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    shutil.copy(FIXTURES / "task-app" / "tiny_app.py", folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), Vendor) as vendor:
        vendor.seen = []
        threading.Thread(target=vendor.serve_forever, args=(0.02,), daemon=True).start()
        env = {
            "ENVIRONMENT_API_KEY": KEY,
            "ENVIRONMENT_API_KEY_ALIASES": "alias-key",
            "OPENAI_API_KEY": OPENAI_KEY,
            "GROQ_API_KEY": "dummy-groq",
            "TINY_PROXY_URL": f"http://127.0.0.1:{vendor.server_port}/v1/chat/completions",
            "no_proxy": "*",
        }
        with (
            serving(folder, "task-app", "serve", "tiny-alias", "--force", env=env) as served,
            httpx.Client(base_url=served.url, trust_env=False, timeout=60) as served.client,
        ):
            served.vendor = vendor
            yield served
        vendor.shutdown()


def corrected(value, key=""):
    """A reply of 0.2.17 with its quirks put right, and clock readings blanked."""
    if isinstance(value, dict):
        leaks = ("allowed_first15", "allowed_count", "got_first15", "got_lens")
        return {k: corrected(v, k) for k, v in value.items() if k not in leaks}
    if isinstance(value, list):
        return [corrected(item) for item in value]
    if key.endswith("_prefix"):
        return "<set>"
    if value == "<text>":
        return Matches(str)
    if key == "event_time":
        return Matches(float)
    if str(value).startswith("datetime.datetime("):
        return Matches(str, r"\d{4}-\d\d-\d\dT[\d:.]+\+00:00")
    return Matches(dict) if value == "<circular type=dict>" else value


class Matches:
    def __init__(self, kind, pattern=".+"):
        self.kind, self.pattern = kind, pattern

    def __eq__(self, other):
        return isinstance(other, self.kind) and bool(re.fullmatch(self.pattern, str(other)))


@pytest.mark.parametrize("name", sorted({path.stem for path in WIRE.iterdir()} - NOT_REPLAYED))
def test_answers_as_0_2_17_did(server, name):
    recorded = json.loads((WIRE / f"{name}.json").read_text())
    request, expected = recorded["request"], recorded["response"]
    headers = {**request["headers"], "Connection": "close"}
    reply = server.client.request(
        request["method"], request["path"], headers=headers, json=request["body"]
    )
    assert reply.status_code == expected["status"]
    assert reply.headers["content-type"] == expected["content_type"]
    body = reply.text if isinstance(expected["body"], str) else reply.json()
    assert body == corrected(expected["body"])


def test_openapi_has_the_routes_and_models_of_0_2_17(server):
    old = json.loads((WIRE / "openapi.json").read_text())
    new = server.client.get("/openapi.json").json()
    for path, methods in old["paths"].items():
        assert set(new["paths"][path]) == set(methods)
    assert set(old["components"]["schemas"]) <= set(new["components"]["schemas"])


def test_binds_to_loopback(server):
    assert server.url.startswith("http://127.0.0.1:")


def test_proxy_adapts_the_request_and_sends_the_vendors_key(server):
    body = {"model": "m", "messages": [], "max_completion_tokens": 5, "thinking_mode": "think"}
    server.client.post("/proxy/groq/v1/chat/completions", json=body, headers={"X-API-Key": KEY})
    hint = {"role": "system", "content": "Be brief."}
    sent = {"model": "m", "messages": [hint], "max_tokens": 5}
    assert server.vendor.seen[-1] == ("Bearer dummy-groq", sent)


def test_a_key_that_the_vendor_echoes_is_masked(server):
    reply = server.client.post(
        "/proxy/v1/chat/completions", json={"model": "refuse"}, headers={"X-API-Key": KEY}
    )
    error = reply.json()["detail"]["error"]
    assert (reply.status_code, error["code"], error["status"]) == (401, "openai_error", 401)
    assert error["body"] == {"error": "bad key Bearer [redacted]..."}


@pytest.mark.slow
def test_a_thousand_connections_at_once(server):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    address = httpx.URL(server.url)

    async def crowd():
        connections = [
            await asyncio.open_connection(address.host, address.port) for _ in range(1000)
        ]
        for _, writer in connections:
            writer.write(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
        answers = [await reader.readline() for reader, _ in connections]
        for _, writer in connections:
            writer.close()
        return answers

    assert set(asyncio.run(crowd())) == {b"HTTP/1.1 200 OK\r\n"}


LEAKY_APP = """
import dataclasses, logging, os
import tiny_app
from synth_ai.task.tracing_utils import *
from synth_ai.tracing_v3 import SessionTracer

async def rollout(request, _):
    key = os.environ["ENVIRONMENT_API_KEY"]
    tracer = build_tracer_factory(
        SessionTracer, enabled=tracing_env_enabled(), db_url=resolve_tracing_db_url()
    )()
    await tracer.start_session("traced", {"sft": resolve_sft_output_dir(), "key": key})
    print("printed", key, flush=True)
    logging.warning("logged %s", key[:15])
    raise RuntimeError(f"raised {key[3:13]} {request.policy.config['api_key']}")

config = dataclasses.replace(tiny_app.build_config(), app_id="leaky", rollout=rollout)
"""


def test_tracing_flags_logs_without_keys_and_ctrl_c(tiny):
    (tiny / "leaky.py").write_text(LEAKY_APP)
    arguments = ["leaky.py:leaky", "--env-file", "tiny.env", "--trace", "sft", "--trace-db", "t.db"]
    with serving(tiny, "serve", *arguments, env={"TINY_LOG": "hooks.log"}) as served:
        body = {**ROLLOUT, "policy": {"config": {"api_key": "request-borne-secret"}}}
        url = f"{served.url}/rollout?key={KEY}"
        assert httpx.post(url, json=body, headers={"X-API-Key": KEY}).status_code == 500
        served.process.send_signal(signal.SIGINT)
        assert served.process.wait(60) == 130
    log = served.log.read_text()
    assert "printed [redacted]\n" in log and "logged [redacted]\n" in log
    assert "RuntimeError: raised [redacted] [redacted]\n" in log and "?key=[redacted]" in log
    assert '"shutdown"' in (tiny / "hooks.log").read_text()
    [(metadata,)] = sqlite3.connect("t.db").execute("SELECT metadata FROM session_traces")
    assert json.loads(metadata) == {"sft": str(tiny / "sft"), "key": "[redacted]"}


@pytest.mark.slow
def test_reload_picks_up_an_edit(tiny):
    with serving(tiny, "serve", "--reload", fresh=True) as served:
        app = tiny / "tiny_app.py"
        edited = app.read_text().replace("SIZE = 12", "SIZE = 2")

        def restarted():
            if "Reloading" not in served.log.read_text():
                app.write_text(edited)
            return served.log.read_text().count("startup complete") > 1

        wait_until(restarted, "the restart")
        reply = httpx.get(f"{served.url}/task_info?{KEY}", headers={"X-API-Key": KEY}, timeout=60)
        assert reply.json()["taskset"]["scenario_ids"] == ["sum-0", "sum-1"]
    assert "/task_info?[redacted]" in served.log.read_text()


def test_without_a_key_it_says_what_to_set(tiny):
    (tiny / "tiny.env").unlink()
    assert "Set ENVIRONMENT_API_KEY" in run_cli("serve", "--port", 0, expect=1).stderr
    assert not (tiny / ".env").exists()


def test_a_busy_port_is_an_error_even_with_force(tiny):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        assert (
            f"Port {port} is in use" in run_cli("serve", "--port", port, "--force", expect=1).stderr
        )


def test_a_failing_startup_hook_exits_with_1(tiny):
    app = tiny / "tiny_app.py"
    app.write_text(app.read_text().replace("app.state.ready = True", "raise OSError('no data')"))
    stderr = run_cli("serve", "--port", 0, expect=1).stderr
    assert "OSError: no data" in stderr and "A startup hook of the app failed" in stderr


@pytest.mark.slow
def test_the_app_file_serves_itself_and_needs_a_key(tiny, monkeypatch):
    monkeypatch.setenv("PORT", str(port := free_port()))
    with subprocess.Popen([sys.executable, "tiny_app.py"]) as process:
        try:
            wait_for_port(port)
            reply = httpx.get(f"http://127.0.0.1:{port}/health", timeout=60)
        finally:
            process.kill()
    expected = json.loads((WIRE / "auth_unconfigured_503.json").read_text())["response"]
    assert (reply.status_code, reply.json()) == (503, corrected(expected["body"]))
