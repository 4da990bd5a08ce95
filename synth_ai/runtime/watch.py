"""Our end of the witness: a pulse, the calls in flight, and the stack of a crash."""

import contextlib
import faulthandler
import marshal
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from os import _exit
from typing import NoReturn

from synth_ai.runtime import janitor, witness

GRACE_SECONDS = 5

_pipes: list[int] = []  # To the witnesses of the runs under way. The last hears of a crash.
_changing = threading.Lock()


class Watch:
    """It is used on the engine's thread."""

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = memory
        self._free = list(range(witness.CALLS_AT, len(memory), witness.CALL.size))[::-1]
        self._is_over = threading.Event()

    def brief(self, limit_s: float, note: str = "", advice: str = "") -> None:
        """`limit_s` is for a freeze outside any call. What happened goes into the file `note`."""
        brief = marshal.dumps((limit_s, GRACE_SECONDS, note, advice))
        self._memory[witness.BRIEF_AT : witness.BRIEF_AT + len(brief)] = brief

    def begin(self, who: bytes, seed: int, timeout: float) -> int:
        """Gives the ticket for `end`."""
        if not self._free:
            return 0
        witness.CALL.pack_into(self._memory, place := self._free.pop(), timeout, seed, who)
        return place

    def end(self, ticket: int) -> None:
        if ticket:
            witness.CALL.pack_into(self._memory, ticket, 0, 0, b"")
            self._free.append(ticket)

    def _beat(self) -> None:
        while not self._is_over.wait(witness.TICK_SECONDS):
            self._memory[0] = (self._memory[0] + 1) % 256


@contextlib.contextmanager
def exits_replaced() -> Iterator[None]:
    """Around the import of users' code, which may take `_exit` by name before a watch begins."""
    before, os._exit = os._exit, _exit_loudly if os._exit is _exit else os._exit
    try:
        yield
    finally:
        if os._exit is _exit_loudly and not _pipes:
            os._exit = before


@contextlib.contextmanager
def watched(most_calls: int, limit_s: float) -> Iterator[Watch | None]:
    """Meanwhile a freeze ends this process, and that or a crash is reported."""
    with contextlib.ExitStack() as undo:
        try:
            watch = _start(most_calls, limit_s, undo)
        except OSError:  # The work can go on without a witness.
            watch = None
        yield watch


def _start(most_calls: int, limit_s: float, undo: contextlib.ExitStack) -> Watch:
    with tempfile.TemporaryFile(buffering=0) as file:
        # Written out, since a full disk would otherwise show as SIGBUS.
        size = file.write(bytes(witness.CALLS_AT + most_calls * witness.CALL.size))
        watch = Watch(mmap.mmap(file.fileno(), size))
        watch.brief(limit_s)
        # Not through `start_child`: it must outlive us, and be stopped with us by Ctrl-Z.
        child = subprocess.Popen(
            [sys.executable, "-I", "-S", witness.__file__, str(os.getpid()), str(file.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=janitor.bare_environment(),
            pass_fds=[file.fileno()],
        )
    assert child.stdin
    undo.enter_context(child)
    undo.callback(watch._is_over.set)
    undo.callback(child.kill)
    undo.enter_context(_reporting_to(child.stdin.fileno()))
    threading.Thread(target=watch._beat, name="synth-ai-pulse", daemon=True).start()
    return watch


@contextlib.contextmanager
def _reporting_to(pipe: int) -> Iterator[None]:
    with _changing:
        _pipes.append(pipe)
        _redirect()
    try:
        yield
    finally:
        with _changing:
            _pipes[:] = [each for each in _pipes if each != pipe]
            _redirect()


def _redirect() -> None:
    """faulthandler is never disabled, which would undo the handlers that were set after it."""
    if os._exit in (_exit, _exit_loudly):
        os._exit = _exit_loudly if _pipes else _exit
    if faulthandler.is_enabled() or not _catches_faults():
        faulthandler.enable(_pipes[-1] if _pipes else 2)


def _catches_faults() -> bool:
    """Whether a library does, such as a Java VM, to which they are routine."""
    with contextlib.suppress(OSError), open("/proc/self/status") as status:
        mask = next((line.split()[1] for line in status if line.startswith("SigCgt")), "0")
        return bool(int(mask, 16) >> signal.SIGSEGV - 1 & 1)
    return False


def _exit_loudly(status: int) -> NoReturn:
    """In the place of `os._exit`, with which an app would pass for a run that went well."""
    for pipe in _pipes[-1:]:
        os.write(pipe, f"os._exit({status}) was called\n\n".encode())
        faulthandler.dump_traceback(pipe)
    _exit(1 if _pipes else status)


def _disown() -> None:
    """A forked copy of this program may crash or exit as it likes."""
    global _changing
    _changing = threading.Lock()
    if _pipes:
        _pipes.clear()
        _redirect()


os.register_at_fork(after_in_child=_disown)
