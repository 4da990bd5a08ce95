"""An agent that fits ever better models and submits each. It needs only the standard library.

It starts in its workspace, and knows EVAL_SERVICE_URL and EVAL_TOKEN.
"""

import csv
import json
import math
import os
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import linear_regression, mean
from typing import Any

URL, TOKEN = os.environ["EVAL_SERVICE_URL"], os.environ["EVAL_TOKEN"]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

Model = Callable[[float, float], float]


def call(path: str, body: dict[str, str] | None = None) -> Any:
    with DIRECT.open(URL + path, json.dumps(body).encode() if body else None) as reply:
        return json.load(reply)


def read(name: str) -> list[list[float]]:
    with Path("problem", "data", f"{name}.csv").open() as file:
        return [list(map(float, row.values())) for row in csv.DictReader(file)]


def models(train: list[list[float]]) -> Iterator[tuple[str, Model]]:
    average = mean(period for _, _, period in train)
    yield "the mean period", lambda length, amplitude: average

    scaled = [period / math.sqrt(length) for length, _, period in train]
    yield "the root of the length", lambda length, amplitude: mean(scaled) * math.sqrt(length)

    def with_term(term: Callable[[float], float]) -> Model:
        slope, base = linear_regression([term(amplitude) for _, amplitude, _ in train], scaled)
        return lambda length, amplitude: math.sqrt(length) * (base + slope * term(amplitude))

    yield "and the amplitude", with_term(lambda degrees: degrees)
    yield (
        "and its log-cosine",
        with_term(lambda degrees: math.log(math.cos(math.radians(degrees / 2)))),
    )


def main() -> None:
    for description, model in models(read("train")):
        if call(f"/time_remaining?eval_token={TOKEN}")["remaining_seconds"] == 0:
            break
        for instance in ("medium_swings", "wide_swings"):
            folder = Path("output", instance)
            folder.mkdir(parents=True, exist_ok=True)
            periods = [model(*row) for row in read(instance)]
            (folder / "predictions.json").write_text(json.dumps(periods))
        reply = call("/evaluate", {"eval_token": TOKEN})
        print(f"attempt {reply['attempt']}: {reply['aggregate_improvement']:+8.3f}  {description}")


if __name__ == "__main__":
    main()
