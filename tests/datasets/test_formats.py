"""Parquet, gzip, several files, no header, nested fields, and fields found by their names."""

import datetime
import decimal
import gzip
import json
import logging
import sys
from pathlib import Path

import pytest

from synth_ai import SynthError
from synth_ai.datasets.files import load_dataset
from synth_ai.datasets.formats import sources
from synth_ai.datasets.formats.parquet import ParquetTable
from synth_ai.datasets.settings import load_dataset_app
from tests.bench.driving import ROWS, write_rows
from tests.support import need


@pytest.fixture
def pyarrow():
    try:
        import pyarrow.parquet
    except ImportError:
        need(False, "needs the parquet extra")
    return pyarrow


def write_parquet(pyarrow, rows, name="d.parquet", schema=None):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, schema), name)
    return name


def dataset_at(path, **table):
    return load_dataset_app({"path": path, **table}, None)[0].config.app_state["dataset"]


def test_parquet_and_gzip_give_the_rows_of_jsonl(pyarrow):
    rows = [row | {"choices": {"text": ["x", "y"], "label": ["A", "B"]}} for row in ROWS]
    rows = [row | {"answer": "B", "tags": [{"name": "t"}]} for row in rows]
    plain = load_dataset(write_rows(rows))
    Path("d.jsonl.gz").write_bytes(gzip.compress(Path("sums.jsonl").read_bytes()))
    for name in ("d.jsonl.gz", write_parquet(pyarrow, rows), write_parquet(pyarrow, rows, "d")):
        dataset = load_dataset(name)
        assert (dataset.hash, [row.fields for row in dataset.rows]) == (plain.hash, rows)
    assert load_dataset_app({"path": "d.jsonl.gz"}, None)[1]["name"] == "d"


def test_parquets_own_types_become_plain_values(pyarrow, caplog):
    types = {
        "prompt": (pyarrow.string(), "?", "?"),
        "answer": (pyarrow.float32(), 0.1, 0.1),
        "half": (pyarrow.float16(), 0.1, 0.1),
        "list": (pyarrow.list_(pyarrow.float32()), [0.1, None], [0.1, None]),
        "struct": (pyarrow.struct({"x": pyarrow.float32()}), {"x": 0.1}, {"x": 0.1}),
        "floats": (pyarrow.map_(pyarrow.string(), pyarrow.float32()), [("a", 0.1)], {"a": 0.1}),
        "day": (pyarrow.date32(), datetime.date(2024, 1, 2), "2024-01-02"),
        "price": (pyarrow.decimal128(4, 2), decimal.Decimal("1.50"), "1.50"),
        "gap": (pyarrow.float64(), float("nan"), None),
        "image": (pyarrow.binary(), b"\xff", None),
        "map": (pyarrow.map_(pyarrow.string(), pyarrow.int8()), [("a", 1)], {"a": 1}),
    }
    schema, written, read = ({name: each[n] for name, each in types.items()} for n in range(3))
    name = write_parquet(pyarrow, [written], schema=pyarrow.schema(schema.items()))
    assert load_dataset(name).rows[0].fields == read
    assert "`image` looks like an image" in caplog.text


@pytest.mark.parametrize("wrap", [str, lambda text: [text], lambda text: {"inner": [text]}])
def test_the_size_limit_holds_for_a_text_that_parquet_stores_once(pyarrow, monkeypatch, wrap):
    name = write_parquet(pyarrow, [{**row, "note": wrap("x" * 10_000)} for row in ROWS])
    monkeypatch.setattr(sources, "MAX_BYTES", 50_000)
    with pytest.raises(SynthError, match=r"past the limit of .* unpacked"):
        load_dataset(name)


def test_texts_that_share_their_start_are_not_unpacked_far_past_the_limit(pyarrow):
    table = pyarrow.table({"note": ["x" * 1000] * 5000})
    pyarrow.parquet.write_table(
        table, "d", use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
    )
    counted = ParquetTable(Path("d"), Path("d").read_bytes()).unpacked_bytes(100_000)
    assert 100_000 < counted < 500_000


def test_a_page_that_fails_its_checksum_is_refused(pyarrow):
    table = pyarrow.table({"prompt": ["What is 1 + 1?"], "answer": [2]})
    pyarrow.parquet.write_table(table, "d.parquet", compression="none", write_page_checksum=True)
    Path("d.parquet").write_bytes(Path("d.parquet").read_bytes().replace(b"1 + 1", b"1 + 7"))
    with pytest.raises(SynthError, match=r"cannot be read as Parquet.*checksum"):
        load_dataset("d.parquet")


def test_the_limits_hold_after_unpacking_and_over_all_files(monkeypatch):
    monkeypatch.setattr(sources, "MAX_BYTES", 600)
    Path("d.jsonl.gz").write_bytes(gzip.compress(b" " * 10_000))
    for path in ("d.jsonl.gz", [write_rows(name="a.jsonl"), write_rows(name="b.jsonl")]):
        with pytest.raises(SynthError, match="past the limit"):
            dataset_at(path)


def test_a_damaged_file_is_named(pyarrow):
    whole = Path(write_parquet(pyarrow, ROWS)).read_bytes()
    for name, content, message in (
        ("d.parquet", whole[:-20], "cannot be read as Parquet"),
        ("d.parquet", whole[:4] + bytes(60) + whole[64:], "cannot be read as Parquet"),
        ("d.csv.gz", gzip.compress(b"prompt,answer\n" * 50)[:-12], "cannot be unpacked"),
    ):
        Path(name).write_bytes(content)
        with pytest.raises(SynthError, match=f"{name} {message}"):
            load_dataset(name)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    Path("d.parquet").write_bytes(b"PAR1\xff\xfePAR1")
    with pytest.raises(SynthError, match="needs the parquet extra"):
        load_dataset("d.parquet")


