"""The small functions that apps import."""

import enum
import json
import os
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import synth_ai.task as task
from synth_ai.task import tracing_utils
from synth_ai.task.apps import TaskAppEntry, TaskAppRegistry
from synth_ai.task.contracts import RolloutMode

IMPORTS = {
    "task.contracts": "RolloutRequest RolloutResponse RolloutMetrics TaskInfo RubricCriterion",
    "task.server": "TaskAppConfig create_task_app run_task_app ProxyConfig RubricBundle "
    "prepare_for_groq inject_system_hint",
    "task.apps": "ModalDeploymentConfig TaskAppEntry register_task_app registry",
    "task.auth": "is_api_key_header_authorized allowed_environment_api_keys",
    "tracing_v3": "SessionTracer SessionTrace SessionTimeStep TimeRecord BaseEvent RuntimeEvent "
    "EnvironmentEvent SessionEventMarkovBlanketMessage SessionMessageContent",
    "task": " ".join(task.__all__),
}


@pytest.mark.parametrize("module", IMPORTS)
def test_the_imports_of_0_2_17_work(module):
    loaded = import_module(f"synth_ai.{module}")
    assert [name for name in IMPORTS[module].split() if not hasattr(loaded, name)] == []


def test_to_jsonable_converts_what_apps_return():
    @dataclass
    class Point:
        x: tuple

    class Account(BaseModel):
        name: str = "a"
        hidden: str = Field("b", exclude=True)

    colour = enum.Enum("Colour", {"RED": "red"}).RED
    pairs = [
        (RolloutMode.EVAL, "eval"),
        ({colour: colour, 1: {2}, None: float("nan")}, {"red": "red", "1": [2], "None": None}),
        (Point((1, namedtuple("Pair", "a")(2))), {"x": [1, [2]]}),
        (Account(), {"name": "a"}),
        (task.DatasetInfo(size=3), {**task.DatasetInfo().model_dump(), "size": 3}),
        (SimpleNamespace(a=b"xy"), {"a": "<bytes len=2>"}),
        (datetime(2026, 1, 2, tzinfo=UTC), "2026-01-02T00:00:00+00:00"),
        (Path("a"), repr(Path("a"))),
        (int, "<class 'int'>"),
    ]
    assert [task.to_jsonable(given) for given, _ in pairs] == [wanted for _, wanted in pairs]


def test_to_jsonable_converts_numpy():
    np = pytest.importorskip("numpy")
    values = [np.float32(0.5), np.float64("nan"), np.int64(2), np.True_, np.str_("a"), np.zeros(3)]
    wanted = '[0.5, null, 2, true, "a", "<ndarray shape=(3,) dtype=float64>"]'
    assert json.dumps(task.to_jsonable(values)) == wanted


def test_only_a_real_cycle_is_circular():
    shared, looped, deep = {"a": 1}, [], 1
    looped.append(looped)
    assert task.to_jsonable([shared, shared, looped]) == [shared, shared, ["<circular type=list>"]]
    for _ in range(5000):
        deep = [deep]
    assert json.dumps(task.to_jsonable(deep)) == "[" * 33 + '"<max_depth type=list>"' + "]" * 33


leaves = st.none() | st.booleans() | st.integers() | st.text()
leaves |= st.floats(allow_nan=False, allow_infinity=False)


@pytest.mark.slow
@given(st.recursive(leaves, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=12))
def test_to_jsonable_leaves_json_as_it_is(value):
    assert json.dumps(task.to_jsonable(value)) == json.dumps(value)


@pytest.mark.parametrize(
    ("url", "wanted"),
    [
        ("http://h", "http://h/v1/chat/completions"),
        ("http://h/v1/?cid=1", "http://h/v1/chat/completions?cid=1"),
        ("http://h/x/chat", "http://h/x/chat/completions"),
        ("http://h/chat/completions", "http://h/chat/completions"),
        (None, "https://api.openai.com/v1/chat/completions"),
    ],
)
def test_inference_urls(url, wanted):
    assert task.normalize_inference_url(url) == wanted


