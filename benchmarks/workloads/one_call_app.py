"""A rollout that makes one short, streamed model call."""

from synth_ai import task_app


@task_app("one_call", tasks=lambda seed: {"question": f"What is {seed} + 0?", "answer": "plain"})
async def one_call(task, policy):
    reply = await policy.chat(task["question"])
    return task["answer"] in reply.text
