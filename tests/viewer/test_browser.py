"""The pages in a real Chromium. Any console error, or request to another host, fails a test."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from synth_ai import evaluate, task_app
from tests.app_server import AppServer
from tests.support import run_cli
from tests.viewer.driving import viewing
from tests.viewer.samples import run_replies

SCRIPT = "<script>window.pwned=1</script>"


@contextlib.contextmanager
def watched(browser, origin, **options):
    problems = []

    def check(request):
        if not request.url.startswith((origin, "data:")):
            problems.append(request.url)

    with browser.new_context(base_url=origin, **options) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", check)
        yield page
    assert problems == []


@pytest.fixture
def page(browser, viewer):
    with watched(browser, str(viewer.base_url)) as page:
        yield page


def follow(page, target, action="click", *arguments):
    with page.expect_navigation():
        getattr(target, action)(*arguments)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True).first


def is_harmless(page):
    return page.evaluate("!window.pwned && !document.querySelector('.pwned, main script')")


@pytest.mark.slow
def test_from_the_list_to_a_run_a_rollout_and_a_comparison(page):
    page.goto("/")
    follow(page, link(page, "weak"))
    assert "0.339" in page.locator(".big").inner_text()

    # Two clicks from a number to a transcript: the bar of wrong answers, then a row.
    follow(page, link(page, "0: 39 rollouts"))
    follow(page, page.get_by_text("no idea at all").first)
    assert page.locator("h1").inner_text() == "Seed 1"
    roles = page.locator(".turn .role").all_inner_texts()
    assert [role.split()[0] for role in roles] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert "reward 0.25" in roles[2]
    assert page.locator(".turn .call").inner_text().split() == ["calls", "add", '{"b":', "2}"]
    assert page.locator(".turn img").evaluate("image => image.naturalWidth") == 1
    assert page.get_by_text("It took 5 words.").is_visible()
    thinking = page.locator(".thinking .text")
    assert not thinking.is_visible()
    page.locator(".thinking summary").click()
    assert thinking.inner_text() == "I should call the tool."

    follow(page, link(page, "Runs"))
    button = page.get_by_role("button", name="Compare two")
    page.get_by_label("Compare strong").check()
    assert button.is_disabled()
    page.get_by_label("Compare weak").check()
    follow(page, button)
    assert page.locator(".big").inner_text().split() == ["+0.644", "better"]
    follow(page, link(page, "0"))
    left, right = page.locator(".halves > .card").all()
    assert "It is 2." in left.inner_text() and "no idea" in right.inner_text()
    assert left.bounding_box()["y"] == right.bounding_box()["y"]


@pytest.mark.slow
def test_markup_stays_text_on_every_page(page, store):
    page.goto("/")
    follow(page, link(page, "markup"))
    steps = [
        lambda: follow(page, link(page, "Comparison")),
        lambda: follow(page, page.locator(".open").first),
        lambda: follow(page, link(page, "Open in full")),
        lambda: follow(page, link(page, "Rollouts")),
        lambda: follow(page, link(page, "3")),
        lambda: None,
    ]
    for step in steps:
        assert SCRIPT in page.locator("main").text_content(), page.url
        assert is_harmless(page), page.url
        step()
    assert store.elsewhere.connections == 0


@pytest.mark.slow
def test_the_keyboard_is_enough(page):
    page.goto("/runs/weak/rollouts")
    page.keyboard.press("/")
    page.keyboard.type("no idea")
    follow(page, page.keyboard, "press", "Enter")
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.matches('.open')"):
            break
    follow(page, page.keyboard, "press", "Enter")
    for key, seed in (("j", 2), ("j", 4), ("k", 2)):
        follow(page, page.keyboard, "press", key)
        assert page.locator("h1").inner_text() == f"Seed {seed}"


@pytest.mark.slow
def test_a_mistyped_condition_is_dropped_and_can_be_put_right(page):
    page.goto("/runs/weak/rollouts?where=seed<10")
    box = page.locator(".condition")
    for typed, alerts, rows in (("oficial=1", 1, 10), ("official=1", 0, 4)):
        box.fill(typed)
        follow(page, box, "press", "Enter")
        assert (page.get_by_role("alert").count(), page.locator(".open").count()) == (alerts, rows)
        assert box.input_value() == typed * alerts
    assert page.locator(".chip").all_inner_texts() == ["official=1", "seed<10"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [7, 9], ids=["the app's", "a judge's"])
def test_a_traceback_has_the_wide_column(page, seed):
    page.goto(f"/runs/weak/seeds/{seed}")
    page.locator(".traceback").evaluate("details => details.open = true")
    traceback = page.get_by_text("Traceback (most recent call last)")
    assert traceback.bounding_box()["width"] > 2 * page.locator("aside").bounding_box()["width"]


@pytest.mark.slow
def test_a_phone_shows_the_column_that_it_sorts_by(page):
    page.set_viewport_size({"width": 360, "height": 700})
    for sort, title, first in (
        ("-[brevity]", "brevity", "0.333"),
        ("-metric[latency]", "latency", "4.000"),
        ("-cost", "Cost", "$0.0020"),
        ("attempts", "Attempts", "1"),
    ):
        page.goto(f"/runs/weak/rollouts?sort={sort}")
        assert page.locator("[aria-sort]:visible").inner_text() == title
        assert first in page.locator("tbody").first.locator("td:visible").all_inner_texts()
        assert page.locator("thead th:visible").count() == 4 and page.evaluate(CRAMPED) == []


@pytest.mark.slow
def test_a_phone_tells_arms_and_verdicts_in_words(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/runs/markup")
    assert page.locator("#groups tbody .named:visible").count() == 4
    page.goto("/compare?run=weak&run=strong")
    assert page.locator("#groups .pill:visible").all_inner_texts() == ["better"] * 2


# Whatever scrolls sideways, and each label of a heat table that is broken or runs into another.
CRAMPED = """() => {
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const scrolling = all("html, .scroll").filter((each) => each.scrollWidth > each.clientWidth);
  const labels = all(".heat").flatMap((table) => {
    const boxes = all("thead th:not(.edges), .edges span, tbody th", table).map((each) => {
      const range = document.createRange();
      range.selectNodeContents(each);
      return [each, range.getBoundingClientRect()];
    });
    const meet = (a, b) =>
      a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return boxes.filter(([, a]) => a.height > 20 || boxes.some(([, b]) => a !== b && meet(a, b)));
  });
  return [...scrolling, ...labels.map(([each]) => each)].map((each) => each.innerText.slice(0, 40));
}"""


@pytest.mark.slow
@pytest.mark.parametrize("width", [360, 700, 1080])
def test_nothing_is_cut_off_in_a_dark_window_of_any_width(browser, viewer, width):
    window = {"viewport": {"width": width, "height": 700}, "color_scheme": "dark"}
    with watched(browser, str(viewer.base_url), **window) as page:
        for path in (
            *("/", "/runs/weak", "/runs/markup", "/runs/markup/rollouts"),
            *("/runs/markup/rollouts/0", "/compare?run=markup", "/compare/seeds/0?run=markup"),
        ):
            page.goto(path)
            assert page.evaluate(CRAMPED) == [], path
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 15, 20)"


@pytest.mark.slow
def test_a_judge_against_scores_of_many_values_can_be_read(browser):
    judges = {name: lambda payload: payload["seed"] * 5000 for name in "abc"}
    run_replies("s.db", [-12.5 * seed for seed in range(20)], judges=judges)
    with viewing("s.db") as client, watched(browser, str(client.base_url)) as page:
        page.goto("/runs/latest")
        assert page.locator(".heat").count() == 3
        for width in (360, 1200):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate(CRAMPED) == []


@pytest.mark.slow
def test_a_page_follows_a_run_from_before_its_database_exists(browser):
    may_finish = threading.Event()

    async def answer(seed, tries):
        while seed >= 2 and not may_finish.is_set():
            await asyncio.sleep(0.02)
        return seed < 2

    with (
        AppServer(answer) as app,
        viewing("live.db") as client,
        watched(browser, str(client.base_url)) as page,
        ThreadPoolExecutor(1) as thread,
    ):
        try:
            page.goto("/")
            assert page.locator("h1").inner_text() == "No runs yet"
            settings = {"model": "m", "seeds": "0-3", "name": "live", "trace_db": "live.db"}
            run = thread.submit(evaluate, url=app.origin, **settings)
            follow(page, link(page, "live"))
            page.locator(".tile", has_text="2 of 4").wait_for()
            assert page.locator("h1 + .pill").inner_text() == "running"
            page.locator("#settings summary").click()
        finally:
            may_finish.set()
        page.locator("h1 + .pill", has_text="complete").wait_for()
        assert page.locator(".big").inner_text() == "0.500"
        assert page.locator("#settings").evaluate("details => details.open")
        assert page.locator("main[data-follow]").count() == 0
        assert run.result().status == "complete"


@pytest.mark.slow
def test_a_page_goes_on_following_after_its_database_could_not_be_read(browser):
    with viewing("s.db") as client, browser.new_context() as context:
        page = context.new_page()
        page.goto(str(client.base_url))
        with page.expect_response(lambda response: response.status == 503):
            Path("s.db").write_text("Half a copy. " * 100)
        Path("s.db").unlink()
        run_replies("s.db", [1], name="back")
        link(page, "back").wait_for()


@pytest.mark.slow
def test_the_one_file_report_needs_nothing_else(browser, store):
    for name in ("weak", "markup"):
        run_cli("export", name, "--trace-db", store.path, "-o", f"{name}.html")
    weak, markup = (Path(f"{name}.html").absolute().as_uri() for name in ("weak", "markup"))
    with watched(browser, weak) as page:
        page.goto(weak)
        assert "0.339" in page.locator(".big").inner_text()
        assert page.evaluate("getComputedStyle(document.body).margin") == "0px"
        page.locator(".causes").get_by_role("link", name="7").click()
        page.locator(".entry[open]", has_text="This rollout failed").wait_for()
        page.get_by_label("Search the transcripts").fill("NO IDEA")
        assert page.locator("#found").inner_text() == "39 of 60"
        assert page.locator(".entry:not([hidden])").count() == 39
    with watched(browser, markup) as page:
        page.goto(markup)
        page.locator(".entry > summary").first.click()
        assert SCRIPT in page.locator(".entry[open]").text_content()
        page.locator(".causes").get_by_role("link", name="3").last.click()
        assert page.locator(".entry[open]", has_text="This rollout failed").count() == 2
        assert is_harmless(page)
    assert store.elsewhere.connections == 0


def lay_out(page):
    for _ in range(30):
        page.evaluate("new Promise(requestAnimationFrame)")


def test_a_seeds_link_in_the_report_finds_it_during_a_search(browser):
    @task_app("wordy", tasks=list(range(40)))
    async def app(task, policy, episode):
        episode.step("Say", "a word" if task % 6 == 1 else "A line\n" * 20, 0)
        return {"score": task != 3 or policy.model == "b", "metrics": {"n": task, "m": task % 3}}

    evaluate(app, model=["a", "b"], seeds="all", repeats=2)
    run_cli("export", "-o", "r.html")
    address = Path("r.html").absolute().as_uri()
    with watched(browser, address) as page:
        page.goto(address)
        page.fill("#search", "word")
        lay_out(page)
        page.locator('.seeds a[href="#seed3"]').first.click()
        lay_out(page)
        assert abs(page.locator('.entry[data-seed="3"]').first.bounding_box()["y"]) < 50
