"""`view --label`: the one page that writes."""

import re

import pytest

from tests.labels.essays import give, judge, rows_of, run, sample
from tests.support import run_cli
from tests.viewer.driving import text_of, viewing
from tests.viewer.test_browser import follow, link, watched

STORE, PAGE = "traces/v3/synth_ai.db", "/runs/latest/label"


def labels():
    return rows_of(run_cli("labels", "export").stdout)


def form_of(page):
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))


@pytest.mark.slow
def test_the_page_is_blind_and_takes_only_its_own_form():
    run(models=["plain", "sly"], seeds="0-9")
    drawn = sample(2)
    with viewing(STORE, labels_by="reader") as client:
        page = client.get(PAGE)
        assert not re.search(r"\b(plain|sly|kind)\b", text_of(page))
        assert f"Topic {drawn[0]['seed']}" in text_of(page)
        form = form_of(page) | {"label": "0.5"}
        for status, changes, headers in (
            (403, {"secret": "guess"}, {}),
            (403, {}, {"Sec-Fetch-Site": "cross-site"}),
            (403, {"label": "1" * 2000}, {}),
            (400, {"label": "maybe"}, {}),
            (400, {"position": "999"}, {}),
        ):
            assert client.post(PAGE, data=form | changes, headers=headers).status_code == status
        assert labels() == []
        assert "Label 2 of 2" in text_of(client.post(PAGE, data=form))
    [label] = labels()
    assert [label[key] for key in ("arm", "seed")] == [drawn[0][key] for key in ("arm", "seed")]
    assert (label["label"], label["by"]) == ("0.5", "reader")
    with viewing(STORE) as client:
        assert {client.get(PAGE).status_code, client.post(PAGE, data=form).status_code} == {404}


@pytest.mark.slow
def test_ten_labels_by_keyboard_change_the_corrected_figure(browser):
    run(models=["sly"], seeds="0-99")
    give([row | {"label": 1} for row in sample(10)])
    drawn = sample(10)
    with (
        viewing(STORE, labels_by="reader") as client,
        watched(browser, str(client.base_url)) as page,
    ):
        page.goto("/runs/latest")
        assert "10 labels: 1.000" in page.locator(".corrected").first.inner_text()
        follow(page, link(page, "Label the drawn rollouts"))
        for key in "nnnnnnnny":
            follow(page, page.keyboard, "press", key)
        page.keyboard.type("0")
        follow(page, page.keyboard, "press", "Enter")
        follow(page, link(page, "See the corrected figures"))
        shown = page.locator(".corrected").first.inner_text()
    given = {row["seed"]: row["label"] for row in labels()}
    assert [given[row["seed"]] for row in drawn] == list("0000000010")
    mean = judge()["corrected"]["mean"]
    assert f"20 labels: {mean:.3f}" in shown and mean < 1
