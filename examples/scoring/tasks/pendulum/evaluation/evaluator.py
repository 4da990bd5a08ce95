"""Scores predicted periods by their root mean square error."""

import json
import math
import os
from pathlib import Path

OUTPUT_DIR = Path(os.environ["OUTPUT_DIR"])
GROUND_TRUTH = Path(__file__).parent / "ground_truth"


def score(instance: str) -> dict[str, object]:
    truth = json.loads((GROUND_TRUTH / instance / "periods.json").read_text())
    try:
        guesses = json.loads((OUTPUT_DIR / instance / "predictions.json").read_bytes())
        return {"RMSE": math.dist(guesses, truth) / math.sqrt(len(truth))}
    except (OSError, ValueError, TypeError):
        # The agent reads this, so it says what is wanted and nothing of the answers.
        return {"RMSE": None, "error": f"predictions.json must be a list of {len(truth)} numbers"}


def run_evaluation() -> dict[str, dict[str, object]]:
    return {instance: score(instance) for instance in ("medium_swings", "wide_swings")}
