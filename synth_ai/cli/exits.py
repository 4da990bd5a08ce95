"""Exit codes beyond Click's own: 1 for bad input and 2 for bad usage."""

INCOMPLETE = 3
GATE_FAILED = 4
INTERRUPTED = 130
