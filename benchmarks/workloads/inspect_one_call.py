"""One streamed call for each sample, in Inspect AI. Usage: inspect_one_call.py URL SAMPLES"""

import sys

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.scorer import includes

url, count = sys.argv[1], int(sys.argv[2])
samples = [Sample(input=f"What is {seed} + 0?", target="plain") for seed in range(count)]
task = inspect_ai.Task(dataset=samples, scorer=includes())
model = get_model("openai-api/local/instant", base_url=url, api_key="none", stream=True)
[log] = inspect_ai.eval(task, model=model, max_samples=64, max_connections=64, display="none")
assert log.results.completed_samples == count
assert log.results.scores[0].metrics["accuracy"].value == 1
