"""Pages of a run that goes on, is killed, or is followed by another."""

import asyncio
import contextlib

import pytest

from tests.app_server import AppServer
from tests.databases import scored
from tests.support import started, wait_until
from tests.viewer.driving import links_of, seeds_of, text_of, viewing
from tests.viewer.samples import run_replies
from tests.viewer.test_browser import follow, watched


class Held(AppServer):
    """An app that answers only the seeds under `up_to`."""

    def __init__(self, up_to):
        super().__init__(self._when_let)
        self.up_to = up_to

    async def _when_let(self, seed, tries):
        while seed >= self.up_to:
            await asyncio.sleep(0.02)
        return 1


@contextlib.contextmanager
def running(app, trace_db, seeds, *flags):
    with started("eval", *app.flags, "--seeds", seeds, "--trace-db", trace_db, *flags) as process:
        wait_until(lambda: scored(trace_db) == app.up_to)
        yield process


@pytest.mark.slow
def test_j_goes_to_the_next_in_a_list_that_grows_meanwhile(browser, trace_db):
    with (
        Held(10) as app,
        running(app, trace_db, "0-99"),
        viewing(trace_db) as client,
        watched(browser, str(client.base_url)) as page,
    ):
        page.goto("/runs/latest/rollouts?status=scored&sort=-seed")
        follow(page, page.locator(".open").first)
        seen = [page.locator("h1").inner_text()]
        for key in "jjjk":
            app.up_to += 3
            wait_until(lambda: scored(trace_db) == app.up_to)
            follow(page, page.keyboard, "press", key)
            seen.append(page.locator("h1").inner_text())
        assert seen == [f"Seed {seed}" for seed in (9, 8, 7, 6, 7)]
        assert "15 of 22" in page.locator(".pager").inner_text()


def test_the_links_from_latest_stay_on_its_run():
    run_replies("s.db", [0] * 60, name="first")
    run_replies("s.db", [1] * 60)
    with viewing("s.db") as viewer:
        paths = ("/runs/latest/rollouts", "/runs/latest", "/compare?run=first&run=latest")
        links = [link for path in paths for link in links_of(viewer.get(path))]
        run_replies("s.db", [1])
        assert not [link for link in links if "latest" in link]
        second = viewer.get(next(link for link in links if "page=2" in link))
        assert seeds_of(second) == list(range(50, 60)) and "51 to 60 of 60" in text_of(second)
