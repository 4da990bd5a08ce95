import csv
import hashlib
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai.datasets.files import load_dataset
from synth_ai.datasets.formats import sources
from synth_ai.errors import DataError

ROWS = [
    {"prompt": 'Say "hi", twice;\n\nthen stop', "answer": "hi hi", "cluster": 10},
    {"prompt": "Café\u2028or\ttea?", "answer": 0, "cluster": 2},
    {"prompt": " 2 + 2", "answer": 4.5, "cluster": 2},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def as_csv(rows=ROWS, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def load(name, content, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_dataset(name, **options)


def essentials(dataset):
    return [(row.qid, row.prompt, row.answer, row.cluster) for row in dataset.rows]


SAVED_FORMS = {
    "plain.jsonl": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "lines.json": JSONL,
    "no-suffix": JSONL,
    "array.json": json.dumps(ROWS, indent=2),
    "array.jsonl": json.dumps(ROWS),
    "wrapped.json": json.dumps({"version": 1, "tags": ["a"], "data": ROWS}),
    "capitals.jsonl": JSONL.replace('"answer"', '"Answer"'),
    "plain.csv": as_csv(),
    "windows.CSV": "\ufeff" + as_csv().replace("\n", "\r\n"),
    "semicolons.csv": "sep=;\n" + as_csv(delimiter=";"),
    "tabs.txt": as_csv(delimiter="\t"),
    "quoted.csv": as_csv(quoting=csv.QUOTE_ALL),
    "header.csv": as_csv().replace("prompt,answer,cluster", "Prompt,ANSWER ,Cluster,,"),
    "titled.csv": "My questions,,\n\n" + as_csv() + ",,\n\n  \n",
}


@pytest.mark.parametrize("name", SAVED_FORMS)
def test_every_saved_form_gives_the_same_rows(name):
    dataset = load(name, SAVED_FORMS[name])
    assert essentials(dataset) == [
        (hashlib.md5(row["prompt"].encode()).hexdigest()[:12], *map(str, row.values()))
        for row in ROWS
    ]
    assert list(dataset.clusters) == ["2", "10"]
    assert dataset.hash == load("clean.jsonl", JSONL).hash


def test_the_hash_ignores_order_and_other_fields_but_not_content():
    def hash_of(rows):
        return load("d.json", json.dumps(rows)).hash

    assert hash_of(ROWS) == hash_of([{**row, "note": 1} for row in reversed(ROWS)])
    changed = [[{**ROWS[0], key: "x"}, *ROWS[1:]] for key in ("prompt", "answer", "cluster", "id")]
    assert len({hash_of(rows) for rows in [ROWS, *changed]}) == 5


def test_named_fields_an_id_and_one_cluster():
    content = "id,text,label,topic,question\n0,Hello,greet,talk,Short\n"
    [row] = load("d.csv", content, text_field="text", answer_field="Label").rows
    assert (row.qid, row.answer, row.cluster, row.question) == ("0", "greet", "0", "Short")
    assert row.chat() == [{"role": "user", "content": "Hello"}]
    assert row.fields["topic"] == "talk"
    options = {"text_field": "text", "answer_field": "label", "cluster_field": "label"}
    assert list(load("d.csv", content, **options).clusters) == ["greet"]


def test_a_chat_has_one_qid_however_it_is_written():
    chat = [{"role": "system", "content": "é"}, {"role": "user", "content": "Hi"}]
    reordered = [dict(reversed(message.items())) for message in chat]
    rows = [
        load("a.jsonl", json.dumps({"messages": chat, "answer": 1})).rows[0],
        load("b.jsonl", json.dumps({"prompt": reordered, "answer": 1})).rows[0],
        load("c.csv", as_csv([{"messages": json.dumps(chat), "answer": 1}])).rows[0],
    ]
    assert all(row.chat() == chat for row in rows)
    assert {row.prompt for row in rows} == {
        '[{"content":"é","role":"system"},{"content":"Hi","role":"user"}]'
    }


ROW = '{"id": 1, "prompt": "a", "answer": "b"}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.jsonl", ROW + "\n" + ROW.replace("1", '"1"'), "line 3: the id '1' is also on line 1"),
        ("d.json", f"[\n{ROW},\n{ROW}]", "line 4: the id '1' is also on line 2"),
        ("d.csv", "prompt,answer\na,1\na,2", "line 3: the same prompt is on line 2"),
        ("d.csv", 'prompt,answer\n"a\nb",1\nc, \n', "line 4: 'answer' is empty"),
        ("d.jsonl", '{"prompt": "a", "answer": NaN}', "line 1: 'answer' is empty"),
        ("d.jsonl", '{"prompt": "a", "answer": {"b": 1}}', "'answer' must be text or a number"),
        ("d.csv", "prompt;label\na;b", "no 'answer'.* 'prompt', 'label'; --answer-field"),
        ("d.csv", "text;label\na;b", "no 'prompt'.* 'text', 'label'; --text-field"),
        ("d.csv", "prompt,answer,cluster\na,1,\nb,2,x", "line 2: the row has no cluster"),
        ("d.csv", "prompt,answer\na, b,1", "line 2: the row has 3 cells but the header names 2"),
        ("d.csv", "prompt,answer,\na, b,1", "line 2: the row has 3 cells but the header names 2"),
        ("d.csv", 'prompt,answer\n"a,1\nb,2\n', "line 2: a quoted cell is not closed"),
        ("d.csv", "prompt,answer,answer\na,1,2", "line 1: two columns are named 'answer'"),
        ("d.csv", "prompt,Answer,ANSWER\na,1,2", "could be 'Answer' or 'ANSWER'"),
        ("d.jsonl", ROW + ROW[:-2] + "\n" + ROW, "line 2: not valid JSON"),
        ("d.json", f"[{ROW},", "before its array is closed"),
        ("d.jsonl", ROW + "3", "line 2: a row must be a JSON object"),
        ("d.jsonl", '{"messages": ["hi"], "answer": 1}', "line 1: the messages must be"),
        ("d.jsonl", '{"a":' * 201 + "1" + "}" * 201, "nested more than 200"),
        ("d.jsonl", "[" * 100_000, "nested more than 200"),
        ("d.jsonl", '{"answer": ' + "1" * 5000 + "}", "too many digits"),
        ("d.csv", "prompt,answer\né,1".encode("cp1252"), "line 2: the text is not UTF-8"),
        ("d.csv", "prompt,answer\n", "has no rows"),
        ("d.csv", "", "has no rows"),
        ("d.json", "[]", "has no rows"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_reported_with_its_line_and_cause(name, content, message):
    with pytest.raises(DataError, match=f"^{name}.*{message}"):
        load(name, content)


def test_a_named_cluster_field_must_exist():
    with pytest.raises(DataError, match=r"no 'topic'.*--cluster-field"):
        load("d.jsonl", JSONL, cluster_field="topic")


def test_the_row_limit(monkeypatch):
    monkeypatch.setattr(sources, "MAX_ROWS", 2)
    with pytest.raises(DataError, match="line 3: the file has more than the limit of 2 rows"):
        load("d.jsonl", JSONL)


def test_a_very_long_cell():
    assert len(load("d.csv", f"prompt,answer\n{'x' * 200_000},1").rows[0].prompt) == 200_000


def test_banking77_with_its_quoted_line_breaks(shared_data):
    path = shared_data / "banking77" / "test.csv"
    dataset = load_dataset(
        path, text_field="text", answer_field="category", cluster_field="category"
    )
    assert (len(dataset.rows), len(dataset.clusters)) == (3080, 77)


cells = st.text(st.sampled_from("ab ,;\t|\"'\n\\é\x00"), min_size=1).filter(str.strip)


@given(st.lists(cells, min_size=1, unique=True), cells, st.sampled_from(",;\t|"))
def test_csv_and_jsonl_agree_on_any_text(prompts, answer, delimiter):
    rows = [{"prompt": prompt, "answer": answer} for prompt in prompts]
    from_csv = load("d.csv", as_csv(rows, delimiter=delimiter))
    assert [row.prompt for row in from_csv.rows] == prompts
    assert essentials(from_csv) == essentials(load("d.jsonl", "\n".join(map(json.dumps, rows))))


@given(st.sampled_from(list(SAVED_FORMS)), st.integers(0, 200), st.integers(0, 9), cells)
def test_a_damaged_file_loads_or_is_refused_cleanly(name, start, length, patch):
    content = SAVED_FORMS[name]
    try:
        rows = load(name, content[:start] + patch + content[start + length :]).rows
    except DataError as error:
        assert str(error).startswith(name)
    else:
        assert all(row.prompt.strip() and row.answer and row.qid for row in rows)


@pytest.mark.parametrize("twin", ["Caf\u00e9", "cafe\u0301", "caf\u00e9."])
def test_clusters_that_look_alike_stay_apart_with_a_warning(twin, tmp_path, caplog):
    path = tmp_path / "rows.csv"
    path.write_text(f"prompt,answer,cluster\na,1,caf\u00e9\nb,2,{twin}\n", encoding="utf-8")
    assert len(load_dataset(path).clusters) == 2
    assert "count as two clusters" in caplog.text and "line 3" in caplog.text
