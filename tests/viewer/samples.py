"""Runs for the viewer and the exports to show, made by the real engine."""

import json

from synth_ai import evaluate, task_app
from tests.app_server import AppServer, scored
from tests.model_server import ModelServer, refusal, says

PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGA"
    "WjR9awAAAABJRU5ErkJggg=="
)
MARKUP = (
    "\"'></title></textarea></pre></script><script>window.pwned=1</script>"
    "<img class=pwned src=x onerror='window.pwned=1'>{{7*7}}]]>&amp;[red]|`@team`"
    "\x1b[2J\x00\u202e\ufffe"
)
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
SUMS = [{"a": seed, "b": 2, "parity": "odd" if seed % 2 else "even"} for seed in range(60)]


@task_app("sums", tasks=SUMS)
async def sums(task, policy, episode):
    """Seed 7 always fails."""
    if task["a"] == 7:
        raise RuntimeError("the calculator is on fire")
    question = f"What is {task['a']} plus {task['b']}?"
    parts = [{"type": "text", "text": question}, {"type": "image_url", "image_url": {"url": PIXEL}}]
    messages = [{"role": "system", "content": "Use the tool."}, {"role": "user", "content": parts}]
    first = await policy.chat(messages, tools=TOOLS)
    episode.step(question, "add", reward=0.25)
    total = str(task["a"] + task["b"])
    result = {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": total}
    last = await policy.chat([*messages, first.message, result], tools=TOOLS)
    episode.step(total, last.text, reward=total in last.text)
    return {"score": total in last.text, "metrics": {"latency": task["a"] % 5}}


def brevity(payload):
    if payload["seed"] == 9:
        raise ValueError("no opinion")
    words = len(payload["completion"].split())
    return {"score": 1 / words, "reason": f"It took {words} words."}


def _calculating(request):
    """`weak` is right only where the seed is a multiple of 3, and `strong` everywhere but at 0."""
    last = request.body["messages"][-1]
    if last["role"] != "tool":
        return says(reasoning="I should call the tool.", tool_calls=[("add", {"b": 2})], cost=0.001)
    seed = int(last["content"]) - 2
    is_right = seed % 3 == 0 if request.body["model"] == "weak" else seed != 0
    return says(f"It is {last['content']}." if is_right else "Désolé, no idea at all.", cost=0.001)


def run_sums(trace_db, model, **settings):
    with ModelServer(_calculating) as server:
        usual = {"name": model, "seeds": "0-59", "group_by": "parity", "concurrency": 8}
        return evaluate(
            sums,
            model=model,
            inference_url=server.url,
            judges={"brevity": brevity},
            retries=0,
            trace_db=trace_db,
            **usual | settings,
        )


def echo(payload):
    if payload["seed"] == 1:
        raise ValueError(MARKUP)
    return {"score": payload["seed"] % 2, "reason": MARKUP}


def run_markup(trace_db, remote_image, **settings):
    """Two arms, with markup wherever an app, a model or a judge can put text."""

    def answer(seed, tries):
        if seed == 3:
            return refusal(400, MARKUP)
        call = {"id": MARKUP, "function": {"name": MARKUP, "arguments": json.dumps({MARKUP: 1})}}
        urls = (remote_image, f"{PIXEL}{MARKUP}", f"data:image/svg+xml,{MARKUP}")
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        messages = [
            {"role": MARKUP, "name": MARKUP, "content": MARKUP},
            {"role": "user", "content": [{"type": "text", "text": f"=1+1 {MARKUP}"}, *images]},
            {"role": "assistant", "reasoning": MARKUP, "content": None, "tool_calls": [call]},
            {"role": "tool", "content": MARKUP},
            {"role": "assistant", "content": f"{MARKUP}\ud800 ![x]({remote_image})"},
        ]
        step = {"obs": {MARKUP: MARKUP}, "info": {"action": MARKUP}, "reward": -1}
        reply = scored((seed + tries) % 2, trajectories=[{"steps": [step, step]}])
        reply["metrics"]["details"] = {"metrics": {MARKUP: seed}}
        return reply | {"pipeline_metadata": {"messages": messages, "tools": [MARKUP]}}

    def metadata(seed):
        return {"topic": f"{MARKUP}{seed % 2}", MARKUP: f"@{seed % 2}"}

    with AppServer(answer, size=6, metadata=metadata) as server:
        return evaluate(
            url=server.origin,
            arms={"plain": {"model": MARKUP}, "<i class=pwned>&": {"model": "m"}},
            judges={"<b class=pwned>": echo},
            trace_db=trace_db,
            **{"name": "markup", "seeds": "all", "group_by": "topic"} | settings,
        )


def run_replies(trace_db, replies, **settings):
    """A seed for each score or reply."""
    with AppServer(lambda seed, tries: replies[seed], size=len(replies)) as server:
        return evaluate(url=server.origin, model="m", seeds="all", trace_db=trace_db, **settings)
