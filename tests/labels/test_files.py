"""The files that carry labels out and back."""

import json
from pathlib import Path

import pytest

from tests.labels.essays import give, rows_of, run, sample, save
from tests.support import run_cli


def stored(*flags):
    rows = rows_of(run_cli("labels", "export", *flags).stdout)
    return [(int(row["seed"]), float(row["label"])) for row in rows]


@pytest.mark.slow
def test_a_sample_is_blind_and_never_draws_a_rollout_twice():
    run("--repeats", 2, models=["plain", "sly"], seeds="0-9")
    run_cli("labels", "sample", "--count", 15, "--output", "sample.csv")
    first = rows_of(Path("sample.csv").read_text())
    assert " ".join(first[0]) == "run arm seed repeat prompt conversation completion label"
    assert all(row["prompt"] == f"Topic {row['seed']}" and not row["label"] for row in first)
    drawn = [(row["arm"], row["seed"], row["repeat"]) for row in first + sample(100)]
    assert len(set(drawn)) == len(drawn) == 40
    assert "no scored rollout left" in run_cli("labels", "sample", expect=1).stderr


def test_a_reply_is_no_formula():
    run(seeds="0", script="=1+1")
    assert sample(1)[0]["completion"] == "'=1+1"


@pytest.mark.slow
def test_labels_are_read_however_they_were_typed_and_saved():
    run(seeds="0-9")
    typed = ["Yes", " FAIL ", "TRUE", "false", "pass", "no", "0,5", "1.0", "", " "]
    expected = list(enumerate([1, 0, 1, 0, 1, 0, 0.5, 1]))
    rows = [{"Seed": seed, "notes": "a\nb; é", " Label": each} for seed, each in enumerate(typed)]
    for delimiter, encoding in ((",", "utf-8-sig"), (";", "utf-8"), ("\t", "utf-8")):
        save(rows, delimiter=delimiter)
        Path("saved.csv").write_text(Path("labels.csv").read_text(), encoding, newline="\r\n")
        said = run_cli("labels", "import", "saved.csv").stdout
        assert "2 blank" in said and ("8 new labels" in said or "8 as before" in said)
        assert stored("--history") == expected
    lines = [{"seed": 8, "label": True}, {"seed": 9, "label": None}]
    Path("more.jsonl").write_text("\n".join(map(json.dumps, lines)))
    run_cli("labels", "import", "more.jsonl")
    assert stored() == [*expected, (8, 1)]


@pytest.mark.slow
def test_bad_rows_are_named_and_nothing_is_imported():
    run(models=["plain", "sly"], seeds="0-3")
    bad = {
        "'maybe' is not a number": {"label": "maybe"},
        "'nan' is not a number": {"label": "nan"},
        "has no seed 99": {"seed": 99},
        "'x' is not a whole number": {"seed": "x"},
        "no arm 'other'": {"arm": "other"},
        "names no arm": {"arm": ""},
        "has no repeat 1": {"repeat": 1},
        "another label in line 2": {"label": 0},
    }
    good = {"arm": "sly", "seed": 0, "repeat": 0, "label": 1}
    said = give([good, *(good | each for each in bad.values())], expect=1).stderr.splitlines()
    for number, (line, cause) in enumerate(zip(said, bad, strict=False), 3):
        assert f"line {number}" in line and cause in line
    assert said[8:] == ["Nothing was imported."] and stored() == []


@pytest.mark.slow
def test_a_label_belongs_to_the_run_that_was_read():
    run("--name", "first", seeds="0-9")
    rows = sample(5)
    run("--name", "second", seeds="0-9")
    assert "belongs to the reply" in give(rows, "--run", "second", expect=1).stderr
    give(rows)
    assert (len(stored("first")), stored("second")) == (5, [])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_changed_label_keeps_the_old_and_an_export_imports_as_it_is(name):
    run(seeds="0-9")
    give([{"seed": 3, "label": 1}], "--by", "first")
    assert "1 changed" in give([{"seed": 3, "label": 0}], "--by", "second").stdout
    history = rows_of(run_cli("labels", "export", "--history").stdout)
    assert [(row["label"], row["by"]) for row in history] == [("1", "first"), ("0", "second")]
    assert history[0]["at"] <= history[1]["at"] and stored() == [(3, 0)]
    run_cli("labels", "export", "--output", name)
    assert "1 as before" in run_cli("labels", "import", name).stdout


@pytest.mark.slow
def test_a_file_with_labels_that_are_not_imported_is_not_written_over():
    run(seeds="0-9")
    save(sample(4))
    before = Path("labels.csv").read_bytes()
    for command in ("sample", "export"):
        said = run_cli("labels", command, "--output", "labels.csv", expect=1).stderr
        assert "not imported" in said and Path("labels.csv").read_bytes() == before
    run_cli("labels", "import", "labels.csv")
    assert "Drew 6" in run_cli("labels", "sample", "--output", "labels.csv").stderr
