"""An app of many turns, and a model that never gives the same answer twice and keeps a ledger."""

from pathlib import Path

from tests.model_server import says

APP = """
from synth_ai import task_app

@task_app("talk", tasks=list(range(100)))
async def talk(task, policy, episode):
    messages = [{"role": "user", "content": f"task {task} repeat {episode.repeat}"}]
    for turn in range(episode.config.get("turns", 1)):
        reply = await policy.chat(messages)
        messages += [reply.message, {"role": "user", "content": f"turn {turn}: " + "go on " * 20}]
    return GRADE
"""


def write_app(grade="1", **changes):
    text = APP.replace("GRADE", grade)
    for old, new in changes.get("edits", {}).items():
        assert old in text
        text = text.replace(old, new)
    Path("talk.py").write_text(text)


class Counting:
    """Its answers are 1, 2, 3 and so on. Each call is billed 10 tokens in and 1 out."""

    def __init__(self, **how):
        self.billed, self._how = 0, how

    def __call__(self, request):
        self.billed += 1
        return says(str(self.billed), tokens=(10, 1), **self._how)


def settings(server, turns=1, **more):
    return {"model": "m", "inference_url": server.url, "env_config": {"turns": turns}, **more}
