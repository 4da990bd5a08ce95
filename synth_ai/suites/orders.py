"""Having a process of its own check or run one eval of a suite."""

import asyncio
import dataclasses
import json
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from synth_ai.report.codes import GATE_FAILED, INCOMPLETE
from synth_ai.runtime.children import exit_problem, kill_child, run_process, start_child
from synth_ai.validation import Table

Action = Literal["check", "start", "resume"]

_COMMAND = (sys.executable, "-m", "synth_ai", "suite-eval")
_MOST_BYTES = 2**30


@dataclass(frozen=True)
class Order:
    """It goes by stdin, since settings may hold keys."""

    action: Action
    config: str
    given: Table
    run_id: str
    location: str
    is_rolling: bool = False
    allow_changed: bool = False
    error_file: str = ""  # Where the process leaves the message that it ends with.

    def encode(self, error_file: str) -> bytes:
        return json.dumps(
            dataclasses.asdict(self) | {"error_file": error_file}, default=str
        ).encode()


async def problem_in_check(order: Order) -> str | None:
    with tempfile.NamedTemporaryFile() as errors:
        stdin = order.encode(errors.name)
        ended = await run_process(_COMMAND, timeout=None, max_stdout_bytes=_MOST_BYTES, stdin=stdin)
        if ended.problem is None:
            return None
        return _message(errors.name) or f"its process {ended.problem}.\n{ended.stderr_tail}".strip()


class Foreman:
    """Runs one order at a time, and passes Ctrl-C on to it."""

    def __init__(self) -> None:
        self.is_interrupted = False
        self._child: subprocess.Popen[bytes] | None = None
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt)

    async def problem_in(self, order: Order) -> str | None:
        """What kept it from ending as a run does. Its progress goes to our stderr."""
        with tempfile.NamedTemporaryFile() as errors:
            child = start_child(_COMMAND, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
            self._child = child
            try:
                await asyncio.to_thread(child.communicate, order.encode(errors.name))
            finally:
                kill_child(child)
                self._child = None
            if child.returncode in (0, INCOMPLETE, GATE_FAILED) or self.is_interrupted:
                return _message(errors.name)
            return _message(errors.name) or f"Its process {exit_problem(child.returncode)}."

    def _interrupt(self) -> None:
        self.is_interrupted = True
        if self._child:
            self._child.send_signal(signal.SIGINT)


def _message(file: str) -> str | None:
    return Path(file).read_text(encoding="utf-8", errors="replace") or None
