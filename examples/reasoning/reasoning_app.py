"""Generated puzzles from Reasoning Gym, scored by its own verifiers.

Needs `pip install reasoning-gym` and a model.
"""

import re

import reasoning_gym

from synth_ai import task_app

# Any names from reasoning_gym.factory.DATASETS. Seeds take them in turn.
DATASETS = ("chain_sum", "leg_counting", "letter_counting", "gcd", "spell_backward")

INSTRUCTIONS = "Solve the problem. Put your final answer, alone, between <answer> and </answer>."


def make_puzzle(seed):
    name = DATASETS[seed % len(DATASETS)]
    return {"dataset": name, **reasoning_gym.create_dataset(name, size=1, seed=seed)[0]}


@task_app("reasoning-gym", tasks=make_puzzle)
async def solve(task, policy):
    """Solve a generated reasoning puzzle."""
    reply = await policy.chat(
        [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": task["question"]}]
    )
    tagged = re.findall(r"<answer>([^<]*)</answer>", reply.text)
    answer = tagged[-1].strip() if tagged else None
    verify = reasoning_gym.get_score_answer_fn(task["dataset"])
    return {
        "score": verify(answer, task),
        "metrics": {"answered": answer is not None, "truncated": reply.finish_reason == "length"},
        "info": {"answer": answer},
    }