@pytest.mark.parametrize("path", ["data", "data/*.*s*", ["data/a.jsonl", "data/b.csv.gz"]], ids=str)
def test_several_files_are_one_dataset_with_their_names_as_a_field(path):
    Path("data").mkdir()
    write_rows([{"id": 0, "prompt": "1 + 1", "answer": 2}], "data/a.jsonl")
    Path("data/b.csv.gz").write_bytes(gzip.compress(b"id;prompt;answer\n0;2 + 2;4"))
    for other in ("README.md", ".hidden.csv"):
        Path("data", other).write_text("no rows")
    dataset = dataset_at(path, cluster_field="file")
    assert [(row.qid, row.cluster) for row in dataset.rows] == [("a/0", "a"), ("b/0", "b")]


def test_shards_keep_the_ids_of_the_whole_and_a_fault_names_its_file():
    shards = [write_rows(ROWS[:3], "a.jsonl"), write_rows(ROWS[3:], "b.jsonl")]
    assert dataset_at(shards).hash == dataset_at(write_rows()).hash
    write_rows([{"prompt": "?"}], "b.jsonl")
    with pytest.raises(SynthError, match=r"b\.jsonl, line 1: the row has no 'answer'"):
        dataset_at(shards)
    with pytest.raises(SynthError, match="twice"):
        dataset_at(["a.jsonl", "./a.jsonl"])


def test_folders_below_are_read_only_by_a_pattern():
    for subject, row in zip(("law", "art"), ROWS, strict=False):
        Path("data", subject).mkdir(parents=True)
        write_rows([row], f"data/{subject}/test.jsonl")
    with pytest.raises(SynthError, match="pass a pattern"):
        dataset_at("data")
    names = [row.fields["file"] for row in dataset_at("data/*/test*").rows]
    assert names == ["art/test", "law/test"]


@pytest.mark.parametrize(
    "content",
    [
        '"1, 2",3\n[x],4\n',
        "\ufeff1, 2;3\r\n\r\n[x];4",
        "\n1, 2\t3\n[x]\t4\t\n",
        'Prompt,Answer\n"1, 2",3\n[x],4',
    ],
)
def test_a_csv_file_with_no_header(content):
    Path("d.csv").write_bytes(content.encode())
    rows = dataset_at("d.csv", columns="prompt, answer").rows
    assert [(row.prompt, row.answer) for row in rows] == [("1, 2", "3"), ("[x]", "4")]


def test_columns_that_do_not_fit_are_refused():
    Path("d.csv").write_text("a,x,1\nb,2\n")
    for path, table, message in (
        ("d.csv", {}, "If the file has no header, name its --columns"),
        (
            "d.csv",
            {"columns": "prompt,x,answer"},
            "line 2: the row has 2 cells but --columns names",
        ),
        (write_rows(), {"columns": "prompt,answer"}, "is JSON"),
    ):
        with pytest.raises(SynthError, match=message):
            dataset_at(path, **table)


def test_nested_fields_by_a_dotted_name():
    row = {"q": {"Stem": "Who?"}, "answers": {"text": ["Ann", "Anne"]}, "a.b": "x", "a": {"b": "y"}}
    table = {"text_field": "q.stem", "cluster_field": "a.b"}
    for name, golds in (("answers.text", ("Ann", "Anne")), ("answers.text.1", ("Anne",))):
        [read] = dataset_at(write_rows([row]), answer_field=name, **table).rows
        assert (read.prompt, read.golds, read.cluster) == ("Who?", golds, "x")


def test_a_list_of_golds_in_a_csv_cell_is_one_only_for_text():
    Path("d.csv").write_text('prompt,answer\n?,"[""Rome"", ""Roma""]"')
    assert "Roma" in dataset_at("d.csv").rows[0].golds
    assert "Roma" not in dataset_at("d.csv", grader="exact").rows[0].golds
    with pytest.raises(SynthError, match="is a list, and the grader 'number' takes one"):
        dataset_at(write_rows([{"prompt": "?", "answer": [1, 2]}]), grader="number")


@pytest.mark.parametrize("name", ["question", "Problem", "input"])
def test_a_lone_field_is_the_prompt_and_said_to_be(name, caplog):
    caplog.set_level(logging.INFO, "synth_ai")
    assert load_dataset(write_rows([{name: "?", "answer": 1}])).rows[0].prompt == "?"
    assert f"Taking `{name}` as the prompt" in caplog.text
    with pytest.raises(SynthError, match="no 'prompt'"):
        load_dataset(write_rows([{"question": "?", "input": "!", "answer": 1}]))


@pytest.mark.parametrize(
    ("more", "warning"),
    [
        ({"Body": "Tom has 3."}, "--template '{{ Body }} {{ prompt }}'"),
        ({"meta": {"passage": "Tom"}}, "`meta.passage` looks like part of the question"),
        ({"A": "x", "B": "y"}, "--choices-field 'A,B'"),
        ({"context": "How  many?", "passage": "", "question": "Short", "source": "x"}, None),
    ],
    ids=json.dumps,
)
def test_a_part_of_the_question_that_is_not_sent_gets_a_warning(more, warning, caplog):
    load_dataset(write_rows([{"prompt": "Well: How many?", "answer": "A", **more}]))
    assert warning in caplog.text if warning else "will not see" not in caplog.text
