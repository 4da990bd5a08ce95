"""The viewer on loopback, and what reads its pages."""

import contextlib
import html
import re
import threading

import httpx
import uvicorn

from synth_ai.runtime.http_server import listen, url_of
from synth_ai.web.viewer.access import Access
from synth_ai.web.viewer.app import create_app


@contextlib.contextmanager
def viewing(trace_db, access=None, labels_by=None):
    """A client of a viewer that runs on a thread of this process."""
    access = access or Access.for_binding("127.0.0.1", "127.0.0.1")
    app = create_app(str(trace_db), access, labels_by)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None))
    with listen("127.0.0.1", 0) as listener:
        address = url_of(listener)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with httpx.Client(
                base_url=address, follow_redirects=True, timeout=120, verify=False
            ) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def text_of(response, status=200):
    """The words of a page, with single spaces between them."""
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def links_of(response):
    return [html.unescape(href) for href in re.findall('<a [^>]*?href="([^"]*)"', response.text)]


def seeds_of(response):
    """The seeds in a table of rollouts, in order."""
    assert response.status_code == 200, response.text
    return [int(seed) for seed in re.findall(r'class="open"[^>]*>(-?\d+)', response.text)]
