import os
import signal
import socket
from pathlib import Path

import httpx
import pytest

from synth_ai.web.viewer.access import Access
from tests.support import run_cli, started, wait_until
from tests.viewer.driving import viewing


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *(("localhost:9000", 200), ("LOCALHOST.", 200), ("127.0.0.1", 200), ("[::1]:80", 200)),
        *(("rebound.example", 403), ("localhost.rebound.example", 403), ("192.0.2.1", 403)),
        *(("127.0.0.1.rebound.example", 403), ("rebound.example@localhost", 403), ("", 403)),
    ],
)
def test_only_its_own_host_names_are_answered(viewer, host, status):
    page = viewer.get("/", headers={"Host": host})
    assert (page.status_code, "weak" in page.text) == (status, status == 200)


@pytest.mark.parametrize("path", ["/", "/runs/nope", "/runs/weak/rollouts/0/reply", "/icon.svg"])
def test_every_answer_forbids_other_hosts_and_inline_script(viewer, path):
    headers = viewer.get(path).headers
    sources = {
        word for rule in headers["Content-Security-Policy"].split(";") for word in rule.split()[1:]
    }
    assert sources == {"'none'", "'self'", "data:"}
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert headers["X-Content-Type-Options"] == "nosniff"


def test_nothing_can_be_posted(viewer):
    assert {viewer.request(way, "/runs/weak").status_code for way in ("POST", "DELETE")} == {405}


@pytest.mark.slow
def test_beyond_loopback_it_needs_its_token(store):
    # The rules of a wider binding, on a socket that stays on loopback.
    access = Access.for_binding("0.0.0.0", "0.0.0.0")
    assert access.token != Access.for_binding("0.0.0.0", "0.0.0.0").token
    assert Access.for_binding("localhost", "::1").token is None
    with viewing(store.path, access) as viewer:
        for address in ("/", "/runs/weak/rollouts/0/reply", "/?token=", "/?token=é"):
            assert viewer.get(address).status_code == 401
        page = viewer.get("/", params={"q": "weak", "token": access.token})
        assert (page.status_code, page.url.query) == (200, b"q=weak")
        assert "HttpOnly" in page.history[0].headers["Set-Cookie"]
        for host, status in ((socket.gethostname(), 200), ("192.0.2.1", 200), ("x.example", 403)):
            assert viewer.get("/runs/weak", headers={"Host": host}).status_code == status


@pytest.mark.slow
def test_the_command_opens_the_browser_and_stops_on_ctrl_c(store):
    opener = Path("browser").absolute()
    opener.write_text('#!/bin/sh\necho "$1" > opening && mv opening opened\n')
    opener.chmod(0o755)
    flags = ("--port", 0, "--trace-db", store.path)
    with started("view", *flags, env={"BROWSER": os.fspath(opener)}) as process:
        address = process.stdout.readline().strip()
        assert address.startswith("http://127.0.0.1:")
        assert "strong" in httpx.get(address, timeout=60).text
        wait_until(Path("opened").exists, "the browser")
        assert Path("opened").read_text().strip() == address
        taken = run_cli("view", "--port", httpx.URL(address).port, "--no-browser", expect=1)
        assert "is in use" in taken.stderr
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), "Traceback" in process.stderr.read()) == (130, False)
    assert not Path("traces").exists()