def test_a_gpt_5_request_is_adapted_in_a_copy():
    tools = [{"type": "function", "function": {"name": "act"}}]
    payload = {"tools": tools, "temperature": 0, "top_p": 1, "max_tokens": 9, "reasoning": {}}
    assert task.prepare_for_groq("gpt-5-mini", payload) == {
        "tools": tools,
        "max_completion_tokens": 16000,
        "tool_choice": tools[0],
        "parallel_tool_calls": False,
    }
    assert len(payload) == 5


def test_a_hint_is_added_once():
    payload = {"messages": [{"role": "system", "content": "Play."}]}
    hinted = task.inject_system_hint(task.inject_system_hint(payload, "Be brief."), "Be brief.")
    assert hinted == {"messages": [{"role": "system", "content": "Play.\n\nBe brief."}]}
    assert payload["messages"][0]["content"] == "Play."


def test_rubrics_load_from_every_source():
    fields = {"version": "1", "criteria": [{"id": "a", "description": "A"}]}
    yaml = "version: '1'\ncriteria:\n  - {id: a, description: A}\n"
    Path("rubric.yaml").write_text("\ufeff" + yaml)
    for source in (fields, json.dumps(fields), yaml, "rubric.yaml", Path("rubric.yaml")):
        assert task.load_rubric(source) == task.Rubric(**fields)
    with pytest.raises(ValueError, match=r"missing\.yaml"):
        task.load_rubric("missing.yaml")
    with pytest.raises(ValueError, match="same id"):
        task.load_rubric({**fields, "criteria": fields["criteria"] * 2})


def test_data_sets_load_once_for_each_split():
    spec = task.TaskDatasetSpec(id="d", name="D", version="1", splits=["a", "b"], default_split="a")
    registry, loads = task.TaskDatasetRegistry(), []
    registry.register(spec, lambda s: loads.append((s.version, s.default_split)) or len(loads))
    other = task.TaskDatasetSpec(id="d", name="D", splits=["b"], default_split="b")
    assert [registry.get(each) for each in ("d", spec, other, other)] == [1, 1, 2, 2]
    assert loads == [("1", "a"), ("1", "b")] and registry.list() == [spec]
    assert registry.ensure_split(spec, None) == "a"
    assert registry.ensure_split(task.TaskDatasetSpec(id="e", name="E"), None) == "default"
    assert registry.normalise_seed(-7, cardinality=5) == 2
    with pytest.raises(ValueError, match="no split 'c'"):
        registry.ensure_split(spec, "c")
    with pytest.raises(KeyError):
        registry.get("unknown")


def test_the_registry_keeps_the_first_entry_and_its_aliases():
    registry, first = TaskAppRegistry(), TaskAppEntry("a", "first", dict, aliases=["x"])
    registry.register(first)
    registry.register(TaskAppEntry("a", "second", dict))
    with pytest.raises(ValueError, match="'x' belongs to 'a'"):
        registry.register(TaskAppEntry("b", "", dict, aliases=["x"]))
    assert registry.get("x") is first and list(registry) == [first]
    with pytest.raises(KeyError):
        registry.get("b")


def test_tracing_variables(tmp_path):
    url = tracing_utils.resolve_tracing_db_url()
    assert url.startswith(f"sqlite+aiosqlite:///{tmp_path}/traces/task_app_traces_")
    assert (
        url.endswith(os.environ["SQLD_DB_PATH"]) and tracing_utils.resolve_tracing_db_url() == url
    )
    os.environ.update(SQLD_DB_PATH=str(tmp_path), TASKAPP_TRACING_ENABLED="Off")
    assert tracing_utils.resolve_tracing_db_url().endswith(f"{tmp_path}/dbs/default/data")
    assert not tracing_utils.tracing_env_enabled(default=True)
    assert tracing_utils.unique_sft_path("out", run_id="../../x").parent == Path("out")
