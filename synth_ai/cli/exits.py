"""Exit codes beyond Click's own: 1 for bad input and 2 for bad usage."""

from collections.abc import Sequence

from synth_ai.report.model import Gate

INCOMPLETE = 3
GATE_FAILED = 4
INTERRUPTED = 130


def gate_code(gates: Sequence[Gate]) -> int:
    if not all(gate.decided for gate in gates):
        return INCOMPLETE
    return 0 if all(gate.passed for gate in gates) else GATE_FAILED
