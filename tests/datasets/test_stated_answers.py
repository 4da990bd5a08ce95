"""Answers as models state them, and the earlier rules that stored runs go on under."""

import importlib.util
import json
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai.datasets.graders import Grader
from synth_ai.datasets.numeric import stated_number
from tests.support import FIXTURES, need

LINES = (FIXTURES / "datasets" / "stated-answers.jsonl").read_bytes().splitlines()
OPTIONS = {"A": "Vitamin C", "B": "B cells", "C": "42", "D": "A and B"}


def grader(name, **more):
    need(name != "math" or importlib.util.find_spec("math_verify"), "needs the math extra")
    return Grader(name, **more)


@pytest.mark.parametrize("case", list(map(json.loads, LINES)), ids=lambda case: case["output"][:30])
def test_recorded_verdicts(case):
    assert grader(case["grader"]).grade(case["output"], case["gold"]).correct is case["correct"]


@pytest.mark.slow
def test_published_replies_are_read_as_the_letter_that_they_state(shared_data):
    lines = (shared_data / "published" / "mmlu_pro_replies.jsonl").read_bytes().splitlines()
    replies = list(map(json.loads, lines))
    read = [Grader("choice").grade(reply["output"], reply["stated"]) for reply in replies]
    others = [(r["output"], g.answer) for r, g in zip(replies, read, strict=True) if not g.correct]
    assert len(replies) == 1926 and len(others) <= 2
    assert all(answer is None and ") or (" in output for output, answer in others)


LETTERS = {
    "A": [
        *("Vitamin C", "The answer is Vitamin C.", "I think it's vitamin C"),
        *("Answer: A because C is too large", "Answer: A\n\nB is correct only in a vacuum"),
        *("A. Vitamin C\n\nWhy not:\nB. no\nC. no", "My guess: (A) Vitamin C", "Ａ"),
    ],
    "B": [
        "It must be B, and not D",
        *("It is 300 K so B", "If the answer is A then no. So B.", "Answer: **B** and D is wrong"),
        *("The correct letter is B. A fails", "Choice: B\nReason: A fails", "Ans: B. A fails"),
        *("The answer's B, not A.", "选B，A不对", "B, because A fails", "B - cells. A fails"),
        *("A. That is wrong. B. This is right.", "The answer is B. Many think the answer is A."),
        *(
            "The answer is B. If it were cold, the answer would be A.",
            "The answer would be B. A",
        ),
    ],
    "C": [
        *(r"\boxed{42}", "So it is 42.", "c", "c) 42", "<answer>C</answer> D"),
        *('{"answer": "C", "why": "not D"}', "The correct option is **C**. D fails."),
        *("A is tempting, but C is correct. D fails.", "The answer is not A. It's C"),
        *("Answer: A\nWait. The answer is C.", "Answer: C\n\nIncorrect answer: D"),
        *("A. no\nB. no\nC. yes\nD. no\n\nSo C.", "The correct answer is:\n\nC. 42\n\nD is wrong"),
        *(r"It is \boxed{a}. The answer is (C).", r"\boxed{12}, which is C", "It is C, in Y"),
        *("答案是 C，因为A不对", "정답은 C입니다. A는 아닙니다", "正解はCです。Aは違う"),
        *("Ответ: C. A неверно", "La respuesta correcta es la C. D no.", "Réponse : C\nD est faux"),
        *("Die richtige Antwort ist C, nicht D.", "A resposta correta é a letra C. D não"),
    ],
    "D": ["D. A and B", "The answer is A and B.", "The answer is (D), A and B"],
    None: [
        *("Answer: E", "The answer is (E). Not A.", "It is not 42", "A car is fast", "答案：CD"),
        *("It is not D.", "The answer is (B) or maybe (C)"),
        *("A or C", "The answer is either A or C.", "The answer is (A) or (C).", "Answer: A/C"),
        *("Answer: A, C", "A. Vitamin C\nB. B cells\nC. 42\nD. A and B", "Answer: I don't know"),
    ],
}


@pytest.mark.parametrize(
    ("output", "letter"), [(text, letter) for letter in LETTERS for text in LETTERS[letter]]
)
def test_the_letter_among_those_offered(output, letter):
    assert Grader("choice").grade(output, "A", options=OPTIONS).answer == letter


