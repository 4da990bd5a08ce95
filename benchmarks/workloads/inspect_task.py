"""The trivial workload for Inspect AI. Usage: inspect_task.py SAMPLES"""

import sys

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import match
from inspect_ai.solver import solver


@solver
def answer_without_a_model():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("none", str(state.sample_id - 1))
        state.messages.append(state.output.message)
        return state

    return solve


count = int(sys.argv[1])
samples = [Sample(input=f"What is {seed} + 0?", target=str(seed)) for seed in range(count)]
task = inspect_ai.Task(dataset=samples, solver=answer_without_a_model(), scorer=match())
[log] = inspect_ai.eval(task, model="mockllm/model", max_samples=64, display="none")
assert log.results.completed_samples == count
assert log.results.scores[0].metrics["accuracy"].value == 1
