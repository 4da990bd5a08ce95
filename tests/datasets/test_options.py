"""Multiple choice: the forms of options and golds, and the files that must stay as they are."""

import csv
import hashlib
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai.datasets.files import load_dataset
from synth_ai.datasets.graders import fitting_grader
from synth_ai.datasets.wording import Wording, check_templates
from synth_ai.errors import DataError
from tests.bench.driving import write_rows

ASKED = "Prime?\n\nA. 4\nB. 7\nC. 9\n\nAnswer with the letter of the correct option."


def load(*rows, **settings):
    return load_dataset(write_rows(rows), **settings)


def question(choices, answer, prompt="Prime?"):
    return {"prompt": prompt, "choices": choices, "answer": answer}


@pytest.mark.parametrize(
    "choices",
    [
        *(["4", "7", "9"], [4, 7, 9, None], ["A)4", "B)7", "C)9"], ["(a) 4", "(b) 7", "(c) 9"]),
        *({"A": "4", "B": "7", "C": "9"}, {"c": 9, "a": 4, "b": 7}, {"1": 4, "2": 7, "3": 9}),
        {"text": ["4", "7", "9"], "label": ["A", "B", "C"]},
        [{"label": "A", "text": "4"}, {"label": "B", "text": "7"}, {"label": "C", "text": "9"}],
        *("A) 4 B) 7 C) 9", "a ) 4 , b ) 7 , c ) 9", "(A) 4\n(B) 7\n(C) 9", "4\n7\n9", "4 | 7 | 9"),
        *('["4", "7", "9"]', "['4', '7', '9']", "['4' '7'\n '9']", "{'A': 4, 'B': 7, 'C': 9}"),
    ],
    ids=str,
)
def test_every_form_of_options_gives_one_question(choices):
    [row], [plain] = load(question(choices, "B")).rows, load(question([4, 7, 9], "B")).rows
    assert (row.prompt, row.answer, row.qid) == (ASKED, "B", plain.qid)


def test_options_in_columns():
    Path("d.csv").write_text("Prime?,4,7,9,,opb\nEven?,1,3,5,6,D\n")
    names = ["opa", "opb", "opc", "opd"]
    rows = load_dataset("d.csv", columns=["question", *names, "answer"], choices_field=names).rows
    assert (rows[0].prompt, [row.answer for row in rows]) == (ASKED, ["B", "D"])


@pytest.mark.parametrize(
    ("golds", "form", "letters"),
    [
        (["b", "(C)"], None, "BC"),
        (["B) y", "z"], None, "BC"),
        ([0, 2], None, "AC"),
        (["1", "3.0"], None, "AC"),
        ([1, 2], "index0", "BC"),
        ([1, 2], "index1", "AB"),
        ([["x"], "Z."], None, "AC"),
    ],
)
def test_every_form_of_gold(golds, form, letters):
    rows = [question(["x", "y", "z"], gold, f"Q{n}") for n, gold in enumerate(golds)]
    assert "".join(row.answer for row in load(*rows, answer_form=form).rows) == letters


def test_labels_that_are_digits_are_no_index():
    rows = [
        question({"text": ["x", "y"], "label": list(labels)}, labels[0]) for labels in ("12", "AB")
    ]
    assert [row.answer for row in load(rows[0], rows[1] | {"prompt": "?"}).rows] == ["A", "A"]


