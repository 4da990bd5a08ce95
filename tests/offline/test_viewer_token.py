"""`view --host 0.0.0.0`, where no other machine can reach it."""

import httpx

from tests.ray.namespace import WHY, has_only_loopback
from tests.support import need, started
from tests.viewer.samples import run_replies


def test_every_request_needs_the_printed_token():
    need(has_only_loopback(), WHY)
    run_replies("s.db", [1])
    flags = ("--host", "0.0.0.0", "--port", 0, "--no-browser", "--trace-db", "s.db")
    with started("view", *flags) as process:
        printed = httpx.URL(process.stdout.readline().strip())
        with httpx.Client(base_url=f"http://127.0.0.1:{printed.port}", timeout=60) as client:
            for query in ("", "?token=guess"):
                assert client.get(f"/runs/latest{query}").status_code == 401
            assert client.get("/", params=printed.params).status_code == 303
            assert "Official mean" in client.get("/runs/latest").text
        process.terminate()
        assert printed.params["token"] not in process.stderr.read()
