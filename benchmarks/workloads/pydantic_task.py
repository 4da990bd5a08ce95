"""The trivial workload for pydantic-evals, which stores nothing. Usage: pydantic_task.py CASES"""

import sys

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected


async def answer(question):
    return question.split()[2]


count = int(sys.argv[1])
cases = [Case(inputs=f"What is {seed} + 0?", expected_output=str(seed)) for seed in range(count)]
dataset = Dataset(name="trivial", cases=cases, evaluators=[EqualsExpected()])
report = dataset.evaluate_sync(answer, max_concurrency=64, progress=False)
assert len(report.cases) == count
assert report.averages().assertions == 1
