"""A rollout that shows the model an image of its own, of `megabytes` in `[eval.env_config]`."""

import base64
import random

from synth_ai import task_app


@task_app("image", tasks=lambda seed: {"number": seed})
async def image(task, policy, episode):
    pixels = random.Random(task["number"]).randbytes(episode.config["megabytes"] * 10**6)
    url = f"data:image/png;base64,{base64.b64encode(pixels).decode()}"
    parts = [
        {"type": "text", "text": "What is this?"},
        {"type": "image_url", "image_url": {"url": url}},
    ]
    reply = await policy.chat([{"role": "user", "content": parts}])
    return "plain" in reply.text
