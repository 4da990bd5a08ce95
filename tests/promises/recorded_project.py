"""The files of the project whose store `record.py` pins."""

PROJECT = {
    "app.py": """\
from synth_ai import task_app

@task_app("app", tasks=[{"n": n, "parity": n % 2} for n in range(40)])
async def app(task, policy, episode):
    if task["n"] == episode.config.get("fails"):
        raise ValueError("no luck")
    text = "nul \\0, half \\ud83d, whole \\U0001f600"
    if "inference_url" in policy.config:
        text = (await policy.chat("Hello")).text
    episode.step("Hello", text, 1)
    return {"score": policy.model == "good" or task["n"] % 8 == 0, "metrics": {"n": task["n"]}}
""",
    "judges.py": """\
def judge(payload, weight=1):
    return {"score": weight / payload["seed"], "reason": f"seed {payload['seed']}"}
""",
    "eval.toml": """\
[eval]
model = "bad"
judge.inverse.path = "judges.py"
prices.good = { input = 1, output = 2 }
""",
    "sums.csv": "id,prompt,answer,cluster\na,1+1,2,easy\nb,1+2,3,easy\nc,7-5,2,hard\n",
    "agent.py": """\
import base64
import hashlib

import httpx

from synth_ai import task_app

# Noise, so that it stays large however it is packed.
IMAGE = b"\\x89PNG\\r\\n\\x1a\\n" + hashlib.shake_128(b"image").digest(150_000)
IMAGE_URL = "data:image/png;base64," + base64.b64encode(IMAGE).decode()

@task_app("agent", tasks=[0, 1, 2])
def agent(task, policy):
    parts = [{"type": "text", "text": f"First of {task}"}]
    if task == 1:
        parts.append({"type": "image_url", "image_url": {"url": IMAGE_URL}})
    turns = [{"role": "user", "content": parts}]
    turns.append(policy.chat_sync(turns).message)
    turns.append({"role": "user", "content": policy.role("user").chat_sync(f"Go on, {task}").text})
    asked = [{"role": "user", "content": f"Aside of {task}"}]
    key = {"Authorization": f"Bearer {policy.api_key}"}
    with httpx.Client(base_url=policy.base_url, headers=key, trust_env=False, timeout=60) as client:
        for route, body in [
            ("chat/completions", {"messages": asked}),
            ("responses", {"input": asked, "stream": True}),
            ("messages", {"messages": asked, "max_tokens": 9}),
        ]:
            assert "add" in client.post(route, json=body).raise_for_status().text
    last = policy.chat_sync([*turns, {"role": "user", "content": f"Last of {task}"}])
    return last.text == "It is 2"
""",
    "agent.toml": """\
[eval]
app_id = "agent.py"
model = "seeing"
roles.user.model = "user"
prices.seeing = { input = 1, output = 2 }
judge.fair = { builtin = "llm", model = "judge", prompt = "Is it fair?" }
""",
    "nights.py": """\
import os

from synth_ai import task_app

@task_app("nights", tasks=[{"n": n} for n in range(10)])
def nights(task, policy, episode):
    is_right = not os.path.exists("broken") and (policy.model != "bad" or task["n"] % 2 == 0)
    episode.step("Hello", f"{policy.model} says {task['n']}", 1)
    return is_right
""",
    "labelled.toml": """\
[eval]
app_id = "nights.py"
name = "labelled"
model = ["bad", "good", "best"]
seeds = "all"
judge.even = { builtin = "regex", pattern = "[02468]" }
judge.liked = { builtin = "pairwise", model = "judge", prompt = "Which is kinder?" }
""",
    "nights.toml": '[eval]\napp_id = "nights.py"\nseeds = "all"\n',
    "sums.toml": '[eval]\nseeds = "all"\ndataset.path = "sums.csv"\n',
    "nightly.toml": """\
[suite]
name = "nightly"
evals = ["nights.toml", "sums.toml"]
model = "good"
budget_seconds = 3600
""",
    "inspected.py": """\
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match

@task
def sums():
    return Task([Sample(f"1 + {n}", target=str(1 + n), id=n) for n in (1, 2, 3)], scorer=match())
""",
}
