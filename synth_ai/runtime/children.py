"""Running a child process, and ending everything that it started.

asyncio's own subprocesses do not fit: waiting for one also waits for any grandchild that holds
its pipes, and a cancellation during the launch leaves its process group alive.
"""

import asyncio
import atexit
import contextlib
import errno
import os
import resource
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from synth_ai.runtime import janitor

Ending = Literal["exited", "launch_failed", "timeout", "output_limit"]

STDERR_TAIL_BYTES = 8192
_CHUNK_BYTES = 2**16
# More than a pipe holds. It bounds the last read, should a writer have left the process group.
_DRAIN_BYTES = 2**21
# A killed process ends at once unless it is stuck in the kernel, on a dead mount for instance.
_REAP_SECONDS = 10

_live_groups: set[int] = set()


@dataclass(frozen=True)
class ProcessResult:
    """How a child ended. `exit_code` is minus the signal that killed it, or None if it has none."""

    ending: Ending
    exit_code: int | None
    wall_seconds: float
    stdout: bytes = b""
    stderr_tail: str = ""
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    # Why the child did not succeed, as a predicate: "exited with code 3". None if it did.
    problem: str | None = None


def start_child(argv: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a child that cannot outlive this program. The caller owes it a `kill_child`.

    It leads a session of its own, so Ctrl-C does not reach it. The options are Popen's.
    """
    child = subprocess.Popen(argv, start_new_session=True, **options)
    _live_groups.add(child.pid)
    janitor.watch(child.pid)
    return child


def kill_child(child: subprocess.Popen[bytes]) -> list[int]:
    """End it and whatever it started. Also for one that has exited, whose id may be reused.

    Gives the processes that are now dying.
    """
    return _kill_group(child.pid)


async def run_process(
    argv: Sequence[str],
    *,
    timeout: float | None,
    max_stdout_bytes: int,
    stdin: bytes = b"",
    cwd: Path | str | None = None,
    env: Mapping[str, str] | None = None,
    max_stderr_bytes: int | None = None,
    keeps_stderr: bool = False,
    until: Callable[[int], Coroutine[Any, Any, None]] | None = None,
    extra_seconds: Callable[[], float] = float,  # To add to `timeout`, once that has passed.
) -> ProcessResult:
    """Run `argv` with no shell, in a process group that ends when this call or program does.

    `env` replaces the environment. A relative `argv[0]` with a slash starts from `cwd`.
    `keeps_stderr` keeps all of it up to its limit, and not only the tail. `until` is given the
    child's id, and its return counts as the timeout.
    """
    life = _Lifetime()
    try:
        try:
            process = await life.begin(argv, cwd, env)
        except (OSError, ValueError) as error:
            problem = f"could not be started: {_launch_cause(error, argv)}"
            return ProcessResult("launch_failed", None, life.seconds, problem=problem)
        limits = (max_stdout_bytes, max_stderr_bytes, keeps_stderr)
        with _Pipes(process, stdin, *limits, life.interrupt) as pipes:
            with _interrupting(until and until(process.pid), life.interrupt):
                await _wait(life.interrupt, timeout)
            while not life.interrupt.is_set() and (more := extra_seconds()) > 0:
                if (left := (timeout or 0) + more - life.seconds) <= 0:
                    break
                await _wait(life.interrupt, max(left, 0.05))
            timed_out = process.returncode is None and pipes.overflow is None
            await life.end()
            pipes.drain()
    finally:
        await life.close()

    ending: Ending = "timeout" if timed_out else "output_limit" if pipes.overflow else "exited"
    return ProcessResult(
        ending=ending,
        exit_code=process.returncode,
        wall_seconds=life.seconds,
        stdout=bytes(pipes.stdout.kept),
        stderr_tail=pipes.stderr.kept.decode(errors="replace"),
        stdout_bytes=pipes.stdout.count,
        stderr_bytes=pipes.stderr.count,
        problem=("was stopped" if timeout is None else f"did not end within {timeout:g} s")
        if timed_out
        else pipes.overflow or exit_problem(process.returncode),
    )


def allow_open_files(wanted: int) -> int:
    """Raise this process's limit, which macOS sets at 256. Gives how many of `wanted` it allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        most = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
            return most
        return soft
    return wanted


class _Output:
    """One of a child's output pipes: counts every byte, and keeps the start or the end."""

    def __init__(self, pipe: IO[bytes], limit: int | None, keep: slice) -> None:
        self.pipe = pipe
        self.limit = limit
        self.count = 0
        self.kept = bytearray()
        self._surplus = slice(keep.stop, None) if keep.start is None else slice(None, keep.start)

    @property
    def is_over(self) -> bool:
        return self.limit is not None and self.count > self.limit

    def read(self) -> bool:
        """Take what is there, without waiting. False if nothing was."""
        try:
            chunk = os.read(self.pipe.fileno(), _CHUNK_BYTES)
        except BlockingIOError:
            return False
        self.count += len(chunk)
        self.kept += chunk
        del self.kept[self._surplus]
        if not chunk or self.is_over:
            asyncio.get_running_loop().remove_reader(self.pipe)
        return bool(chunk)

    def drain(self) -> None:
        stop = self.count + _DRAIN_BYTES
        while not self.is_over and self.count < stop and self.read():
            pass


class _Lifetime:
    """A child from its launch to its end. It has a thread, since a launch can take long.

    That thread lasts as long as the child, which may have asked Linux to die with it.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._process: subprocess.Popen[bytes] | None = None
        self._launching = threading.Lock()
        self._is_over = False
        self._began_at = time.monotonic()
        self._exited_at: float | None = None
        self._exited = asyncio.Event()
        # Set when there is no more reason to wait.
        self.interrupt = asyncio.Event()

    @property
    def seconds(self) -> float:
        return (self._exited_at or time.monotonic()) - self._began_at

    async def begin(
        self, argv: Sequence[str], cwd: Path | str | None, env: Mapping[str, str] | None
    ) -> subprocess.Popen[bytes]:
        launched: Future[subprocess.Popen[bytes]] = Future()
        launched.set_running_or_notify_cancel()

        def live() -> None:
            try:
                launched.set_result(process := self._launch(argv, cwd, env))
            except Exception as error:
                launched.set_exception(error)
            else:
                self._reap(process)

        threading.Thread(target=live, name="synth-ai-child", daemon=True).start()
        return await asyncio.wrap_future(launched)

    def _launch(
        self, argv: Sequence[str], cwd: Path | str | None, env: Mapping[str, str] | None
    ) -> subprocess.Popen[bytes]:
        with self._launching:
            if self._is_over:
                raise ValueError("the call was cancelled")
            self._began_at = time.monotonic()
            self._process = process = start_child(
                argv,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env=env,
            )
        return process

    async def end(self) -> None:
        with self._launching:  # Waits out a launch under way, so that its child is not missed.
            was_over, self._is_over = self._is_over, True
        if self._process and not was_over:
            dying, deadline = kill_child(self._process), time.monotonic() + _REAP_SECONDS
            await _wait(self._exited, _REAP_SECONDS)
            # So that none of them still writes while the caller reads their files.
            while (dying := list(filter(_is_running, dying))) and time.monotonic() < deadline:
                await asyncio.sleep(0.002)

    async def close(self) -> None:
        try:
            await self.end()
        finally:
            if process := self._process:
                for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                    pipe.close()

    def _reap(self, process: subprocess.Popen[bytes]) -> None:
        process.wait()
        self._exited_at = time.monotonic()
        # Here, and not on a loop that may be busy: an empty group's id is free to be reused.
        kill_child(process)
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._exited.set)
            self._loop.call_soon_threadsafe(self.interrupt.set)


class _Pipes:
    """Feeds a child and reads from it, on the loop, for the length of a `with` block."""

    def __init__(
        self,
        process: subprocess.Popen[bytes],
        stdin: bytes,
        max_stdout: int,
        max_stderr: int | None,
        keeps_stderr: bool,
        overflowed: asyncio.Event,
    ) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._loop = asyncio.get_running_loop()
        self._stdin = process.stdin
        self._unsent = memoryview(stdin)
        self._overflowed = overflowed
        self.stdout = _Output(process.stdout, max_stdout, keep=slice(max_stdout))
        kept = slice(max_stderr) if keeps_stderr else slice(-STDERR_TAIL_BYTES, None)
        self.stderr = _Output(process.stderr, max_stderr, keep=kept)

    def __enter__(self) -> "_Pipes":
        for pipe in (self._stdin, self.stdout.pipe, self.stderr.pipe):
            os.set_blocking(pipe.fileno(), False)
        for output in (self.stdout, self.stderr):
            self._loop.add_reader(output.pipe, self._read, output)
        self._loop.add_writer(self._stdin, self._feed)
        return self

    def __exit__(self, *_: object) -> None:
        if not self._stdin.closed:
            self._loop.remove_writer(self._stdin)
        for output in (self.stdout, self.stderr):
            self._loop.remove_reader(output.pipe)

    @property
    def overflow(self) -> str | None:
        for name, output in (("stdout", self.stdout), ("stderr", self.stderr)):
            if output.is_over:
                return f"wrote more than the limit of {output.limit:,} bytes to {name}"
        return None

    def drain(self) -> None:
        self.stdout.drain()
        self.stderr.drain()

    def _read(self, output: _Output) -> None:
        output.read()
        if output.is_over:
            self._overflowed.set()

    def _feed(self) -> None:
        try:
            sent = os.write(self._stdin.fileno(), self._unsent[:_CHUNK_BYTES])
        except BlockingIOError:
            return
        except BrokenPipeError:
            sent = len(self._unsent)
        self._unsent = self._unsent[sent:]
        if not self._unsent:
            self._loop.remove_writer(self._stdin)
            self._stdin.close()


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


@contextlib.contextmanager
def _interrupting(until: Coroutine[Any, Any, None] | None, event: asyncio.Event) -> Iterator[None]:
    if until is None:
        yield
        return
    task = asyncio.create_task(until)
    task.add_done_callback(lambda _: event.set())
    try:
        yield
        if task.done():
            task.result()
    finally:
        task.cancel()


def _is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2][1:2] not in b"ZX"
    except OSError:
        return False


def _kill_group(group: int) -> list[int]:
    if group not in _live_groups:
        return []
    dying = janitor.kill_family(group)
    _live_groups.discard(group)
    janitor.forget(group)
    return dying


@atexit.register
def _kill_live_groups() -> None:
    """For children that are kept, and those of a daemon thread, which is never cancelled."""
    for group in list(_live_groups):
        _kill_group(group)


# A forked copy of this program does not own the children of the original.
os.register_at_fork(after_in_child=_live_groups.clear)


def _launch_cause(error: OSError | ValueError, argv: Sequence[str]) -> str:
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    cause = f"{error.strerror} ({error.filename})" if error.filename else error.strerror
    # The system blames a script that is there, when the fault is in its first line.
    is_there = error.filename == argv[0] and os.path.isabs(argv[0]) and os.path.isfile(argv[0])
    if is_there and error.errno in (errno.ENOENT, errno.ENOEXEC):
        cause += ". A script must start with #! and an interpreter that exists, and have LF lines"
    return cause


def exit_problem(code: int | None) -> str | None:
    if not code:
        return None
    if code > 0:
        return f"exited with code {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by signal {names.get(-code, -code)}"
