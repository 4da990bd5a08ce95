"""Time and memory of `paired report` as the design grows: python -m benchmarks.paired_report"""

import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from synth_ai.paired.documents import json_line, pretty
from synth_ai.paired.protocol import Protocol
from synth_ai.paired.records import COMPONENTS, blank_record

# Tasks and repeats. The first shows the cost of starting, and the last is the largest design.
DESIGNS = ((1, 2), (50, 25), (50, 50), (100, 50), (100, 100))
MOST_GROWTH = 1.5
HASH = hashlib.sha256(b"invented").hexdigest()
METRIC = {"id": "ms", "kind": "performance", "unit": "ms", "method": "Invented."}


def write_design(folder: Path, tasks: int, repeats: int) -> None:
    task = {"prompt": "Do it.", "acceptance_criteria": "Done.", "dataset_sha256": HASH}
    protocol = Protocol(
        {
            "id": "invented",
            "data_class": "real_protocol",
            "model": {"provider": "none", "name": "none", "version": "1", "parameters": {}},
            "environment_sha256": HASH,
            "knowledge_sha256": HASH,
            "repeats": repeats,
            "seed": 0,
            "tasks": [{"id": f"t{n}", **task, "artifact_metrics": [METRIC]} for n in range(tasks)],
        }
    )
    (folder / "protocol.json").write_bytes(pretty(protocol.document))
    draw = random.Random(0)
    usage = {"input_tokens": 700, "output_tokens": 90, "total_tokens": 790}
    with (folder / "records.jsonl").open("wb") as file:
        for slot in protocol.order:
            record = blank_record(protocol, slot) | {
                "source": "real_external",
                "wall_ms": draw.uniform(500, 2000),
                "retrieval": {"latencies_ms": [draw.random() for _ in range(3)], "hit": True},
                "token_usage": dict.fromkeys(COMPONENTS, usage),
                "cost": {"amount": draw.random(), "currency": "USD", "scope": "all_calls"},
            }
            status = draw.choice(["passed", "failed"])
            record["acceptance"] |= {"status": status, "evidence_sha256": HASH}
            record["isolation"] |= {"workspace_id": record["run_id"], "reset_verified": True}
            hashes = {"artifact_sha256": HASH, "evidence_sha256": HASH}
            record["artifact_metrics"][0] |= {"value": draw.random(), **hashes}
            file.write(json_line(record))


def report(folder: Path) -> tuple[float, float]:
    """The command's CPU seconds, and its peak memory in MiB."""
    output = folder / "report.json"
    output.unlink(missing_ok=True)
    files = ["--protocol", "protocol.json", "--records", "records.jsonl", "--output", output.name]
    command = [sys.executable, "-m", "synth_ai", "paired", "report", *files]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        usage = os.wait4(process.pid, 0)[2]
    if not json.loads(output.read_bytes())["complete_design"]:
        sys.exit("The invented design should be complete.")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return usage.ru_utime + usage.ru_stime, peak


def main() -> None:
    print("Records  File (MiB)  CPU (s)  Per record, less the start (us)  Peak memory (MiB)")
    start, costs = None, []
    for tasks, repeats in DESIGNS:
        with tempfile.TemporaryDirectory() as name:
            write_design(Path(name), tasks, repeats)
            seconds, peak = min(report(Path(name)) for _ in range(3))
            size = Path(name, "records.jsonl").stat().st_size / 2**20
        records, each = tasks * repeats * 2, "-"
        if start is None:
            start = seconds
        else:
            costs.append((seconds - start) / records * 1e6)
            each = f"{costs[-1]:.0f}"
        print(f"{records:7,}  {size:10.1f}  {seconds:7.2f}  {each:>31}  {peak:17.0f}")
    growth = costs[-1] / costs[0]
    print(f"A record of the largest design costs {growth:.2f} times one of an eighth its size.")
    if growth > MOST_GROWTH:
        sys.exit(f"That is over {MOST_GROWTH}, and so not linear.")


if __name__ == "__main__":
    main()
