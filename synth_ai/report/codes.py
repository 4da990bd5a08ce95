"""The exit code that a result earns."""

from collections.abc import Sequence

from synth_ai.report.model import Gate, Summary

INCOMPLETE = 3
GATE_FAILED = 4
INTERRUPTED = 130


def code_of(gates: Sequence[Gate], *, is_whole: bool) -> int:
    if not (is_whole and all(gate.decided for gate in gates)):
        return INCOMPLETE
    return 0 if all(gate.passed for gate in gates) else GATE_FAILED


def gate_code(summary: Summary) -> int:
    return code_of(summary.gates, is_whole=not summary.lacks_score)


def exit_code(summary: Summary, *, was_interrupted: bool = False) -> int:
    if not summary.is_finished:
        return INTERRUPTED if was_interrupted else INCOMPLETE
    return gate_code(summary)
