"""Groups say what their mean lacks, and lead to it."""

import re

import pytest

from synth_ai import evaluate, task_app
from tests.support import cli_json, run_cli
from tests.viewer.driving import links_of, seeds_of, text_of, viewing
from tests.viewer.test_browser import watched

TOPICS = [{"n": n, "topic": "abc"[n // 40]} for n in range(120)]


@task_app("topics", tasks=TOPICS)
async def topics(task, policy):
    """30 of topic `b` raise, and the other ten are right."""
    if task["topic"] == "b" and task["n"] % 4:
        raise ValueError("broken")
    return task["n"] % {"a": 4, "b": 1, "c": 2}[task["topic"]] == 0


def style(payload):
    return 1 / (payload["seed"] != 0) / (1 + payload["seed"])


def run_topics(**settings):
    usual = {"seeds": "all", "retries": 0, "group_by": "topic", "trace_db": "s.db"}
    return evaluate(topics, judges={"style": style}, **usual | settings)


def order_of(page):
    return "".join(re.findall(r'scope="row(?:group)?"[^>]*><a [^>]*group=(\w)"', page.text))


@pytest.mark.slow
def test_a_group_has_its_failures_beside_its_mean_in_every_view():
    groups = run_topics().arms[0].groups
    assert [(g.mean, g.failed, g.errors) for g in groups.values()] == [
        (0.25, 0, 0),
        (1, 30, 0),
        (0.5, 0, 0),
    ]
    assert re.search(r"b +1.000 .* 10 +30 failed", run_cli("show", "--trace-db", "s.db").stdout)
    for form in ("markdown", "html"):
        assert "30 failed" in run_cli("export", "--format", form, "--trace-db", "s.db").stdout
    with viewing("s.db") as viewer:
        page = viewer.get("/runs/latest")
        assert "10 30 failed 0.250 with these as zero" in text_of(page)
        [failed] = [link for link in links_of(page) if "group=b&status=failed" in link]
        assert seeds_of(viewer.get(failed)) == [n for n in range(40, 80) if n % 4]
        page = viewer.get("/runs/latest?score=style")
        [erred] = [link for link in links_of(page) if "group=a&judge_error" in link]
        assert seeds_of(viewer.get(erred)) == [0]


@pytest.mark.slow
def test_groups_are_sorted_by_score_and_their_links_keep_it():
    run_topics(name="before")
    with viewing("s.db") as viewer:
        page = viewer.get("/runs/latest")
        orders = [order_of(viewer.get(link)) for link in links_of(page) if "order=" in link]
        assert [order_of(page), *orders] == ["bca", "abc", "acb"]
        page = viewer.get("/runs/latest?score=style")
        assert order_of(page) == "abc"
        listed = viewer.get(next(link for link in links_of(page) if link.endswith("group=c")))
        assert listed.url.params["score"] == "style" and 'name="score" value="style"' in listed.text
        assert "Mean style by topic" in text_of(viewer.get(links_of(listed)[5]))


@pytest.mark.slow
def test_a_key_is_offered_though_it_varies_late_and_one_of_many_values_spoils_only_its_card():
    tasks = [{"id": f"t{n}", "part": "late" if n >= 1450 else "early"} for n in range(1500)]

    @task_app("many", tasks=tasks)
    async def many(task, policy):
        return 1

    evaluate(many, model=["a", "b"], seeds="all", group_by="id", concurrency=32, trace_db="s.db")
    [note] = cli_json("show", "--trace-db", "s.db")["notes"]
    assert note == "`id` has over 1,000 values, too many to show as groups."
    with viewing("s.db") as viewer:
        assert "too many values" in text_of(page := viewer.get("/runs/latest"))
        assert "late" in text_of(viewer.get(next(x for x in links_of(page) if "by=part" in x)))
        assert "too many to show" in text_of(viewer.get("/compare?run=latest"))


@pytest.mark.slow
def test_a_long_table_of_groups_keeps_its_header(browser):
    run_topics(group_by="n")
    with viewing("s.db") as client, watched(browser, str(client.base_url)) as page:
        page.goto("/runs/latest")
        table = page.locator("#groups .scroll")
        table.evaluate("table => table.scrollTo(0, 2000)")
        top = table.locator("thead th").first.bounding_box()["y"]
        assert table.evaluate("table => table.scrollTop") == 2000
        assert top == pytest.approx(table.bounding_box()["y"], abs=1)
