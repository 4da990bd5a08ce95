"""An agent that answers questions on a project, from its handbook and from any memory it is given.

With --scripted it answers with the best line that it finds. Otherwise it asks the protocol's
model, at the OpenAI-compatible server in INFERENCE_URL.
"""

import hashlib
import json
import os
import re
import sys
import time
import urllib.request
from pathlib import Path

NO_TOKENS = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
COMMON_WORDS = {"a", "are", "does", "how", "in", "is", "its", "of", "on", "tern", "the", "what"}


def words(text):
    return set(re.findall(r"\w+", text.lower())) - COMMON_WORDS


def best_line(lines, question):
    """The line with most words of the question, if it has at least two."""
    line = max(lines, key=lambda line: len(words(line) & words(question)))
    return line if len(words(line) & words(question)) >= 2 else None


def ask_model(model, facts, question, seed):
    if not (url := os.environ.get("INFERENCE_URL")):
        sys.exit("Set INFERENCE_URL to the model's server, as in http://127.0.0.1:8000/v1.")
    prompt = "\n".join([*facts, "", f"Answer in one sentence: {question}"])
    body = {"model": model["name"], "messages": [{"role": "user", "content": prompt}]}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(
        f"{url.rstrip('/')}/chat/completions",
        json.dumps({**body, **model["parameters"], "seed": seed}).encode(),
        headers,
    )
    if key := os.environ.get("INFERENCE_API_KEY"):
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    with urllib.request.urlopen(request) as response:
        reply = json.load(response)
    usage = reply.get("usage") or {}
    return reply["choices"][0]["message"]["content"] or "", {
        "input_tokens": usage.get("prompt_tokens"),
        "output_tokens": usage.get("completion_tokens"),
        "total_tokens": usage.get("total_tokens"),
    }


def main():
    run = json.load(sys.stdin)
    question = run["task"]["prompt"]
    handbook = Path("handbook.md").read_bytes()  # The runner has put it in the workspace.
    facts = handbook.decode().splitlines()

    retrieval = {"latencies_ms": [], "hit": None}
    if snapshot := run["knowledge_snapshot_path"]:
        began = time.perf_counter()
        note = best_line(Path(snapshot).read_text(encoding="utf-8").splitlines(), question)
        retrieval = {"latencies_ms": [(time.perf_counter() - began) * 1000], "hit": bool(note)}
        facts += [note] if note else []

    if "--scripted" in sys.argv:
        answer, tokens = best_line(facts, question) or "I do not know.", NO_TOKENS
    else:
        answer, tokens = ask_model(run["conditions"]["model"], facts, question, run["repeat"])
    print(answer, file=sys.stderr)

    expected = re.search(r"`(.+)`", run["task"]["acceptance_criteria"])[1]
    result = {
        "initial_state_sha256": hashlib.sha256(handbook).hexdigest(),
        "acceptance": {
            "method": "automated",
            "status": "passed" if expected.lower() in words(answer) else "failed",
            "evidence_sha256": hashlib.sha256(answer.encode()).hexdigest(),
        },
        "retrieval": retrieval,
        # No model built or searches this memory. The price of a token is unknown, so is `cost`.
        "token_usage": {
            "worker": tokens,
            **dict.fromkeys(("admin", "retrieval", "model_other"), NO_TOKENS),
        },
    }
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main()
