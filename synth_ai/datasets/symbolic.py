"""Comparing LaTeX expressions through math-verify, under a time limit."""

import importlib
import importlib.util
import re
from collections.abc import Callable
from typing import Any

from synth_ai.errors import ConfigError
from synth_ai.runtime.cpu_worker import OutOfTime, Worker

CPU_SECONDS = 5

# math-verify reads the e of 7.2e-05 as Euler's number.
_SCIENTIFIC = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]?\d+)")


def require_math_verify() -> None:
    """Raises ConfigError unless the extra is installed."""
    if importlib.util.find_spec("math_verify") is None:
        raise ConfigError(
            "The grader 'math' needs the math extra. Run: pip install 'math-verify>=0.9'"
        )


def equal_expressions(gold: str, answer: str) -> bool | None:
    """Whether the two are equal, or None if time ran out. It blocks, on any thread."""
    try:
        return bool(_worker.call(gold, answer))
    except OutOfTime:
        return None


def comparer() -> Callable[[str, str], bool]:
    """The comparison, for a worker. math-verify's own time limits cannot end a C call."""
    math_verify = importlib.import_module("math_verify")

    def parse(latex: str) -> Any:
        latex = _SCIENTIFIC.sub(lambda match: rf"{match[1]} \times 10^{{{int(match[2])}}}", latex)
        config = [math_verify.LatexExtractionConfig(boxed_match_priority=0)]
        return math_verify.parse(rf"\boxed{{{latex}}}", config, parsing_timeout=None)

    def equal(gold: str, answer: str) -> bool:
        # The default of 6 places would make every value under 5e-7 equal to 0.
        return bool(
            math_verify.verify(parse(gold), parse(answer), float_rounding=15, timeout_seconds=None)
        )

    equal("x + x", "2x")  # The first comparison loads the parser, which the limit must not count.
    return equal


_worker = Worker(comparer, cpu_seconds=CPU_SECONDS)
