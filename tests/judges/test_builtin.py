import json
from pathlib import Path

import pytest

from synth_ai.errors import ConfigError
from synth_ai.judges.builtin import make_builtin
from synth_ai.judges.inputs import JudgeContext
from tests.model_server import ModelServer

SCHEMA = {
    "type": "object",
    "properties": {"age": {"$ref": "#/$defs/age"}},
    "required": ["age"],
    "$defs": {"age": {"type": "number", "minimum": 0}},
}


def judged(name, completion, task=None, **options):
    return make_builtin(name, options, JudgeContext())({"completion": completion, "task": task})


@pytest.mark.parametrize(
    ("completion", "answer", "exact", "contains"),
    [
        (' "paris".\n', "Paris", True, True),
        ("It is PARIS", "Paris", False, True),
        ("0", 0, True, True),
        ("NYC", ["New York", "NYC"], True, True),
        ("<think>Paris?</think>Rome", "Paris", False, False),
        ("", "Paris", False, False),
    ],
)
def test_exact_and_contains(completion, answer, exact, contains):
    assert judged("exact", completion, {"answer": answer}, expected="answer") is exact
    assert judged("contains", completion, {"a": {"b": answer}}, expected="a.b") is contains


@pytest.mark.parametrize("name", ["exact", "contains"])
def test_case_can_matter(name):
    options = {"task": {"answer": "Paris"}, "expected": "answer", "case_sensitive": True}
    assert (judged(name, "Paris\n", **options), judged(name, "paris", **options)) == (True, False)


@pytest.mark.parametrize(
    ("completion", "task", "error"),
    [
        ("x", {"label": "x"}, "no value for 'answer' (its fields: label)"),
        ("x", None, "no value for 'answer'"),
        ("x", {"answer": " "}, "'answer' is empty"),
        (None, {"answer": "x"}, "no completion"),
    ],
)
def test_what_cannot_be_compared_is_an_error_and_not_a_score(completion, task, error):
    result = judged("contains", completion, task, expected="answer")
    assert result["score"] is None and error in result["error"]


def test_unfinished_thinking_is_no_answer():
    assert judged("contains", "<think>perhaps 12", {"a": 12}, expected="a")["score"] == 0


def test_regex_searches():
    assert judged("regex", "Total: 42 é\ud800", pattern=r"(?i)total: \d+ é") is True
    assert judged("regex", "Total: none", pattern=r"\d") is False


@pytest.mark.slow
def test_a_pattern_that_backtracks_is_ended_and_the_next_search_works():
    result = judged("regex", "a" * 100 + "!", pattern="(a+)+$")
    assert result == {"score": None, "error": "no result within 2 s of CPU time"}
    assert judged("regex", "aa", pattern="(a+)+$") is True


@pytest.mark.parametrize("schema", [SCHEMA, json.dumps(SCHEMA), "schema.json"])
def test_json_schema(schema):
    Path("schema.json").write_text(json.dumps(SCHEMA), encoding="utf-8-sig")
    assert judged("json_schema", '{"age": 3}', schema=schema) is True
    assert judged("json_schema", '```json\n{"age": 3}\n```\n', schema=schema) is True
    assert judged("json_schema", '{"age": -1}', schema=schema) == {
        "score": 0,
        "reason": "$.age: -1 is less than the minimum of 0",
    }


@pytest.mark.parametrize("text", ['Sure: {"age": 3}', '{"age": NaN}', "[" * 100_000], ids=len)
def test_what_is_not_json_scores_zero(text):
    result = judged("json_schema", text, schema=SCHEMA)
    assert result["score"] == 0 and result["reason"].startswith("Not JSON")


def test_a_remote_reference_is_never_fetched():
    with ModelServer() as server:
        remote = {"$ref": f"{server.origin}/schema.json"}
        with pytest.raises(ConfigError, match="Nothing is fetched"):
            judged("json_schema", "[1]", schema={"items": remote})
        # Under a keyword that JSON Schema does not know, it is found only when validating.
        result = judged("json_schema", "1", schema={"$ref": "#/other", "other": remote})
        assert result["score"] is None and "Unresolvable" in result["error"]
        assert server.connections == 0


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("exactt", {}, "Did you mean 'exact'"),
        ("bleu", {}, "Choose from exact, contains, regex, json_schema, llm"),
        ("exact", {}, "needs 'expected'"),
        ("exact", {"expect": "answer"}, "no option 'expect'. Did you mean 'expected'"),
        ("contains", {"expected": 4}, "'expected' .* must be text"),
        ("contains", {"expected": "a", "case_sensitive": "no"}, "must be true or false"),
        ("regex", {"pattern": "("}, "'pattern' .* is invalid"),
        ("json_schema", {"schema": {"type": "strng"}}, r"invalid at \$.type"),
        ("json_schema", {"schema": "{oops"}, "'schema' .* cannot be read"),
        ("json_schema", {"schema": {"$ref": "#/$defs/gone"}}, "not in the schema"),
    ],
)
def test_bad_options_are_refused_before_any_reply(name, options, message):
    with pytest.raises(ConfigError, match=message):
        make_builtin(name, options, JudgeContext())
