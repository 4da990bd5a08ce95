"""A small dataset of sums, and `bench` over it."""

import json
from pathlib import Path

from tests.model_server import says
from tests.support import cli_json, run_cli, strict_json

ROWS = [
    {"id": f"q{n}", "prompt": f"{n} + {n}", "answer": 2 * n, "cluster": "hard" if n % 2 else "easy"}
    for n in range(6)
]


def write_rows(rows=ROWS, name="sums.jsonl"):
    Path(name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return name


def number_in(request):
    return int(request.prompt.split()[0])


def adds(request):
    return says(f"It is {2 * number_in(request)}")


def flags(server, model="m", runs=2, concurrency=3):
    if not Path("sums.jsonl").exists():
        write_rows()
    return [
        *("bench", "--dataset", "sums.jsonl", "--model", model, "--inference-url", server.url),
        *("--runs", runs, "--concurrency", concurrency, "--stats-out", "stats.json"),
    ]


def bench(server, *more, expect=0, **sizes):
    return cli_json(*flags(server, **sizes), *more, expect=expect)


def refusal_of(server, *more, **sizes):
    """The message of a `bench` that must send nothing."""
    sent = len(server.requests)
    result = run_cli(*flags(server, **sizes), *more, expect=1)
    assert len(server.requests) == sent and "Traceback" not in result.stderr
    return result.stderr


def by_cluster(document):
    return {each["cluster"]: each for each in document["bench"]["clusters"]}


def warnings_of(document):
    return " ".join(document["bench"]["warnings"])


def stats():
    return strict_json(Path("stats.json").read_text())


def results(kind):
    (file,) = Path("results").glob(f"*_{kind}.jsonl")
    return [strict_json(line) for line in file.read_text().splitlines()]
