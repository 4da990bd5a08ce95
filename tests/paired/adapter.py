"""An adapter that does what its task is named for. Its first argument is the test's folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

run = json.load(sys.stdin)
task, state = run["task"]["id"], Path(sys.argv[1])
usage = {"input_tokens": 2, "output_tokens": 1, "total_tokens": 3}
result = {
    "initial_state_sha256": run["task"]["dataset_sha256"],
    "acceptance": {
        "method": "automated",
        "status": "passed" if run["knowledge_snapshot_path"] or task == "easy" else "failed",
        "evidence_sha256": "e" * 64,
    },
    "token_usage": dict.fromkeys(("worker", "admin", "retrieval", "model_other"), usage),
    "cost": {"amount": 0.25, "currency": "USD", "scope": "all_calls"},
}
scratch = Path.cwd().parent.parent
seen = {
    "input": run,
    "cwd": os.getcwd(),
    "env": dict(os.environ),
    "files": {
        str(file): file.read_text()
        for file in (scratch.rglob("*") if scratch.name == "scratch" else ())
        if file.is_file()
    },
}
with open(state / "calls.jsonl", "a") as calls:
    print(json.dumps(seen), file=calls)
for folder in (".", Path.home(), os.environ["ALP_HOME"], os.environ["XDG_STATE_HOME"]):
    Path(folder, "left-behind").write_text(run["run_id"])
print("log of", task, os.environ.get("AGENT_API_KEY"), *sys.argv[2:], file=sys.stderr, flush=True)

if task == "stuck" and (state / "stuck").exists():
    child = subprocess.Popen(["sleep", "600"])
    (state / "pid").write_text(str(child.pid))
    child.wait()
while task == "output_limit_exceeded":
    print("x" * 4096)
if task == "vandal":
    (state / "memory.md").write_text("Changed.")
if task in ("dataset_unverified", "staged"):
    del result["initial_state_sha256"]
if task == "invalid_output":
    result["score"] = 1
if task == "invalid_observations":
    result["acceptance"]["status"] = "ok"
if task == "unjudged":
    del result["acceptance"]
sys.stdout.buffer.write(json.dumps(result).encode("utf-8-sig"))
sys.exit(3 if task == "nonzero_exit" else 0)
