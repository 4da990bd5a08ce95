"""The exit code that a result earns."""

from synth_ai.report.model import Summary

INCOMPLETE = 3
GATE_FAILED = 4
INTERRUPTED = 130


def gate_code(summary: Summary) -> int:
    gates = summary.gates
    if summary.lacks_score or not all(gate.decided for gate in gates):
        return INCOMPLETE
    return 0 if all(gate.passed for gate in gates) else GATE_FAILED


def exit_code(summary: Summary, *, was_interrupted: bool = False) -> int:
    if summary.status not in ("complete", "decided"):
        return INTERRUPTED if was_interrupted else INCOMPLETE
    return gate_code(summary)
