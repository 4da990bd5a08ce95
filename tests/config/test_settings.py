"""Flags and TOML files, as people write them."""

import logging
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synth_ai import SynthError
from synth_ai.config.arms import resolve_arms
from synth_ai.config.assignments import parse_assignments
from synth_ai.config.discovery import discover_config
from synth_ai.config.layers import KNOWN_KEYS, resolve_settings
from synth_ai.config.seeds import format_seeds, normalise_seeds, parse_seeds
from tests.support import cli_json, run_cli


@pytest.fixture(autouse=True)
def notices(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("synth_ai"), "propagate", True)
    caplog.set_level(logging.INFO, "synth_ai")


def settings_of(text, name="eval.toml", **flags):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return resolve_settings(path, flags)


def request_of(text, **flags):
    return resolve_arms(settings_of(text, **flags))[0].request(7, 0)


def test_every_key_of_0_2_17_reaches_the_request():
    request = request_of("""
        [eval]
        model = "outer"
        split = "test"
        concurrency = "3"
        max_turns = 2
        temperature = 0.1
        max_tokens = 5
        system_hint = "Be brief."
        return_trace = "no"
        trace_format = "full"
        env = {env_name = "game"}
        env_config = {difficulty = "hard"}
        policy = {policy_name = "react", temperature = 0.2, top_p = 0.5}
        policy_config = {model = "inner", top_p = 0.9}
    """)
    assert request["env"] == {
        "seed": 7,
        "env_name": "game",
        "config": {"split": "test", "index": 7, "difficulty": "hard"},
    }
    assert request["policy"] == {
        "policy_name": "react",
        "config": {
            "model": "inner",
            "policy_name": "react",
            "temperature": 0.2,
            "top_p": 0.9,
            "max_tokens": 5,
            "system_hint": "Be brief.",
            "max_llm_calls": 2,
        },
    }
    assert request["ops"] == ["agent", "env"] * 2
    assert request["record"] == {"return_trace": False, "trace_format": "full"}


def test_a_flag_beats_every_spelling_in_the_file():
    text = """
        policy_config = {model = "file", inference_url = "http://file/v1"}
        env_config = {split = "file"}
        metadata = ["a=1", "b=1"]
    """
    flags = {"model": ["flag"], "inference_url": "http://flag/v1", "split": "flag"}
    request = request_of(text, **flags)
    assert request["policy"]["config"] == {"model": "flag", "inference_url": "http://flag/v1"}
    assert request["env"]["config"]["split"] == "flag"
    assert settings_of(text, metadata=["b=2"]).metadata == {"a": "1", "b": "2"}


def test_a_flag_that_equals_the_default_still_beats_the_file(tiny):
    plan = cli_json("eval", "--dry-run", "--seeds", "0,1,2,3,4", "--concurrency", 1)
    assert (plan["seeds"], plan["settings"]["concurrency"]) == ([0, 1, 2, 3, 4], 1)


def test_set_reaches_any_depth_and_keeps_text_as_text():
    assignments = ["a.b=1", "a.c=true", "eval.d=0-9", "e=[1, 2]", "f=2024-01-01", 'p."gpt-4.1".i=2']
    assert parse_assignments(assignments) == {
        "a": {"b": 1, "c": True},
        "d": "0-9",
        "e": [1, 2],
        "f": "2024-01-01",
        "p": {"gpt-4.1": {"i": 2}},
    }


def test_the_three_forms_of_judges():
    def read(text):
        return [(j.name, j.callable, j.options) for j in settings_of(text).judges]

    assert read('[eval.judge]\nmodule = "m"\nweights = {a = 1}') == [
        ("judge1", "judge", {"weights": {"a": 1}})
    ]
    assert read("""
        [[eval.judges]]
        module = "m"
        [eval.judge.first]
        module = "m"
        function = "f"
        judge_timeout = 5
        timeout_s = 9
    """) == [("first", "f", {"timeout_s": 9}), ("judge2", "judge", {})]


def test_task_app_url_means_url_only_without_an_app(caplog):
    assert settings_of('task_app_url = "http://h"').url == "http://h"
    assert settings_of('task_app_url = "http://h"\napp_id = "a"').url is None
    assert "--url" in caplog.text