NUMBERS = {
    "The answer is 3 times 4, which is 12.": "12",
    "The answer is 20% of 50 = 10": "10",
    "The answer is 3 + 4 = 7 in 2 steps": "7",
    "The answer is 5 apples + 3 apples = 8 apples": "8",
    "The answer is not 5 but 7": "7",
    "The answer is $1,200.50 for 3 people": "1200.5",
    "The answer is approximately 3.14 (2 places)": "3.14",
    "The answer is 36 since 36 / 9 = 4": "36",
    "The answer is x = 4, as 2x = 8": "4",
    "The answer is:\n1. Add 3\n2. That gives 9": "9",
    "To find the answer:\n1. Add 3\n2. That gives 9": "9",
    "Answer: 3\nWait, the answer is 4, not 3": "4",
    "Answer: 36 stamps in **4** rows": "36",
    "#### 1. Setup\nx = 4\nso 8": "8",
    "Antwort: 36 in 4 Reihen": "36",
    "答案是３６，共4行": "36",
    r"\boxed{x^2}, so the answer is 9 for 3": "9",
    r"The answer is 9, or \boxed{x^2}": None,
    "The answer is 36 or 37": None,
    "The answer is not 4": None,
    "It is 7, not 4.": "7",
}


@pytest.mark.parametrize("output", NUMBERS)
def test_the_stated_number(output):
    number, wanted = stated_number(output), NUMBERS[output]
    assert (number and number.value) == (wanted and Fraction(wanted))


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (
            "yes",
            ["Yes, it is.", "YES!", "The answer is yes, because no", "Answer: **Yes**\nNo doubt"],
            ["No, yes is wrong", "Yes or no?", "not yes", "The answer is not yes", "yesterday"],
        ),
        (
            "St. Louis",
            [
                *("Answer: St. Louis. It is big", "It is **St. Louis**.", "St. Louis\n\nBecause."),
                '{"answer": "St. Louis", "why": "x"}',
            ],
            ["It is not **St. Louis**.", "Answer: St. Louis or Paris", "Answer: East St. Louis"],
        ),
        ("C", ["# C", "*C*", "C!", "Answer: Ｃ, the old one"], ["C#", "C*", "Answer: C; Java"]),
        ("5", ["Answer: 5"], ["5!", "Answer: -5", "⁵"]),
        ("true", ["True because 1 < 2", "True, no doubt"], ["True, False, True", "True/False"]),
        ("C++", ["Answer: `c++`"], ["Answer: C", "Answer: C#"]),
        (["The Hague", "Den Haag"], ["hague", "Antwort: Den  Haag"], ["Haag"]),
        ("false", ["So the claim is false.", "False. It is not true."], ["It is not false."]),
    ],
)
def test_text(gold, right, wrong):
    accepted = [output for output in right + wrong if Grader("text").grade(output, gold).correct]
    assert accepted == right


