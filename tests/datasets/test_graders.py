import csv
import json
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai.datasets.answers import opens_thinking
from synth_ai.datasets.files import load_dataset
from synth_ai.datasets.graders import Grade, Grader
from synth_ai.datasets.numeric import find_number
from synth_ai.errors import ConfigError, DataError
from tests.support import FIXTURES

CASES = list(map(json.loads, (FIXTURES / "datasets" / "answers.jsonl").read_bytes().splitlines()))
TEXT_GRADERS = ["integer", "number", "choice", "exact"]


@pytest.mark.parametrize("case", [case for case in CASES if case["grader"] != "math"], ids=str)
def test_recorded_verdicts(case):
    grader = Grader(case["grader"], case.get("rel_tol", 0))
    assert grader.grade(case["output"], case["gold"]).correct is case["correct"]
    assert grader.accepts_gold(case["gold"])


@pytest.mark.slow
def test_number_agrees_with_every_published_gsm8k_verdict(shared_data):
    dataset = load_dataset(shared_data / "gsm8k" / "test.jsonl", text_field="question")
    grader = Grader("number")
    grader.check_golds(dataset)
    golds = {row.prompt: row.answer for row in dataset.rows}
    assert all(grader.grade(gold, gold).correct for gold in golds.values())
    lines = (shared_data / "gsm8k" / "example_model_solutions.jsonl").read_bytes().splitlines()
    solutions = [
        (solution, golds[row["question"]])
        for row in map(json.loads, lines)
        for solution in row.values()
        if isinstance(solution, dict)
    ]
    assert len(solutions) == 5276
    assert [
        solution
        for solution, gold in solutions
        if grader.grade(solution["solution"], gold).correct != solution["is_correct"]
    ] == []


READABLE = {
    "It is 5!": "5",
    "The area is 25 m^2.": "25",
    "The area is 25 m².": "25",
    r"\boxed{25\ \text{cm}^2}": "25",
    r"\boxed{9.8 \, \mathrm{m \cdot s^{-2}}}": "9.8",
    r"\boxed{90^\circ}": "90",
    r"\boxed{12.5\%}": "12.5",
    r"\boxed{\$1,\!200}": "1200",
    r"\boxed{1\,200}": "1200",
    r"\boxed{x = -3}": "-3",
    r"\boxed{x_1 = 4}": "4",
    r"\boxed{- 3}": "-3",
    r"\boxed{\textbf{7}}": "7",
    r"\boxed{\frac12}": "1/2",
    r"\boxed{\tfrac{-1}{4}}": "-1/4",
    r"\boxed{2\frac{1}{2}}": "5/2",
    r"\boxed{\sqrt{3} \approx 1.732}": "1.732",
    r"\boxed{50\,\Omega}": "50",
    r"\boxed{3 \mu s}": "3",
    r"\boxed{4} and then \boxed{5": "4",
    "2 1/2 cups": "5/2",
    "He lost -$40.": "-40",
    "He lost $-40.": "-40",
    "It is −8 °C": "-8",
    "about .5": "0.5",
    "and so...5": "5",
    "It is 7.2 × 10⁻⁵ W": "7.2e-5",
    "It is 7.2 x 10^-5": "7.2e-5",
    "It is 3E+2": "300",
    "It costs $5/hour": "5",
    "She earns $18 a day": "18",
    "It weighs 5kg": "5",
    "They sold 12 t-shirts": "12",
    "It ends at 5 p.m.": "5",
    "There are 44 g of CO2": "44",
    "So 9 * 2 = $<<9*2=18>>18": "18",
    "Total - 18": "18",
    "Totals:\n- 18": "18",
    "- 18": "18",
    "It is *18* apples": "18",
    "It is _18_": "18",
    "It is 18 - that is all": "18",
    "A 5-day trip": "5",
    "That is $1.8 billion": "1800000000",
    "答案是４２。": "42",
    r"So \(x = 12\).": "12",
    "$$\n12\n$$": "12",
    "ANSWER : 7 (not 8)": "7",
    "**Answer**: 7, since 8 fails": "7",
    "Answer: 3 + 4 = 7 apples, not 8": "7",
    "Answer: 7, as x = 8 fails": "7",
    "Answer: 7 (3 + 4 = 8 is wrong)": "7",
    "Answer: She has 18 left.\nThat took 3 steps.": "18",
    "**Final Answer:**\n\n42\n\nChecked 2 times.": "42",
    "Answer:\n1. Add 3 and 4.\n2. That gives 7": "7",
    "Answer:\n1. Add them.\n2. That gives 7": "7",
    '{"answer": 12, "confidence": 0.9}': "12",
    "#### 18": "18",
}