def test_a_path_is_tried_from_here_and_then_from_the_files_folder(tmp_path):
    text = 'env_file = ["a.env", "b.env"]'
    for name in ("a.env", "configs/a.env", "configs/b.env"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    found = settings_of(text, "configs/x.toml").env_file
    assert found == [str(tmp_path / "a.env"), str(tmp_path / "configs/b.env")]


def test_an_unknown_key_gets_a_warning_with_the_nearest(caplog):
    assert settings_of("[eval]\nconcurency = 4\n[eval.arms.a]\nmodle = 'x'").concurrency == 1
    assert "`concurency` is ignored. Did you mean `concurrency`?" in caplog.text
    assert "Did you mean `model`?" in caplog.text


def test_a_table_that_lost_its_eval_prefix_is_not_dropped_silently(caplog):
    settings_of("seeds = 3\n[eval]\nmodel = 'm'\n[[judges]]\npath = 'j.py'\n[filter]\ndb = 'x'")
    assert [record.message.split("`")[1] for record in caplog.records] == ["seeds", "judges"]


def test_a_file_saved_on_windows_reads_the_same():
    text = '[eval]\nmodel = "é"\nseeds = "0–3, 7,"\n'
    saved = text.replace("\n", "\r\n").encode("utf-8-sig")
    assert settings_of(saved) == settings_of(text)
    assert settings_of(text).seeds == "0-3,7"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model = m", r"eval.toml is not valid TOML.*line 1"),
        ("model = “m”", "curly quotes"),
        ('env_file = "C:\\Users\\me"', "backslashes"),
        ('model = "é"'.encode("utf-16"), "not UTF-8"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("```toml\nmodel = 'm'\n```", "came from Markdown"),
        ("[[eval]]", r"one table"),
        ('seeds = "5-1"', r"eval.toml: `seeds`: the range `5-1` descends"),
        ("seeds = [1.5]", "`1.5` is not a seed"),
        ("seeds = []", "no seed"),
        ('seeds = "0-99999999999"', "at most 10,000,000"),
        ("concurrency = 0", "`concurrency`: must be `auto` or"),
        ("timeout = nan", "`timeout`"),
        ('trace_format = "long"', "'compact', 'full' or 'structured'"),
        ('url = "localhost:8001"', "must start with http://"),
        ('metadata = "easy"', "not KEY=VALUE"),
        ("judge = {module = 'a', path = 'b'}", "exactly one of"),
        ("judges = [{module = 'a', name = 'x'}, {module = 'a', name = 'x'}]", "`x` is taken"),
        ("stop_when_decided = true", "needs something to compare"),
        ("prices.gpt-4.1 = {input = 1, output = 2}", r'quotes.*"gpt-4\.1"'),
        ("score_range = [1, 0]", r"\[lowest, highest\]"),
    ],
)
def test_bad_input_names_its_place_and_cause(text, message):
    with pytest.raises(SynthError, match=message):
        settings_of(text)


@pytest.mark.parametrize(
    ("judge", "message"),
    [
        ('path = "gone.py"', "no file"),
        ('module = "gone"', "No module named 'gone'"),
        ('path = "tiny_judges.py", callable = "lenght"', "Did you mean `length`?"),
        ('path = "tiny_judges.py", callable = "length", scal = 1', "'scal'"),
        ('path = "broken.py"', "broken.py, line 2: ZeroDivisionError"),
        ('builtin = "exakt"', "exact"),
    ],
)
def test_a_judge_that_does_not_load_ends_the_command_before_any_rollout(tiny, judge, message):
    Path("broken.py").write_text("\n1 / 0")
    Path("eval.toml").write_text(f"judge = {{{judge}}}")
    result = run_cli("eval", env={"TINY_LOG": "log"}, expect=1)
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert "rollout" not in Path("log").read_text()


def test_configs_are_discovered_in_order_and_another_apps_is_skipped(tiny):
    Path("configs").mkdir()
    Path("configs/eval_other.toml").write_text('app_id = "other"')
    assert discover_config(None) == Path("configs/eval_other.toml")
    assert discover_config("tiny-alias") == discover_config("tiny_app.py") == Path("tiny_eval.toml")
    assert discover_config("third") is None
    Path("eval.toml").write_text("")
    assert discover_config(None) == Path("eval.toml")


@given(st.lists(st.integers(-20, 20), min_size=1))
def test_seeds_survive_being_written_down(seeds):
    text = format_seeds(parse_seeds(seeds))
    assert [seed for part in parse_seeds(text) for seed in part] == seeds


@given(st.text("0123456789-–,+ al٣"))
def test_any_text_is_seeds_or_a_value_error(text):
    try:
        normal = normalise_seeds(text)
    except ValueError:
        return
    assert normalise_seeds(normal) == normal


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["path", "name", "model", "query", "a"]), inner)
    ),
    max_leaves=6,
)


@pytest.mark.slow
@settings(max_examples=1000)
@given(st.sampled_from(sorted(KNOWN_KEYS)), VALUES)
def test_any_value_of_any_key_is_used_or_refused_clearly(key, value):
    try:
        arms = resolve_arms(resolve_settings(None, {key: value}))
    except SynthError as error:
        assert str(error)
    else:
        assert arms[0].request(0, 0)["env"]["seed"] == 0
