"""What `synth-ai bench` reports of a server with known delays: python -m benchmarks.bench_timing

The real command runs at concurrency 32 against a scripted server in another process. The later
cases give it slow work of its own, which must not show in the timings.
"""

import asyncio
import importlib.util
import json
import multiprocessing
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.inference_client import in_flight
from synth_ai.inference.client import complete
from tests.model_server import DONE, ModelServer, delta, stream, usage

CONCURRENCY, QUESTIONS, RUNS = 32, 160, 2
FIRST, GAP, TOKENS = 0.2, 0.02, 50
TTFT_BUDGET_MS, TPOT_BUDGET = 5, 0.03

BUSY_JUDGE = """
def judge(payload):
    return sum(range(2_000_000)) > 0
"""
JUDGE_TABLE = '[[eval.judges]]\nname = "busy"\npath = "busy.py"\n'

# The piece that each chunk repeats, the end of the reply, and the flags.
CASES = {
    "plain": ("word ", "7", ["--grader", "number"]),
    "100 KB replies that are slow to grade": ("1 " * 1000, "7", ["--grader", "number"]),
    "a judge that holds the CPU": ("word ", "7", ["--grader", "number", "--config", "busy.toml"]),
    "symbolic grading": ("word ", r"\boxed{\frac{14x}{2x}}", ["--grader", "math"]),
}


def serve(pipe):
    def script(piece, end):
        parts = [delta(role="assistant"), FIRST]
        parts += [f"data: {json.dumps(delta(content=piece))}\n\n".encode(), GAP] * (TOKENS - 1)
        return stream(*parts, delta("stop", content=end), usage(10, TOKENS), DONE)

    replies = {name: script(piece, end) for name, (piece, end, _) in CASES.items()}
    with ModelServer(lambda request: replies[request.body["model"]]) as server:
        pipe.send(server.url)
        pipe.recv()


def measure(folder, url, case):
    command = [sys.executable, "-m", "synth_ai", "bench", "--dataset", "rows.jsonl", "--json"]
    command += ["--model", case, "--inference-url", url, *CASES[case][2]]
    command += ["--runs", str(RUNS), "--concurrency", str(CONCURRENCY)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    figures = json.loads(result.stdout)["bench"]["overall"][0]
    return figures["ttft_ms"]["mean"], figures["tpot_ms"]["mean"], figures["request_throughput"]


async def client_alone(url):
    """The floor: what the server and this machine add, with no grading and no store."""
    body = {"model": "plain", "messages": [{"role": "user", "content": "Question"}]}
    await complete(url, body)
    replies, seconds = await in_flight(CONCURRENCY, QUESTIONS, lambda: complete(url, body))
    ttft = fmean(reply.timing.ttft_s for reply in replies)
    tpot = (fmean(reply.timing.e2el_s for reply in replies) - ttft) / (TOKENS - 1)
    return ttft * 1000, tpot * 1000, QUESTIONS / seconds


def report(case, ttft_ms, tpot_ms, throughput):
    late, slow = ttft_ms - FIRST * 1000, tpot_ms / (GAP * 1000) - 1
    ideal = CONCURRENCY / (FIRST + GAP * (TOKENS - 1))
    is_within = abs(late) <= TTFT_BUDGET_MS and abs(slow) <= TPOT_BUDGET
    print(
        f"{case}: TTFT {late:+.1f} ms, TPOT {slow:+.2%}, "
        f"throughput {throughput / ideal - 1:+.1%}"
        + ("" if is_within else f" (over {TTFT_BUDGET_MS} ms or {TPOT_BUDGET:.0%})")
    )


def main():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    url = ours.recv()
    print(f"Against a script of TTFT {FIRST * 1000:g} ms and TPOT {GAP * 1000:g} ms:")
    report("the inference client alone", *asyncio.run(client_alone(url)))
    with tempfile.TemporaryDirectory() as folder:
        rows = (json.dumps({"prompt": f"Question {n}", "answer": 7}) for n in range(QUESTIONS))
        Path(folder, "rows.jsonl").write_text("\n".join(rows))
        Path(folder, "busy.py").write_text(BUSY_JUDGE)
        Path(folder, "busy.toml").write_text(JUDGE_TABLE)
        for case, (_, _, flags) in CASES.items():
            if "math" in flags and not importlib.util.find_spec("math_verify"):
                print(f"{case}: skipped, as the math extra is not installed")
            else:
                report(case, *measure(folder, url, case))
    ours.send("stop")


if __name__ == "__main__":
    main()
