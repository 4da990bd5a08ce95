"""Running a package's evaluator on a folder, in a process of its own."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

from synth_ai.errors import ConfigError
from synth_ai.jsontext import MAX_DEPTH
from synth_ai.runtime.children import run_process
from synth_ai.scoring.package import EVALUATOR
from synth_ai.scoring.settings import ServiceSettings
from synth_ai.textfiles import MIB

MAX_RESULT_BYTES = 4 * MIB
MAX_PRINTED_BYTES = 256 * MIB

_HOST = Path(__file__).with_name("evaluator_host.py")


class EvaluatorFailure(Exception):
    """For the operator's eyes only: it may hold host paths and ground truth."""

    def __init__(self, message: str, traceback: str) -> None:
        super().__init__(message)
        self.traceback = traceback


async def run_evaluator(
    package_dir: Path, output_dir: Path, settings: ServiceSettings, control_token: str
) -> dict[str, Any]:
    """What the evaluator returned, NaN included."""
    # The marker frames the result, since a wrapper given as --python may print too.
    marker = uuid.uuid4().hex
    inherited = {name: value for name, value in os.environ.items() if control_token not in value}
    child = await run_process(
        [settings.python, str(_HOST), str(package_dir / EVALUATOR), marker],
        env={**inherited, "OUTPUT_DIR": str(output_dir)},
        timeout=settings.evaluator_timeout,
        max_stdout_bytes=MAX_RESULT_BYTES,
        max_stderr_bytes=MAX_PRINTED_BYTES,
    )
    if child.ending == "launch_failed":  # The host's fault, which must not cost an attempt.
        raise ConfigError(f"The evaluators' interpreter {child.problem}.")
    parts = child.stdout.split(marker.encode())
    if len(parts) != 3:
        problem = child.problem or "ended without a result"
        raise EvaluatorFailure(f"The evaluator {problem}.", child.stderr_tail)
    try:
        report = json.loads(parts[1])
        _check_depth(report)
    except (ValueError, RecursionError) as error:
        message = f"The evaluator's result cannot be read: {error}."
        raise EvaluatorFailure(message, child.stderr_tail) from None
    if "error" in report:
        printed = child.stderr_tail and f"\nThe end of what it printed:\n{child.stderr_tail}"
        raise EvaluatorFailure(report["error"], report["traceback"] + printed)
    return dict(report["result"])


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        groups = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for group in groups for item in group if isinstance(item, dict | list)]
    if level:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
