"""One attempt's commands."""

import asyncio
import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from synth_ai.runtime.children import ProcessResult, run_process
from synth_ai.runtime.sandbox.folder import Folder
from synth_ai.runtime.sandbox.guard import Guard, Limit
from synth_ai.runtime.sandbox.settings import Confinement, NoSandbox, SandboxError
from synth_ai.runtime.sandbox.walls import KINDS, Walls
from synth_ai.textfiles import MIB

MAX_OUTPUT_BYTES = 8 * MIB
MAX_FILE_BYTES = 512 * MIB
MAX_ARGUMENT_BYTES = 120 * 1024  # Of all together. Linux takes 128 KiB in one.

_CANNOT_RUN = 126  # As a shell has it.
_KILLED = 128 + 9
_PROBE_SECONDS = 60
# Short of memory, the kernel is to end the command rather than the run.
_OUTER = '{ echo 1000 > /proc/self/oom_score_adj; } 2> /dev/null; exec "$@"'
# The mark tells a command that failed from a sandbox that did. The shell stays, to be process 1.
_STARTED = b"+"
_INNER = (
    "{{ ulimit -c 0; ulimit -d {memory_kib}; ulimit -f {file_blocks}; }} 2> /dev/null; "
    'printf +; (exec "$@"); exit'
)

_checked: WeakKeyDictionary[Confinement, Walls] = WeakKeyDictionary()
_checking = threading.Lock()


@dataclass(frozen=True)
class Done:
    """How a command ended. `returncode` is 128 + N if signal N ended it."""

    returncode: int
    stdout: str
    stderr: str
    exceeded: Limit | None = None  # The limit for which it was ended.
    seconds: float = 0.0

    @property
    def timed_out(self) -> bool:
        return self.exceeded == "time"


def walls_for(confinement: Confinement) -> Walls:
    """Raises NoSandbox, with what to do, unless Python runs behind them. It blocks."""
    with _checking:
        if confinement not in _checked:
            walls: Walls = KINDS[confinement.settings.kind](confinement)
            _probe(walls, confinement)
            _checked[confinement] = walls
        return _checked[confinement]


def _probe(walls: Walls, confinement: Confinement) -> None:
    with contextlib.closing(Session(confinement, walls)) as session:
        try:
            done = session.run(["python3", "-c", ""], {}, b"", _PROBE_SECONDS, threading.Event())
        except _NotStarted as error:
            raise NoSandbox(walls.advice(error.cause)) from None
    if done.returncode:
        raise NoSandbox(
            f"`python3` does not run in the sandbox: {_last_line(done.stderr) or done.exceeded}. "
            "Add the folders that it needs to `read` in [eval.sandbox]."
        )


class _NotStarted(SandboxError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The sandbox did not start: {cause}.")
        self.cause = cause


class Session:
    """Safe from any thread that runs no event loop. Commands may overlap."""

    def __init__(self, confinement: Confinement, walls: Walls | None = None) -> None:
        try:
            self.folder = Folder()
        except OSError as error:
            raise _no_room(error) from None
        self._confinement, self._walls = confinement, walls
        self._changed = threading.Condition()
        self._running: set[threading.Event] = set()
        self._is_closed = False

    def run(
        self,
        argv: Sequence[str],
        files: Mapping[str, bytes],
        stdin: bytes,
        timeout: float,
        stop: threading.Event,
    ) -> Done:
        """Setting `stop` ends it. Raises SandboxError."""
        walls = self._walls or walls_for(self._confinement)
        memory = self._confinement.settings.memory_mb * MIB
        inner = _INNER.format(memory_kib=memory // 1024, file_blocks=MAX_FILE_BYTES // 512)
        guard = Guard(timeout, memory, self.folder, stop)
        with self._turn(walls, files, stop) as variables:
            if problem := _unrunnable(argv):
                return Done(_CANNOT_RUN, "", f"sh: {problem}\n")
            confined = walls.command(["/bin/sh", "-c", inner, "sh", *argv], self.folder)
            running = run_process(
                ["/bin/sh", "-c", _OUTER, "sh", *confined],
                timeout=None,
                until=guard.watch,
                max_stdout_bytes=MAX_OUTPUT_BYTES + len(_STARTED),
                max_stderr_bytes=MAX_OUTPUT_BYTES,
                keeps_stderr=True,
                stdin=stdin,
                cwd=self.folder.workspace,
                env=variables,
            )
            return _done(asyncio.run(running), guard)

    def close(self) -> None:
        """End the commands that still run, and remove the files."""
        with self._changed:
            self._is_closed = True
            for stop in self._running:
                stop.set()
            self._changed.wait_for(lambda: not self._running)
        self.folder.remove()

    @contextlib.contextmanager
    def _turn(
        self, walls: Walls, files: Mapping[str, bytes], stop: threading.Event
    ) -> Iterator[dict[str, str]]:
        with self._changed:
            if self._is_closed:
                raise RuntimeError("this rollout has ended, so it runs no more commands")
            try:
                for name, content in files.items():
                    self.folder.write(name, content)
                variables = walls.variables(self.folder)
            except OSError as error:
                raise _no_room(error) from None
            self.folder.put_back()
            self.folder.has_been_used = True
            self._running.add(stop)
        try:
            yield variables
        finally:
            with self._changed:
                self._running.remove(stop)
                self._changed.notify_all()
                if not (self._running or self._is_closed):
                    self.folder.make_safe()


def _unrunnable(argv: Sequence[str]) -> str | None:
    """A model may have written the arguments, so this is its result, and no error of the app."""
    if any("\0" in argument for argument in argv):
        return "an argument holds a NUL character"
    if sum(len(argument.encode()) + 9 for argument in argv) > MAX_ARGUMENT_BYTES:
        return f"the arguments are over the limit of {MAX_ARGUMENT_BYTES // 1024} KiB"
    return None


def _done(child: ProcessResult, guard: Guard) -> Done:
    was_stopped = child.ending == "timeout"
    if not (child.stdout.startswith(_STARTED) or was_stopped):
        raise _NotStarted(_last_line(child.stderr_tail) or child.problem or "it ended at once")
    exceeded: Limit | None = guard.exceeded if was_stopped else None
    if child.ending == "output_limit":
        exceeded = "output"
    code = _KILLED if child.ending != "exited" or child.exit_code is None else child.exit_code
    stdout = child.stdout[len(_STARTED) :].decode(errors="replace")
    return Done(
        code if code >= 0 else 128 - code, stdout, child.stderr_tail, exceeded, child.wall_seconds
    )


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].rstrip(".")[:300]


def _no_room(error: OSError) -> SandboxError:
    return SandboxError(f"Cannot write the workspace: {error}. Set TMPDIR to another folder.")