@pytest.mark.parametrize(
    ("output", "gold", "correct"),
    [
        (r"So $x = \frac{1}{2}$.", "0.5", True),
        ("The answer is 5!", "120", True),
        (r"The answer is 2\sqrt{3} units.", r"\sqrt{12}", True),
        ("There are 12 apples.", "12", True),
        ("The roots are $x=2$ and $x=5$.", "2, 5", True),
        (r"\boxed{2}, \boxed{3} and \boxed{5}", "5,3,2", True),
        (r"\boxed{5, 2}", r"So $x=\boxed{2}$ or $x=\boxed{5}$.", True),
        (r"\boxed{2} or \boxed{5}", "5", False),
        (r"\boxed{\frac12} or \boxed{0.5}", "1/2", True),
        (r"a=\boxed{3} and b=\boxed{5}", "5", True),
        (r"\boxed{(1e-20, 2)}", "(1e-30, 2)", False),
        (r"\boxed{10^{-20}x}", "10^{-30}x", False),
        (r"\boxed{x=10^{-30}}", "10^{-20}", False),
        (r"\boxed{\frac{1}{52!}}", "0", False),
        (r"\boxed{1.6\times10^{-19}}", r"\frac{16}{10^{20}}", True),
        (r"\boxed{\sin^2 1+\cos^2 1-1}", "0", True),
        (r"\boxed{x<1 \text{ or } x>3}", r"(-\infty,1)\cup(3,\infty)", True),
        (r"\boxed{x<1 \text{ or } x\ge3}", r"(-\infty,1)\cup(3,\infty)", False),
        (r"\boxed{x>3 \text{ or } x<1}", r"x<1 \text{ or } x>3", True),
        (r"\boxed{x=1 \text{ or } x=3}", "1, 3", True),
        ("\\boxed{2}\n\\boxed{5}", "2, 5", True),
        (r"First \boxed{3}, \boxed{1,000}", "1,000", True),
        (r"r=\boxed{3} and P=\boxed{(2,5)}", "(2,5)", True),
        (r"The area is 4\pi.", r"4\pi", True),
        ("答案：３", "3", True),
        ("Answer: No solution", r"\text{no solution}", True),
        ("Answer: on no", r"\text{no on}", False),
        (r"\boxed{1\le x<5}", "[1,5)", True),
        (r"\boxed{x\le5}", r"(-\infty,5)", False),
        (r"\boxed{R-r}", "r-R", False),
        (r"\boxed{-R+r}", "r-R", True),
        (r"\boxed{\frac{a}{A}}", "1", False),
        (r"\boxed{X+1}", "x+1", True),
        (r"\boxed{1011_3}", "1011_2", False),
        (r"\boxed{1011_{2}}", "1011_2", True),
        (r"\boxed{4t}", "4", False),
        (r"\boxed{2}", "2ab", False),
        (r"\boxed{2ba}", "2ab", True),
        (r"\boxed{t \cdot 4}", "4t", True),
        (r"\boxed{c + b + a}", "a + b + c", True),
        (r"\boxed{2i+3}", "3+2i", True),
        (r"\boxed{e+1}", r"1+\exp(1)", True),
        (r"\boxed{1+e}", r"1+\exp(1)", True),
        (r"\boxed{2^n}", "2^{n}", True),
        (r"\boxed{1+a_n}", "a_n+1", True),
        (r"\boxed{1+\sin x}", r"\sin(x)+1", True),
        (r"\boxed{4 m}", "4", True),
        (r"\boxed{2 \text{ million}}", "2", False),
        (r"\boxed{2 \text{ million}}", "2000000", True),
        ("The answer is not 4", "4", False),
    ],
)
def test_math(output, gold, correct):
    assert grader("math").grade(output, gold).correct is correct


@pytest.mark.parametrize(
    ("name", "output", "gold", "answer", "correct"),
    [
        ("choice", "The answer is (A) Vitamin C.", "A", "C", False),
        ("number", "The answer is 36 stamps in 4 rows.", "4", "4", True),
        ("math", r"\boxed{10^{-30}}", "10^{-20}", "10^{-30}", True),
        ("math", r"The answer is $\frac{1}{2}$.", "0.5", None, False),
    ],
)
def test_version_100_keeps_its_verdicts(name, output, gold, answer, correct):
    verdict = grader(name, version=100).grade(output, gold)
    assert (verdict.answer, verdict.correct) == (answer, correct)


PIECES = [r"\boxed{", "Answer:", "the answer is ", "答案", "**", "#### ", " or ", "<answer>", "yes"]
PIECES += [*'12{}().,=ABCIa$"# \n\r\\Ｂ\ud800']
noise = st.lists(st.sampled_from(PIECES), max_size=25).map("".join) | st.text()


@given(noise, noise, st.sampled_from(["{}", ' "{}".\n']))
def test_text_accepts_whatever_exact_does(output, gold, frame):
    for reply in (output, frame.format(gold.upper())):
        assert (
            Grader("text").grade(reply, gold).correct >= Grader("exact").grade(reply, gold).correct
        )


@given(noise, noise)
def test_only_an_offered_letter_is_ever_read(output, option):
    options = {"A": option or "x", "B": "y"}
    assert Grader("choice").grade(output, "A", options=options).answer in ("A", "B", None)


@given(
    st.sampled_from("ABCD"),
    st.sampled_from(["The answer is %s.", "**Answer: %s**", "答案：%s", "So the answer is (%s)"]),
    st.lists(st.sampled_from([r"\boxed{12}", "Option D fails.", "Vitamin C", "300 K", "(B)"])),
    st.lists(st.sampled_from([r"\boxed{12}", "Option D fails.", "Vitamin C", "300 K", "(B)"])),
)
def test_a_stated_letter_beats_all_around_it(letter, frame, before, after):
    output = "\n".join([*before, frame % letter, *after])
    assert Grader("choice").grade(output, letter).correct
