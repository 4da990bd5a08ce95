"""Files made by the other implementation give the same here."""

import json
from pathlib import Path

import pytest

from synth_ai.paired.documents import fingerprint
from synth_ai.paired.protocol import execution_order
from tests.paired.designs import CASES, load, read_lines
from tests.support import cli_json, run_cli

NAMES = ["complete", "broken", "unknowns-unicode"]
PROSE = {"limitations", "reason", "analysis"}


def assert_same(found, expected, place="report"):
    if isinstance(expected, dict):
        assert found.keys() - expected.keys() <= PROSE, place
        for key in expected:
            assert_same(found[key], expected[key], f"{place}.{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{place}[{index}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=1e-9, rel=0), place
    else:
        assert (found, type(found) is bool) == (expected, type(expected) is bool), place


@pytest.mark.parametrize("case", NAMES)
def test_freezing_and_reporting_match(case):
    folder = CASES / case
    frozen = run_cli("paired", "freeze", "--spec", folder / "spec.json", "--output", "frozen.json")
    assert frozen.stderr == ""
    assert Path("frozen.json").read_bytes() == (folder / "protocol.json").read_bytes()
    files = ("--protocol", "frozen.json", "--records", folder / "records.jsonl")
    printed = cli_json("paired", "report", *files, "--output", "report.json")
    assert_same(printed, load(case, "report.json"))
    written = json.dumps(printed, indent=2, ensure_ascii=False) + "\n"
    assert Path("report.json").read_text(encoding="utf-8") == written


def test_the_protocols_own_vectors():
    assert fingerprint("é") == "f2886017e9c7abacf804b54d64787dce2b611c9544ba21f3affdd126a6e50086"
    assert (
        fingerprint({"b": 1.0, "a": [1e-5, None]})
        == "9a027bcb359740d248e2b035c1d1bbf25c7be0a88dbfbaa185c1027fa1be7d9c"
    )
    assert list(execution_order(["a", "b"], 2, 7))[::2] == [
        ("a", 2, "with_memory"),
        ("a", 1, "no_memory"),
        ("b", 1, "with_memory"),
        ("b", 2, "no_memory"),
    ]


def test_templates_carry_the_other_implementations_conditions_and_claim_nothing():
    protocol = ("--protocol", CASES / "complete" / "protocol.json")
    run_cli("paired", "template", *protocol, "--output", "blank.jsonl")
    keys = ("task_id", "repeat", "variant", "conditions", "condition_sha256", "protocol_sha256")
    ours, theirs = (
        [[record[key] for key in keys] for record in read_lines(path)]
        for path in ("blank.jsonl", CASES / "complete" / "records.jsonl")
    )
    assert ours == theirs
    report = cli_json("paired", "report", *protocol, "--records", "blank.jsonl")
    assert (report["invalid_records"], report["missing_pairs"]) == ([], [])
    assert report["compatible_pairs"] == 0
    assert report["artifact_metrics"]["unmatched_observations"] == []
    one = run_cli("paired", "template", *protocol, "--task", "dedupe", "--repeat", 2).stdout
    assert [json.loads(line)["repeat"] for line in one.splitlines()] == [2, 2]


def test_no_output_is_overwritten():
    folder = CASES / "complete"
    Path("taken").write_text("mine")
    Path("link").symlink_to("nowhere")
    protocol = ("--protocol", folder / "protocol.json")
    for output, *arguments in (
        ("taken", "freeze", "--spec", folder / "spec.json"),
        ("link", "template", *protocol),
        ("taken", "report", *protocol, "--records", "taken"),
        ("taken", "run", *protocol, "--adapter", "adapter.json"),
    ):
        assert "exists" in run_cli("paired", *arguments, "--output", output, expect=1).stderr
    assert Path("taken").read_text() == "mine" and not Path("nowhere").exists()
