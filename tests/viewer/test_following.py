"""Pages of a run that goes on, is killed, or is followed by another."""

import asyncio
import contextlib
import shlex
from pathlib import Path

import pytest

from tests.app_server import AppServer, costing
from tests.databases import scored
from tests.support import run_cli, started, wait_until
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


@pytest.mark.slow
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


def state_is(page, status):
    page.locator("h1 + .pill").get_by_text(status, exact=True).wait_for()


@pytest.mark.slow
def test_a_page_follows_a_kill_a_resume_and_the_last_judging(browser, trace_db):
    Path("slow.py").write_text(
        "import os, time\ndef judge(payload):\n"
        "    while not os.path.exists('go'):\n        time.sleep(0.02)\n    return 1\n"
    )
    Path("judged.toml").write_text('[eval.judges.slow]\npath = "slow.py"\n')
    with (
        Held(2) as app,
        running(app, trace_db, "0-3", "--config", "judged.toml") as process,
        viewing(trace_db) as client,
        watched(browser, str(client.base_url)) as page,
    ):
        page.goto("/runs/latest")
        state_is(page, "running")
        assert "judging" not in page.locator("main").inner_text()
        process.kill()
        state_is(page, "interrupted")
        assert "To go on: synth-ai resume" in page.locator("main").inner_text()
        app.up_to = 4
        with started("resume", "--trace-db", trace_db):
            page.get_by_text("Only judging is left.").wait_for()
            state_is(page, "running")
            assert "only judging is left" in text_of(client.get("/"))
            Path("go").touch()
            state_is(page, "complete")


@pytest.mark.slow
def test_a_page_says_when_it_is_paused_or_stale(browser):
    flags = ("--no-browser", "--trace-db", "s.db", "--port")
    with Held(2) as app, running(app, "s.db", "0-3"), browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        notice = page.locator("#following")
        with started("view", *flags, 0) as viewer:
            address = viewer.stdout.readline().strip()
            page.goto(f"{address}runs/latest")
            page.get_by_role("searchbox").focus()
            notice.get_by_text("Updates are paused").wait_for()
            page.get_by_role("searchbox").blur()
            notice.wait_for(state="hidden")
        state_is(page, "last seen running")
        assert "is stale" in notice.inner_text() and "does not answer" in notice.inner_text()
        with started("view", *flags, address.rpartition(":")[2].strip("/")):
            state_is(page, "running")
            assert notice.is_hidden()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "spent", "raised"), [("--budget-usd", 0.5, "3.6"), ("--budget-tokens", 20, "140")]
)
def test_to_go_on_raises_the_budget_by_enough(flag, spent, raised):
    with AppServer(lambda *_: costing(1, 5, 5, 0.25)) as app:
        said = run_cli("eval", *app.flags, "--seeds", "0-11", flag, spent, expect=3).stderr
        command = said.partition("To go on: synth-ai ")[2].strip()
        assert command.endswith(f"{flag} {raised}")
        with viewing("traces/v3/synth_ai.db") as viewer:
            assert command in text_of(viewer.get("/runs/latest"))
        assert "Eval complete: 12 ok" in run_cli(*shlex.split(command)).stdout
