"""What a built-in judge knows about the run that it judges."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class JudgeContext:
    # `rubrics` of the app's /info.
    rubric: dict[str, Any] | None = None
    # The run's server and model, which a judge uses unless it names its own.
    inference_url: str | None = None
    model: str | None = None
    # Belongs to the run's URL only.
    run_api_key_env: str | None = None
    # From the judge's own table. Belongs to the `inference_url` beside it.
    api_key_env: str | None = None
