"""`synth-ai filter`."""

import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest

from synth_ai.errors import SynthError
from synth_ai.export.filter import export_examples
from synth_ai.export.filter_settings import read_filter_settings
from synth_ai.store.database import open_database
from synth_ai.store.traces.derived import DerivedTrace, write_traces
from tests.support import FIXTURES, run_cli, strict_json

OLD = FIXTURES / "task-app" / "traces-0.2.17.db"


@pytest.fixture(autouse=True)
def old_database(isolated):
    shutil.copyfile(OLD, "old.db")


def export(keys="", db="old.db"):
    Path("f.toml").write_text(f"[filter]\ndb = '{db}'\noutput = 'out/chat.jsonl'\n{keys}")
    count = asyncio.run(export_examples(read_filter_settings(Path("f.toml"), None)))
    lines = [strict_json(line) for line in Path("out/chat.jsonl").read_text().splitlines()]
    assert count == len(lines)
    return lines


def seeds(keys="", **options):
    return [line["metadata"]["seed"] for line in export(keys, **options)]


def store(traces):
    async def write():
        async with open_database("new.db") as database:
            await database.write(write_traces, traces)

    asyncio.run(write())


def test_the_command_only_reads_a_0_2_17_file():
    Path("f.toml").write_text("[filter]\ndb = 'elsewhere.db'\noutput = 'out.jsonl'\nlimt = 1")
    result = run_cli("filter", "--config", "f.toml", "--trace-db", "old.db")
    assert result.stdout == "Wrote 6 examples -> out.jsonl\n" and "limit" in result.stderr
    assert json.loads(Path("out.jsonl").read_text().splitlines()[0]) == {
        "messages": [
            {"role": "user", "content": "What is 0 + 0?"},
            {"role": "assistant", "content": "0"},
        ],
        "metadata": {
            "session_id": "65ad9eb6-669f-4507-8513-6ac18a6f9283",
            "env_name": "tiny",
            "policy_name": None,
            "seed": 0,
            "total_reward": 1.0,
            "achievements_count": None,
            "model": "tiny-model",
            "created_at": "2026-12-25T16:17:12.188572+00:00",
        },
    }
    assert Path("old.db").read_bytes() == OLD.read_bytes()
    assert sorted(os.listdir()) == ["f.toml", "old.db", "out.jsonl"]


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ("min_official_score = 1", [0, 1, 3, 4]),
        ("max_official_score = '0'", [2, 5]),
        ("task_ids = ['sum-1', 'sum-5']\nsplits = 'train'\nmodels = []", [1, 5]),
        ("min_judge_scores = {length = 1}", [5]),
        ("max_judge_scores = {exact = 0.25, absent = 0}", [2, 5]),
        ("max_created_at = 2026-12-25T17:17:12.205851+01:00", [0, 1]),
        ("min_created_at = '2026-12-25 16:17:12.2'\nlimit = 2", [1, 2]),
        ("min_created_at = 2026-12-25\nmax_created_at = '1798215432.2'", [0]),
        ("offset = 3\nlimit = 2", [3, 4]),
    ],
)
def test_each_key_selects(keys, wanted):
    assert seeds(keys) == wanted


def test_a_seeded_shuffle_repeats_and_splits_cleanly():
    shuffle = "shuffle = true\nshuffle_seed = 1\n"
    order = seeds(shuffle)
    assert order != sorted(order) == list(range(6))
    assert seeds(shuffle + "limit = 4") + seeds(shuffle + "offset = 4") == order


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("min_judge_scores = {absent = 0}", "No stored conversation passes"),
        ("limit = 0", r"f\.toml: filter\.limit"),
        ("min_official_score = nan", r"filter\.min_official_score"),
        ("min_created_at = 'yesterday'", r"filter\.min_created_at: should be an ISO date"),
        ("shuffle_seed = 1", "needs shuffle"),
    ],
)
def test_a_failure_leaves_the_earlier_output(keys, message):
    export()
    before = Path("out/chat.jsonl").read_bytes()
    with pytest.raises(SynthError, match=message):
        export(keys)
    assert Path("out/chat.jsonl").read_bytes() == before and os.listdir("out") == ["chat.jsonl"]


def test_a_missing_or_empty_database_is_named():
    with pytest.raises(SynthError, match="no database"):
        export(db="new.db")
    store([])
    with pytest.raises(SynthError, match="holds no traces"):
        export(db="new.db")


def test_messages_are_paired_decoded_and_cleared_of_keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy-12345678")
    parts, final = [{"type": "text", "text": "see"}], '{"text": "an answer", "sure": true}'
    said = [
        ("system", "dropped"),
        ("user", {"role": "user", "content": parts}),
        ("assistant", {"payload": {"content": "inner"}}),
        ("user", "[1, 2]"),
        ("user", "1.50 \ud800 sk-dummy-12345678"),
        ("assistant", final),
        ("user", {"content_text": "bye"}),
    ]
    chat = [{"role": role, "content": content} for role, content in said]
    store(
        [
            DerivedTrace(None, "a", {"completion": final}, chat, 1, 1),
            DerivedTrace(None, "b", {"prompt": "P", "completion": "C"}, [], None, 1),
            DerivedTrace(None, "c", {}, [], None, 1),
        ]
    )
    assert [tuple(m["content"] for m in line["messages"]) for line in export(db="new.db")] == [
        (parts, "inner"),
        ("[1, 2]", final),
        ("1.50 \ud800 [redacted]", final),
        ("bye", "[no response recorded]"),
        ("P", "C"),
    ]


def test_many_pages_come_out_oldest_first():
    chat = [{"role": "user", "content": "Q"}]
    store(
        [
            DerivedTrace({"created_at": 1000 - n}, f"s{n}", {"eval_seed": n}, chat, n % 2, 1)
            for n in range(350)
        ]
    )
    assert seeds("min_official_score = 1", db="new.db") == list(range(349, 0, -2))
