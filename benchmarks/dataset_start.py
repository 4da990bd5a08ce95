"""Time to the first request on 100,000 rows, by format: python -m benchmarks.dataset_start"""

import gzip
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet

from tests.model_server import ModelServer

ROWS = 100_000
ROUNDS = 3
MOST_RATIO = 2


def write_files(folder: Path) -> list[Path]:
    rng = random.Random(0)
    words = [f"word{n}" for n in range(5000)]
    rows = [
        {
            "question": " ".join(rng.choices(words, k=20)),
            "subject": rng.choice(words[:57]),
            "choices": [" ".join(rng.choices(words, k=4)) for _ in range(4)],
            "answer": rng.randrange(4),
        }
        for _ in range(ROWS)
    ]
    files = [folder / f"rows.{suffix}" for suffix in ("jsonl", "jsonl.gz", "parquet")]
    files[0].write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    files[1].write_bytes(gzip.compress(files[0].read_bytes(), 1))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), files[2])
    return files


def seconds_to_start(file: Path) -> float:
    arrivals = []
    with ModelServer(lambda _: arrivals.append(time.perf_counter()) or "A") as server:
        flags = ["--dataset", file, "--model", "m", "--inference-url", server.url, "--limit", "1"]
        start = time.perf_counter()
        command = [sys.executable, "-m", "synth_ai", "eval", *flags]
        subprocess.run(command, cwd=file.parent, check=True, capture_output=True)
    return arrivals[0] - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = write_files(Path(folder))
        rounds = [list(map(seconds_to_start, files)) for _ in range(ROUNDS)]
    best = list(map(min, zip(*rounds, strict=True)))
    for file, seconds in zip(files, best, strict=True):
        print(f"{file.name}: {seconds:.2f} s, {seconds / best[0]:.2f} of JSONL's time")
    sys.exit(max(best) > MOST_RATIO * best[0])


if __name__ == "__main__":
    main()
