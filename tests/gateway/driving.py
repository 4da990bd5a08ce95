"""An agent that is a plain HTTP client, so that a test sees just what the gateway sends."""

import json

import httpx

from synth_ai import evaluate, task_app

ASKED = {
    "chat/completions": {"messages": [{"role": "user", "content": "What is 1 + 7?"}]},
    "responses": {"input": "What is 1 + 7?"},
    "messages": {"messages": [{"role": "user", "content": "What is 1 + 7?"}], "max_tokens": 99},
}
ROUTES = list(ASKED)


def client_of(policy):
    headers = {"Authorization": f"Bearer {policy.api_key}"}
    return httpx.Client(base_url=policy.base_url, headers=headers, verify=False, timeout=60)


def ask(policy, route=ROUTES[0], **fields):
    with client_of(policy) as client:
        return client.post(route, json={"model": "written-in", **ASKED[route], **fields})


def events_in(reply):
    lines = [line[6:] for line in reply.text.splitlines() if line.startswith("data: ")]
    return [json.loads(line) for line in lines if line != "[DONE]"]


def play(server, agent, **settings):
    """The run, and what `agent(policy)` returned in each rollout."""
    seen = []

    @task_app("agent", tasks=list(range(10)))
    def app(task, policy):
        seen.append(agent(policy))
        return 1

    url = server and server.url
    return evaluate(app, **{"model": "m", "inference_url": url, "seeds": 0, **settings}), seen