def test_an_index_that_is_also_a_text_goes_by_the_rest_of_the_file():
    rows = [question(["1", "2", "3", "4"], 3), question(["x", "y"], 0)]
    assert [row.answer for row in load(*rows).rows] == ["D", "A"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([question(["x", "y", "z"], 1)], "--answer-form index0 or --answer-form index1"),
        ([question([3, 0, 9], 0)], "--answer-form text or --answer-form index0"),
        ([question(["x", "y"], "A"), question(["x", "z"], "C")], "line 2: the answer 'C' is not"),
        ([question(["x", "y"], 0), question(["x", "z"], 2)], "is not an index from"),
        ([question(["x", "y"], "x"), question(["x", "z"], "w")], "line 2: .* not an option's text"),
        ([question(["x", "", "z"], "A")], "option 2 is empty"),
        ([question("x, y, z", "A")], "cannot be split.*--choices-field none"),
        ([question(list(range(27)), "A")], "from 2 to 26 options"),
        ([question(["x", "y"], ["A", "B"])], "only one of the options"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused(rows, message):
    with pytest.raises(DataError, match=message):
        load(*rows)


@pytest.mark.parametrize(
    "row",
    [
        question(["4", "7"], "B", "Prime?\nA. 4\nB. 7"),
        question(["A)4", "B)7"], "7", "Prime? (A) $4$ (B) $7$"),
        question(["A", "B"], "B", "Prime? A) 4 B) 7"),
        question("AB", "B", "Prime? A) 4 B) 7"),
        question(["four", "seven"], 2, "Prime?\noption 1: four\noption 2: seven"),
        question(["good", "bad"], "bad", "Is it good or bad?"),
        {"prompt": "6 * 7", "options": {"temperature": 0, "top_p": 1}, "answer": 42},
    ],
    ids=str,
)
def test_a_file_that_worked_keeps_its_requests_ids_and_hash(row):
    dataset = load(row)
    assert dataset.rows[0].chat() == [{"role": "user", "content": row["prompt"]}]
    assert dataset.rows[0].qid == hashlib.md5(row["prompt"].encode()).hexdigest()[:12]
    assert dataset.hash == load({"prompt": row["prompt"], "answer": row["answer"]}).hash


def test_options_that_a_prompt_only_names_still_need_their_letters():
    [row] = load(question(["Io", "Europa"], "A", "Which is nearer, Europa or Io?")).rows
    assert "\nA. Io\nB. Europa\n" in row.prompt


def test_another_grader_leaves_the_options_out_and_says_so(caplog):
    assert load(question(["4", "7"], "7"), grader="number").rows[0].prompt == "Prime?"
    assert "`choices` is not sent to the model, since the grader is `number`" in caplog.text
    assert load(question(["4", "7"], "B"), choices_field=["none"]).rows[0].prompt == "Prime?"


def test_a_chat_gets_its_options_in_the_last_question():
    chat = [{"role": "system", "content": "Hi"}, {"role": "user", "content": "Prime?"}]
    [row] = load({"messages": chat, "options": [4, 7, 9], "answer": "B"}).rows
    assert row.chat() == [chat[0], {"role": "user", "content": ASKED}]


def test_a_question_that_recurs_is_distinct_by_its_options_and_a_copy_counts(caplog):
    rows = [question(["x", "y"], "A"), question(["y", "x"], "A")]
    assert len({row.qid for row in load(*rows).rows}) == 2 and not caplog.text
    assert len({row.qid for row in load(*rows, rows[0]).rows}) == 3
    assert "line 3: the same question is on line 1" in caplog.text


def test_a_gold_text_that_is_offered_twice_is_right_under_both_letters():
    assert load(question(["x1", "y1", "x1"], "x1")).rows[0].golds == ("A", "C")


texts = st.lists(st.text("xyz12 ,;'\"\n[", min_size=1).filter(str.strip), min_size=2, max_size=9)


@given(texts, st.data())
def test_any_options_are_all_shown_and_csv_agrees_with_jsonl(options, data):
    gold = data.draw(st.integers(0, len(options) - 1))
    [row] = load(question(options, gold), answer_form="index0").rows
    assert f"\n{row.answer}. {options[gold].strip()}\n" in row.prompt
    assert list(row.options.values()) == [option.strip() for option in options]
    for cell in (json.dumps(options), repr(options)):
        with open("d.csv", "w", newline="") as file:
            csv.writer(file).writerows([("prompt", "choices", "answer"), ("Prime?", cell, gold)])
        assert load_dataset("d.csv", answer_form="index0").rows[0].prompt == row.prompt


def test_a_row_without_options_among_others_gets_a_warning(caplog):
    load(question([4, 7], "B"), question([], "A", "Odd?\nA. 1\nB. 2"))
    assert not caplog.text
    load(question([4, 7], "B"), question([], "A", "Even?"))
    assert "line 2: the row has no options" in caplog.text


@pytest.mark.parametrize(
    ("template", "is_warned"),
    [
        ("{{prompt}}{% for c in choices %}\n{{loop.index}}. {{c}}{% endfor %}", True),
        ("{{prompt}}\nA. {{choices[1]}}\nB. {{choices[0]}}", True),
        ("{{prompt}}\nA. {{choices[0]}}\nB. {{choices[1]}}", False),
        ("Say: {{prompt}}", False),
    ],
)
def test_a_template_with_a_list_of_its_own_gets_a_warning(template, is_warned, caplog):
    check_templates(load(question([4, 7], "B")), [Wording(template)], "answer")
    assert ("lists the options in another way" in caplog.text) is is_warned


def test_formulas_that_would_be_graded_as_text_get_a_warning(caplog):
    assert fitting_grader(load({"prompt": "Root?", "answer": r"\sqrt{8}"})) == "text"
    assert "--grader math" in caplog.text
