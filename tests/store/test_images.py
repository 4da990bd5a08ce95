"""A large image is stored once, as bytes, and comes back whole."""

import asyncio
import base64
import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synth_ai import evaluate
from synth_ai.store.database import open_database
from synth_ai.store.images import LEAST_CHARACTERS, Album, whole
from synth_ai.targets import outcomes
from tests.app_server import AppServer, scored
from tests.databases import sql
from tests.model_server import ModelServer, says
from tests.support import exported, run_cli

APP = """
import base64, random
from synth_ai import task_app

def task(seed):
    pixels = random.Random(seed % 2).randbytes(60_001)
    return {"image": "data:image/png;base64," + base64.b64encode(pixels).decode()}

@task_app("sees", tasks=task)
async def sees(task, policy):
    shown = [{"type": "image_url", "image_url": {"url": task["image"]}}]
    messages = [{"role": "user", "content": shown}]
    first = await policy.chat(messages)
    await policy.chat([*messages, first.message, {"role": "user", "content": "Sure?"}])
    return 1
"""
JUDGE = """
import json

def judge(payload):
    return len(json.dumps(payload)) > 80_000 and "synthai" not in json.dumps(payload)
"""


def pixels(seed):
    return random.Random(seed % 2).randbytes(60_001)


def url(seed):
    return "data:image/png;base64," + base64.b64encode(pixels(seed)).decode()


def run(server, trace_db, **more):
    Path("sees.py").write_text(APP)
    arms = {name: {"model": name} for name in "ab"}
    given = {"seeds": "0-2", "repeats": 2, "arms": arms, "inference_url": server.url}
    return evaluate("sees.py", trace_db=trace_db, **given, **more)


@pytest.mark.slow
def test_it_is_kept_once_until_its_last_run_is_deleted(trace_db):
    with ModelServer(says("A cat", tokens=(9, 2))) as server:
        run(server, trace_db, name="one")
        again = run(server, trace_db, name="two", replay="one")
    assert [(arm.calls.made, arm.calls.replayed) for arm in again.arms] == [(0, 12)] * 2
    texts = {"run_replies": "body", "run_calls": "request", "run_tasks": "metadata"}
    for table, column in (texts | {"messages": "content", "session_traces": "metadata"}).items():
        assert sql(trace_db, f"SELECT max(length({column})) FROM {table}")[0][0] < 6000
    for name in ("one", "two"):
        kept = {data for (data,) in sql(trace_db, "SELECT data FROM run_images")}
        assert kept == {pixels(0), pixels(1)}
        run_cli("runs", "delete", name, "--trace-db", trace_db)
    assert sql(trace_db, "SELECT count(*) FROM run_images") == [(0,)]


@pytest.mark.slow
def test_judges_exports_and_filter_get_it_whole(trace_db):
    Path("whole.py").write_text(JUDGE)
    Path("later.py").write_text(JUDGE)
    store = ("--trace-db", trace_db)
    with ModelServer(says("A cat", tokens=(9, 2))) as server:
        result = run(server, trace_db, judges=[{"name": "whole", "path": "whole.py"}])
    assert all(row["task"]["image"] == url(row["seed"]) for row in result.rollouts())
    Path("later.toml").write_text('[[eval.judges]]\nname = "later"\npath = "later.py"')
    run_cli("rescore", "--config", "later.toml", *store)
    for row in exported(*store):
        assert row["judge_scores"] == {"whole": 1, "later": 1}
        assert row["messages"][0]["content"][0]["image_url"]["url"] == url(row["seed"])
        assert row["metadata"] == {"image": url(row["seed"])}
    Path("filter.toml").write_text('[filter]\noutput = "filtered.jsonl"')
    run_cli("filter", "--config", "filter.toml", *store)
    for form in ("chat", "html"):
        run_cli("export", "--format", form, "--output", form, *store)
    for file in ("filtered.jsonl", "chat", "html"):
        text = Path(file).read_text()
        assert url(0) in text and url(1) in text and "synthai/" not in text, file


@pytest.mark.slow
def test_any_text_comes_back_as_it_was():
    heads = [
        '"',
        '"iVBORw0KGgoA',
        "data:image/jpeg;base64,",
        '\\"/9j/',
        "synthai/image/" + "0" * 64,
    ]
    body = "AbC/" * (LEAST_CHARACTERS // 4)
    pieces = st.tuples(st.sampled_from(heads), st.text('AQg+/="\\', max_size=5))

    def stored_and_read(connection, text):
        stored = (album := Album()).take_from(text)
        album.save(connection, "run")
        return len(stored), whole(connection, stored)

    async def round_trip(text):
        async with open_database("images.db") as database:
            return await database.write(stored_and_read, text)

    @settings(max_examples=60, derandomize=True, deadline=None)
    @given(st.lists(pieces, max_size=3))
    def check(parts):
        text = "".join(head + body + tail for head, tail in parts)
        assert asyncio.run(round_trip(text))[1] == text

    check()
    assert asyncio.run(round_trip(json.dumps({"data": "iVBORw0KGgoA" + body})))[0] < 100


@pytest.mark.parametrize(
    ("filler", "error"),
    [(url(0), None), ("x" * 80_000, "1 MiB"), (url(0) * 3, "2 MiB")],
    ids=["image", "text", "too many"],
)
def test_a_reply_may_be_larger_if_it_holds_images(monkeypatch, filler, error):
    monkeypatch.setattr(outcomes, "MAX_REPLY_BYTES", 2**20)
    monkeypatch.setattr(outcomes, "MAX_BYTES_WITH_IMAGES", 2**21)
    with AppServer(lambda *_: scored(1, seen=[filler] * 20)) as server:
        [row] = evaluate(url=server.origin, model="m", seeds="0").rollouts()
    assert row["error"] == (error and f"the reply is over the limit of {error}")