@pytest.mark.parametrize("output", READABLE)
def test_numbers_as_models_write_them(output):
    assert find_number(output).value == Fraction(READABLE[output])


EXPRESSIONS = [
    *(r"2e^{-2}", r"2\mathrm{e}^{-2}", r"\sqrt{3}", "sqrt(3)", "√3", r"\sqrt[3]{8}", r"2\sqrt{3}"),
    *(r"2\pi", "2π", "2 pi", r"\pi/2", r"\frac{\pi}{2}", r"\frac{2}{x}", "2/x", "2x", "3n + 1"),
    *("2^{10}", "2^10", "2**10", "2²", "x^2", "e^{2}", r"\ln 2", "log(2)", r"\log_2 8", "f(3)"),
    *(
        "3 + 4",
        "10-3",
        "10 - 3",
        "10 -3",
        "x - 3",
        "3 * 4",
        r"3 \times 4",
        "3 x 4",
        "2(3)",
        "(2)^x",
    ),
    *(r"\pm 3", "3:45", "1.2.3", "3,5", "0,125", "1/2/3", "2½", "1e99999", "10^{99999}", "9" * 500),
    *(r"x \leq 5", "1/0", r"0.\overline{3}", "2xy^2 + z", "2^{-(3)}", r"2^{\frac{1}{2}}"),
]


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=lambda text: text[:20])
@pytest.mark.parametrize("frame", [r"\boxed{%s}", "Answer: %s", "So we get $%s$."])
def test_mathematics_beside_a_number_is_never_cut_off(expression, frame):
    assert Grader("number").grade(frame % expression, "2") == Grade(False, None)


@pytest.mark.parametrize(
    "output",
    [
        *(
            rf"It is 5. \boxed{{{box}}}"
            for box in ("", "3, 5", "3 or 5", "x=3, y=5", "x > 5", "5!")
        ),
        r"It is 5, so \boxed{5",
        "Maybe 5. Answer: I do not know.",
        r"First 5, and so \sqrt{3}",
        "12345" + " ." * 1999,
    ],
    ids=lambda text: text[:30],
)
def test_an_unreadable_answer_does_not_fall_back_on_earlier_numbers(output):
    assert Grader("number").grade(output, "5") == Grade(False, None)


@pytest.mark.parametrize(
    ("output", "letter"),
    [
        *((text, "A") for text in ("A", "A.", "(a)", "It is A because of that", "A is right")),
        *((text, "B") for text in ("**B**", "B) Paris", "Answer: b", "B. I am sure.", "答案是B")),
        ("Answer: (B) since C and D fail", "B"),
        ("Answer: A careful look gives B", "B"),
        ("**Answer:**\nB. Vitamin C", "B"),
        ("It is B. A quick check agrees.", "B"),
        ("It is B, at 20°C in the U.S.", "B"),
        (r"\boxed{(B)} or maybe C", "B"),
        (r"\boxed{\textbf{B. Paris}}", "B"),
        ("Answer: I", "I"),
        ("The answer is (I).", "I"),
        ("Answer: I think C", "C"),
        ("Neither do I.", None),
        ("I'm not sure. N/A", None),
        ("Answer: A or B", None),
        (r"B, so \boxed{A, B}", None),
    ],
)
def test_choices(output, letter):
    assert Grader("choice").grade(output, "(B)") == Grade(letter == "B", letter)


