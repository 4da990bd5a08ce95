"""Specs, protocols and records that break a rule, and files as people save them."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synth_ai.errors import DataError
from synth_ai.paired.documents import parse, pretty
from synth_ai.paired.protocol import Protocol, freeze_file, load_protocol, verify
from synth_ai.paired.records import RecordReader, validated
from synth_ai.paired.rules import BrokenRule
from synth_ai.paired.terminal import report_lines
from tests.paired.designs import CASES, load, places, read_lines, report_of, spec, with_value
from tests.support import run_cli

SPEC, PROTOCOL = load("complete", "spec.json"), load("complete", "protocol.json")
RECORDS = read_lines(CASES / "complete" / "records.jsonl")
METRIC = ("tasks", 0, "artifact_metrics", 0)

EDGES = [..., None, True, 0, -1, 2.0, 1e308, 10**400, float("inf"), "", " ", "\ud800", [], {}, [[]]]
VALUES = st.sampled_from(EDGES) | st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)


def damaged(document):
    where = st.sampled_from(list(places(document)))
    return st.builds(lambda place, value: with_value(document, place, value), where, VALUES)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (["repeats"], 1, "`repeats` must be an integer from 2 to 100, not 1"),
        (["repeats"], 2.0, "`repeats` must be an integer"),
        (["seed"], True, "`seed` must be an integer"),
        (["seed"], 2**32, "`seed` must be an integer from 0 to 4,294,967,295"),
        (["id"], " \u3000", "`id` must be text of 1 to 200 characters that is not blank"),
        (["id"], "🦓" * 201, "a text of 201 characters"),
        (["knowledge_sha256"], "A" * 64, "`knowledge_sha256` must be a SHA-256 hash"),
        (["knowledge_sha256"], "a" * 64 + "\n", "`knowledge_sha256` must be a SHA-256 hash"),
        (["id"], "\x1c", "`id` must be text of 1 to 200 characters that is not blank"),
        (["model"], {"nome": "a"}, "`model.nome` is not allowed; the keys are provider, name,"),
        (["tasks", 0], {"id": "a", "promt": "b"}, "prompt` is required (is `promt` meant?)"),
        ([*METRIC, "criteria", "value"], "\ud800", 'or more, not "\\ud800"'),
        (["model", "extra"], 1, "`model.extra` is not allowed"),
        (["model", "parameters", "x"], [1e999], "`model.parameters.x[0]` is too large a number"),
        (["tasks"], SPEC["tasks"][:1] * 101, "`tasks` must be a list of 1 to 100 items"),
        (["tasks", 1, "id"], "speed-up-query", "`tasks[1].id` must be unique"),
        (["tasks", 2, "prompt"], ..., "`tasks[2].prompt` is required"),
        (["tasks", 2, "prompt"], "\ud800", "`tasks[2].prompt` holds a lone surrogate"),
        (METRIC[:-1], [], "`tasks[0].artifact_metrics` must be a list of 1 to 16"),
        ([*METRIC, "id"], "naïve", "[0].id` must be 1 to 100 ASCII letters"),
        ([*METRIC, "unit"], "bytes", "[0].unit` must be `ms` or `s`"),
        ([*METRIC, "criteria", "value"], -1, "[0].criteria.value` must be a finite number of 0"),
        ([*METRIC, "criteria_sha256"], None, "[0].criteria_sha256` must be that of `criteria`"),
    ],
)
def test_an_invalid_spec_is_told_the_field_and_the_rule(place, value, message):
    with pytest.raises(BrokenRule) as raised:
        Protocol(with_value(SPEC, place, value))
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("place", "value", "field"),
    [
        (["version"], True, "version"),
        (["version"], 1.0, "version"),
        (["note"], "", "note"),
        (["seed"], 8, "execution_order[0]"),
        (["tasks", 1, "prompt"], "Easier.", "tasks[1].prompt_sha256"),
        (["model", "parameters", "max_tokens"], 2048.0, "protocol_sha256"),
        (["execution_order", 23], ..., "execution_order"),
    ],
)
def test_a_changed_protocol_is_refused(place, value, field):
    with pytest.raises(BrokenRule, match=f"^`{re.escape(field)}"):
        verify(with_value(PROTOCOL, place, value))


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (["wall_ms"], 10**400),
        (["wall_ms"], True),
        (["artifact_metrics", 0, "value"], "\ud800"),
        (["artifacts"], None),
        (["artifact_metrics"], None),
        (["retrieval", "latencies_ms"], [0] * 10_001),
        (["retrieval", "hit"], 1),
        (["token_usage", "worker", "cached_input_tokens"], 714),
        (["token_usage", "worker", "reasoning_tokens"], 0),
        (["token_usage", "worker", "input_tokens"], ...),
        (["conditions", "artifact_metrics_sha256"], None),
        (["artifact_metrics", 1, "value"], 20480.0),
        (["artifact_metrics", 1, "id"], "query_ms"),
        (["artifact_metrics", 0, "evidence_sha256"], None),
        (["note"], "\udfff"),
    ],
)
def test_an_invalid_record_is_told_the_field(place, value):
    with pytest.raises(BrokenRule) as raised:
        validated(with_value(RECORDS[0], place, value))
    assert list(raised.value.place) == place


@pytest.mark.slow
@settings(max_examples=300)
@given(damaged(SPEC))
def test_any_spec_is_refused_by_a_rule_or_freezes_to_what_verifies(changed):
    try:
        protocol = Protocol(changed)
    except BrokenRule as error:
        assert error.place
    else:
        assert verify(parse(pretty(protocol.document).decode())).sha256 == protocol.sha256


@pytest.mark.slow
@given(damaged(PROTOCOL))
def test_a_protocol_verifies_only_if_it_is_unchanged(changed):
    try:
        verify(changed)
    except BrokenRule as error:
        assert error.place
    else:
        assert changed == PROTOCOL


RUNNER = {"status": "timeout", "schedule_position": 1, "reported_cost": RECORDS[0]["cost"]}


@pytest.mark.slow
@given(damaged(RECORDS[0] | {"runner": RUNNER | {"concurrency": 1}}))
def test_any_record_gives_a_report_in_strict_json_and_in_text(changed):
    report = report_of(Protocol(SPEC), [changed, *RECORDS[1:]])
    assert json.loads(pretty(report)) == report
    assert report["compatible_pairs"] in (11, 12) or report["duplicate_slots"]
    assert "\n".join(report_lines(report)).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b'{"a": 1,\n"a": 2}', "`a` is given twice"),
        (b'{"a": NaN}', "NaN is not a JSON number"),
        (b'{\n"a": 1,\n}', "Remove the comma|trailing comma"),
        (b"```json\n{}\n```", "Markdown fence"),
        ("{“a”: 1}".encode(), "straight double quotes"),
        ('{"a": "é"}'.encode("latin-1"), "not UTF-8"),
        (b"[" * 101 + b"]" * 101, "nested more than 100"),
        (b"[" * 100_000, "nested more than 100"),
        (b" " * (20 * 2**20 + 1), "limit of 20 MiB"),
        (json.dumps(SPEC).encode(), "paired freeze"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_told_why(content, message):
    Path("protocol.json").write_bytes(content)
    with pytest.raises(DataError, match=message):
        load_protocol(Path("protocol.json"))


@pytest.mark.slow
def test_a_protocol_too_large_to_be_read_again_is_not_frozen():
    large = spec([str(number) for number in range(100)], repeats=100)
    for task in large["tasks"]:
        task["prompt"] = task["acceptance_criteria"] = "x" * 100_000
    Path("spec.json").write_text(json.dumps(large))
    with pytest.raises(DataError, match="would freeze to more than the limit"):
        freeze_file(Path("spec.json"))


def test_a_misspelt_key_gets_a_warning():
    misspelt = with_value(spec(), ["tasks", 1, "artifact_metric"], [])
    Path("spec.json").write_text(json.dumps(misspelt), encoding="utf-8-sig")
    warning = run_cli("paired", "freeze", "--spec", "spec.json", "--output", "frozen.json").stderr
    assert "tasks[1]: unknown key `artifact_metric`" in warning and "`artifact_metrics`?" in warning


def read(content):
    Path("records.jsonl").write_bytes(content)
    reader = RecordReader(Path("records.jsonl"))
    return list(reader), reader.torn_line


def test_records_are_split_on_newlines_only():
    content = '\ufeff{"a": "x\u2028y\x85"}\r\n\r\n  \n{"b": 1}'.encode()
    assert read(content) == ([{"a": "x\u2028y\x85"}, {"b": 1}], None)


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_a_last_line_cut_anywhere_is_reported_and_left_out(ensure_ascii):
    record = {"text": 'é🦓\\" ', "values": [False, None, -1.5e-7, {"a": {}}]}
    line = json.dumps(record, ensure_ascii=ensure_ascii).encode()
    for length in range(1, len(line)):
        assert read(b"{}\n" + line[:length]) == ([{}], 2), line[:length]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{}\n{"a": \n{}\n', "line 2: not valid JSON"),
        (b'{}\n\n{"a": NaN}', "line 3: not valid JSON: NaN"),
        (b'{"a": 1,, "b": "to the end"}', "line 1: not valid JSON"),
        (b"{}\r{}\r", "one whole record on each line"),
        (b'[\n{"a": 1}\n]', "one whole record on each line"),
        (b"{}\n" * 20_001, "line 20001: over the limit of 20,000 records"),
        (b"{" + b" " * 2**25, "32 MiB a line"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_bad_line_stops_the_report_with_its_number(content, message):
    with pytest.raises(DataError, match=message):
        read(content)
