"""A rollout that does nothing, with a small trace: two messages and a reward."""

from synth_ai import task_app


@task_app("trivial", tasks=lambda seed: {"question": f"What is {seed} + 0?", "answer": str(seed)})
async def trivial(task, policy, episode):
    episode.step(task["question"], task["answer"], 1.0)
    return True
