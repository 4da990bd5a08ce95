import asyncio
import importlib.util
import json
import sys

import pytest

from synth_ai.datasets.graders import Grade, Grader
from synth_ai.datasets.symbolic import comparer
from synth_ai.errors import ConfigError
from synth_ai.runtime.cpu_worker import OutOfTime, Worker
from tests.support import FIXTURES, need

RECORDED = map(json.loads, (FIXTURES / "datasets" / "answers.jsonl").read_bytes().splitlines())


@pytest.fixture
def grader():
    need(importlib.util.find_spec("math_verify"), "needs the math extra")
    return Grader("math")


@pytest.mark.parametrize(
    ("output", "gold", "correct"),
    [
        *((c["output"], c["gold"], c["correct"]) for c in RECORDED if c["grader"] == "math"),
        (r"\boxed{7.2e-05}", "0.000072", True),
        (r"\boxed{7.2 \times 10^{-5}}", "7.2e-05", True),
        (r"\boxed{\frac{72}{10^6}}", "7.2e-05", True),
        (r"\boxed{0.0000002}", r"\frac{1}{10^7}", False),
        (r"\boxed{0}", "1e-10", False),
        (r"\boxed{x = 0}", "0.0000000001", False),
        (r"\boxed{0.1}", r"\frac{1}{10}", True),
        (r"\boxed{2e^{-2}}", r"\frac{2}{e^2}", True),
        (r"\boxed{(3, \pi/2)}", r"So it is $\boxed{\left(3, \frac{\pi}{2}\right)}$.", True),
        (r"\boxed{\{2, 1\}}", r"\{1,2\}", True),
        (r"\boxed{1} no, \boxed{x+x}", "$2x$", True),
        (r"\boxed{2x} no, \boxed{1}", "2x", False),
        (r"**Answer:** $\sqrt{4}$.", "#### 2", True),
        (r"\frac{2}{4}", "0.5", True),
        (r"<think>\boxed{2}", "2", False),
    ],
)
def test_verdicts(grader, output, gold, correct):
    assert grader.grade(output, gold).correct is correct
    assert grader.accepts_gold(gold)


def test_prose_is_unanswered_and_a_broken_gold_is_refused(grader):
    assert grader.grade("I cannot say.", "2") == Grade(False, None)
    assert not grader.accepts_gold(r"\frac{1}{")


def test_many_threads_each_get_their_own_verdict(grader):
    async def grade_all():
        return await asyncio.gather(
            *(grader.agrade(rf"\boxed{{x+{n % 2}x}}", "2x") for n in range(16))
        )

    assert [verdict.correct for verdict in asyncio.run(grade_all())] == [False, True] * 8


@pytest.mark.slow
def test_an_endless_comparison_is_ended_and_the_next_one_works(grader):
    worker = Worker(comparer, cpu_seconds=1)
    with pytest.raises(OutOfTime):
        worker.call("2", "9^{9^{9^{9}}} - (10^{9})!")
    assert worker.call("2", "1+1") is True
    worker.close()


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "math_verify", None)
    with pytest.raises(ConfigError, match="pip install 'math-verify"):
        Grader("math")
