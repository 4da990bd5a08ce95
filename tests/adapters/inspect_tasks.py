"""Inspect tasks of several shapes, and of several faults. Tests copy this file to their folder."""

import asyncio
import os
import random
import uuid
from pathlib import Path

from inspect_ai import Epochs, Task, task
from inspect_ai.dataset import MemoryDataset, Sample, json_dataset
from inspect_ai.model import GenerateConfig, get_model
from inspect_ai.scorer import (
    Score,
    accuracy,
    choice,
    f1,
    includes,
    match,
    mean,
    model_graded_qa,
    scorer,
    std,
)
from inspect_ai.solver import generate, multiple_choice, solver, system_message, use_tools
from inspect_ai.tool import ToolError, tool
from inspect_ai.util import sandbox


def sums(count=12, ids=True):
    return MemoryDataset(
        [
            Sample(
                f"What is {n} + {n}?",
                target=str(2 * n),
                id=f"q{n}" if ids else None,
                metadata={"parity": ("even", "odd")[n % 2], "n": n},
            )
            for n in range(count)
        ]
    )


@task
def plain(count=12, shuffle=False, ids=True, system=None, split="test"):
    dataset = sums(count, ids)
    if shuffle:
        dataset.shuffle()
    steps = [system_message(f"{system} ({split})")] if system else []
    config = GenerateConfig(temperature=0.5, max_tokens=40)
    return Task(dataset, solver=[*steps, generate()], scorer=match(), config=config)


@task
def choices(shuffle_choices=False):
    options = [[str(2 * n + (k - n) % 4) for k in range(4)] for n in range(12)]
    dataset = MemoryDataset(
        [
            Sample(f"What is {n} + {n}?", choices=options[n], target="ABCD"[n % 4], id=n + 1)
            for n in range(12)
        ]
    )
    dataset.shuffle()
    if shuffle_choices:
        dataset.shuffle_choices()
    return Task(dataset, solver=multiple_choice(), scorer=choice())


@tool
def add():
    async def execute(a: int, b: int):
        """Adds two numbers.

        Args:
            a: One.
            b: The other.
        """
        while a == 3 and Path("hold").exists():
            Path("held").touch()
            await asyncio.sleep(0.02)
        if a == 5:
            raise ToolError("five is refused")
        return (await sandbox().exec(["expr", str(a), "+", str(b)])).stdout.strip()

    return execute


@task
def tools():
    steps = [use_tools(add()), generate()]
    return Task(sums(), solver=steps, scorer=match(), sandbox="local", message_limit=8)


@task
def graded(grader=None):
    return Task(sums(), scorer=model_graded_qa(model=grader, partial_credit=True))


@task
def graded_early():
    return Task(sums(3), scorer=model_graded_qa(model=get_model(role="grader")))


@scorer(metrics={"*": [mean()]})
def shape():
    async def score(state, target):
        words = state.output.completion.split()
        return Score(value={"words": len(words), "epoch": state.epoch, "n": state.metadata["n"]})

    return score


@task
def several():
    return Task(sums(), scorer=[includes(), f1(), shape(), match(location="exact")])


@scorer(metrics=[mean()])
def mumble():
    async def score(state, target):
        return Score(value="junk" if state.metadata["n"] else "C")

    return score


@task
def unreadable():
    return Task(sums(3), scorer=[includes(), mumble()])


@task
def dict_first():
    return Task(sums(3), scorer=shape(), headline_metric="shape.n")


@task
def spread():
    return Task(sums(3), scorer=match(), metrics=[std(), accuracy()])


@task
def best_of():
    return Task(sums(3), scorer=match(), epochs=Epochs(2, "max"))


@task
def from_file():
    return Task(json_dataset("sums.jsonl"), scorer=match())


@solver
def misbehave():
    async def solve(state, generate):
        state = await generate(state)
        if state.metadata["n"] == 1 and not Path("mended").exists():
            raise KeyError("no such drawer")
        if state.metadata["n"] == 2 and Path("hang").exists():
            try:
                await asyncio.Future()
            finally:
                Path("stopped").touch()
        if state.metadata["n"] == 3 and Path("hang").exists():
            state.output.completion = "6" if Path("stopped").exists() else "still running"
        return state

    return solve


@task
def faulty():
    return Task(sums(4), solver=misbehave(), scorer=match())


@scorer(metrics=[accuracy()])
def labels():
    async def score(state, target):
        return Score(value=["C", "maybe", float("nan")][state.metadata["n"]])

    return score


@task
def unnumbered():
    return Task(sums(3), scorer=labels())


@task
def cached():
    return Task(sums(2), solver=generate(cache=True), scorer=match())


@task
def unsteady(what):
    dataset = sums(40)
    if what == "input":
        dataset[7].input += str(random.random())
    if what == "metadata":
        dataset[7].metadata["scratch"] = uuid.uuid4().hex
    if what == "process":
        dataset[0].input += str(os.getpid())
    return Task(random.sample(list(dataset), 20) if what == "subset" else dataset, scorer=match())


@task
def docker():
    return Task(sums(), scorer=match(), sandbox="docker")


@task
def own_role():
    return Task(sums(), scorer=model_graded_qa(), model_roles={"grader": "mockllm/model"})