@pytest.mark.parametrize(
    ("output", "gold", "correct"),
    [
        ("“Straße.”", "STRASSE", True),
        ("cafe\u0301", "Café", True),
        ("Paris", "It is in France.\n#### Paris", True),
        ("yes...", "yes", False),
        (".", '"', False),
        ("a b", "ab", False),
    ],
)
def test_exact(output, gold, correct):
    assert Grader("exact").grade(output, gold).correct is correct


@pytest.mark.parametrize("name", ["integer", "number", "exact"])
@pytest.mark.parametrize(
    "output",
    ["<think>perhaps 12", "<|channel>thought\n12", "<think>a</think>12<think>12", "12</think>"],
)
def test_thinking_is_never_graded(name, output):
    assert Grader(name).grade(output, "12") == Grade(False, None)


def test_thinking_that_the_prompt_opened_must_be_closed():
    assert opens_thinking("<|assistant|><think>\n") and opens_thinking("<|channel>thought\n")
    assert not opens_thinking("<|assistant|><think>\n\n</think>\n\n")
    assert Grader("integer").grade("perhaps 12", "12", thinking_opened=True).answer is None
    assert Grader("integer").grade("3?</think>12", "12", thinking_opened=True).correct


def test_tolerance_is_relative_and_includes_its_edge():
    grader = Grader("number", rel_tol=0.01)
    verdicts = [grader.grade(text, "-100").correct for text in ("-101", "-99", "-101.001", "100")]
    assert verdicts == [True, True, False, False]
    assert not Grader("integer").grade(str(10**30 + 1), str(10**30)).correct


def dataset_of(path, golds, delimiter=","):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("prompt", "answer"), *enumerate(golds)])
    return load_dataset(path)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [("integer", "#### 1,200", "3.5"), ("number", r"\boxed{3/4}", "1,5"), ("choice", "b", "2")],
)
def test_a_gold_that_fails_against_itself_is_reported_with_its_line(tmp_path, name, good, bad):
    Grader(name).check_golds(dataset_of(tmp_path / "d.csv", [good]))
    with pytest.raises(DataError, match=f"line 3: the answer '{bad}' fails .* 1 more"):
        Grader(name).check_golds(dataset_of(tmp_path / "d.csv", [good, bad, bad]))


@pytest.mark.parametrize("gold", ["(10)", "($1,200.50)", "10-"])
def test_a_gold_in_accounting_form_is_not_taken_for_positive(gold):
    assert not Grader("number").accepts_gold(gold)


def test_a_comma_that_may_be_decimal_gets_a_warning(tmp_path, caplog):
    Grader("number").check_golds(dataset_of(tmp_path / "d.csv", ["1,125"], ";"))
    assert "line 2: the answer 1,125 is read as 1125" in caplog.text


@pytest.mark.parametrize(
    "arguments", [("numbr",), ("number", -0.1), ("number", float("nan")), ("integer", 0.01)]
)
def test_bad_settings(arguments):
    with pytest.raises(ConfigError):
        Grader(*arguments)


PIECES = [r"\boxed{", r"\frac{", r"\text{", "Answer:", "</think>", "10^", r"\times", "million"]
PIECES += [*"0123456789{}()^_-+*/.,=eEABI$ \n\\²٣\ud800"]
noise = st.lists(st.sampled_from(PIECES), max_size=25).map("".join) | st.text()


@given(noise, noise)
def test_no_text_raises_and_a_right_verdict_has_an_answer(output, gold):
    for name in TEXT_GRADERS:
        verdict = Grader(name).grade(output, gold)
        assert verdict.answer is not None or not verdict.correct


@given(
    st.integers(-(10**12), 10**12),
    st.integers(-12, 3),
    st.sampled_from(["{:f}", "{:,f}", "{:e}"]),
    st.sampled_from([r"\boxed{%s}", "Answer: **%s** units", "After 3 tries, $%s$."]),
)
def test_any_written_number_reads_back_exactly(digits, exponent, style, frame):
    value = Decimal(digits).scaleb(exponent)
    assert find_number(frame % style.format(value)).value == Fraction(value)


@given(noise)
def test_a_final_box_wins_over_whatever_came_before(before):
    assert Grader("integer").grade(before + r" \boxed{42}", "42") == Grade(True, "42")
