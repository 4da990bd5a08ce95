"""Stored runs in Python."""

import asyncio
import importlib.util
import os
import subprocess
import sys

import pytest

import synth_ai
from synth_ai import SynthError, evaluate, task_app
from tests.model_server import ModelServer
from tests.support import exported, need


@task_app("sums", tasks=[{"n": n, "list": [n]} for n in range(40)])
async def sums(task, policy):
    reply = await policy.chat(str(task["n"]))
    return {
        "score": 1 / (task["n"] != 3),
        "metrics": {"n": task["n"]},
        "info": {"said": reply.text},
    }


def run(**settings):
    with ModelServer("<b>") as server:
        return evaluate(sums, inference_url=server.url, seeds="all", **{"model": "m", **settings})


@pytest.mark.slow
def test_rows_are_those_of_the_export(trace_db):
    result = run(model=["a", "b"], trace_db=trace_db, name="sums")
    os.chdir("..")
    stored = synth_ai.load("sums", trace_db=trace_db)
    rows = list(stored.rollouts())
    assert rows == list(result.rollouts()) == exported("--trace-db", trace_db)
    assert stored.summary.to_dict() == result.to_dict()
    first = rows[0]
    assert (first["task"], first["info"]) == ({"n": 0, "list": [0]}, {"said": "<b>"})
    assert [message["content"] for message in first["messages"]] == ["0", "<b>"]
    calls = list(synth_ai.load("sums:b", trace_db=trace_db).calls())
    assert [call["seed"] for call in calls] == list(range(40))
    assert (calls[3]["request"]["model"], calls[3]["answer"]["content"]) == ("b", "<b>")


def test_in_a_notebook_it_loads_and_shows_as_a_table():
    run(model="<i>")

    async def cell():
        stored = synth_ai.load()
        return next(stored.rollouts()), stored._repr_html_()

    first, shown = asyncio.run(cell())
    assert first["seed"] == 0 and "<td>1.000</td>" in shown and "<i>" not in shown


@pytest.mark.slow
def test_raise_for_status_says_what_is_wrong():
    with pytest.raises(AssertionError, match=r"(?s)^The run is incomplete.*ZeroDivisionError"):
        run().raise_for_status()
    with pytest.raises(SynthError, match=r"^The official mean, 1, is under 2"):
        run(max_error_rate=0.1, fail_under=2).raise_for_status()
    assert run(max_error_rate=0.1).raise_for_status().status == "complete"


def test_a_run_that_was_not_stored_has_no_rows():
    with pytest.raises(SynthError, match="was not stored"):
        run(trace_db="none").rollouts()


@pytest.mark.slow
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_data_frame_takes_the_rows_as_they_are(library):
    need(importlib.util.find_spec(library), f"needs the `{library}` package")
    make = importlib.import_module(library).DataFrame

    def frame_of(rows):
        return make(rows) if library == "pandas" else make(list(rows), infer_schema_length=None)

    def judge(payload):
        return {"score": 1 / (payload["seed"] != 38), "reason": "late" * (payload["seed"] > 35)}

    result = run(repeats=4, judges={"j": judge})
    frame = frame_of(result.rollouts())
    assert (len(frame), frame["official_score"].sum()) == (160, 156)
    assert frame_of(result.calls())["input_tokens"].sum() == 1600


@pytest.mark.slow
def test_leaving_the_rows_early_is_quiet():
    run()
    code = (
        "from synth_ai import load\nfor _ in load().rollouts(): break\nnext(kept := load().calls())"
    )
    ended = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120
    )
    assert (ended.returncode, ended.stderr) == (0, "")
