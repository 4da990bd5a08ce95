"""Calling a function in a child process, where a time limit can really end it.

SymPy on `9^{9^{9^9}}`, or a regular expression that backtracks, can spend hours inside one C
call that holds the interpreter's lock, so a thread would freeze the whole run. The child stays
for the next call, which `run_process` does not offer, and leaves when its input closes.
"""

import contextlib
import importlib
import json
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from synth_ai.errors import SynthError
from synth_ai.runtime.children import kill_child, start_child

_CHILD = (
    "import sys; sys.path.append(sys.argv[1]);"
    f"from {__name__} import serve; serve(sys.argv[2], sys.argv[3], float(sys.argv[4]))"
)


class WorkerError(SynthError):
    """The child could not start, or its function raised."""


class OutOfTime(WorkerError):
    """A call used up its CPU time, or ended the child in another way."""


class Worker:
    """Serves one call at a time, from any thread. Arguments and results are JSON.

    `prepare` is a module-level function. It runs once in the child, outside the time limit, and
    returns the function to call. The limit is CPU time, so a busy machine changes no result.
    """

    def __init__(self, prepare: Callable[[], Callable[..., Any]], *, cpu_seconds: float) -> None:
        self._prepare = prepare
        self._cpu_seconds = cpu_seconds
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None

    def call(self, *arguments: Any) -> Any:
        """The function's result. It blocks. Raises WorkerError."""
        request = json.dumps(arguments).encode() + b"\n"
        with self._lock:
            reply = b""
            try:
                if self._child is None or self._child.poll() is not None:
                    self._start()
                reply = self._exchange(request)
            finally:
                # After an interruption too, or a late reply would answer the next call.
                if not reply:
                    self.close()
        if not reply:
            raise OutOfTime(f"no result within {self._cpu_seconds:g} s of CPU time")
        result, error = json.loads(reply)
        if error:
            raise WorkerError(error)
        return result

    def close(self) -> None:
        """End the child. The next call starts another."""
        child, self._child = self._child, None
        if child is not None:
            with contextlib.suppress(BrokenPipeError), child:
                kill_child(child)

    def _start(self) -> None:
        self.close()
        root = str(Path(__file__).parents[2])
        target = [self._prepare.__module__, self._prepare.__name__, str(self._cpu_seconds)]
        self._child = start_child(
            [sys.executable, "-P", "-c", _CHILD, root, *target],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        _, error = json.loads(self._exchange(b"") or b'[null, "it ended at once"]')
        if error:
            raise WorkerError(f"The process for {target[0]} could not start: {error}")

    def _exchange(self, request: bytes) -> bytes:
        child = self._child
        assert child and child.stdin and child.stdout
        with contextlib.suppress(BrokenPipeError):
            child.stdin.write(request)
            child.stdin.flush()
        return child.stdout.readline()


def serve(module: str, prepare: str, cpu_seconds: float) -> None:
    """The child's side. SIGPROF keeps its default action, which ends even a C call."""
    replies, sys.stdout = sys.stdout, sys.stderr

    def reply(result: Any = None, error: Exception | None = None) -> None:
        print(json.dumps([result, error and repr(error)[:500]]), file=replies, flush=True)

    try:
        function = getattr(importlib.import_module(module), prepare)()
    except Exception as error:
        reply(error=error)
        return
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    reply()
    for line in sys.stdin:
        result, failure = None, None
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            result = function(*json.loads(line))
        except Exception as error:
            failure = error
        signal.setitimer(signal.ITIMER_PROF, 0)
        reply(result, failure)
