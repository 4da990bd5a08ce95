"""A process that watches ours, and speaks for it when users' code has crashed or frozen it.

Code that never lets go of the interpreter's lock stops all our threads, and a segmentation fault
ends them, so none can report either. The witness shares a block of memory with us, which holds a
pulse and the calls in flight, and it is where `faulthandler` writes. This file is that process,
and imports little so that it starts quickly. `watch.py` is our end.
"""

import marshal
import mmap
import os
import select
import signal
import struct
import sys

FATAL = "Fatal Python error"  # How faulthandler's report begins.
TICK_SECONDS = 0.25

# The memory: a byte of pulse, the brief, and a record for each call in flight.
BRIEF_AT, CALLS_AT = 8, 2**14
CALL = struct.Struct("dq48s")  # Its timeout, or 0 if the record is free; its seed; and who has it.

_SECONDS_TO_REPORT = 2
_MOST_NAMED = 8
_WAITING = ("wait", "select", "_work", "_worker", "_beat", "_try_wait", "_wait_for_tstate_lock")


def telling_stacks(report: str, *, is_frozen: bool = False) -> str:
    """The part of faulthandler's report that shows the cause: idle threads are left out."""
    heading, *threads = report.strip().split("\n\n")
    stacks = [each for each in threads if "\n  File " in each]
    current = [each for each in stacks if each.startswith("Current") and not is_frozen]
    busy = [each for each in stacks if each.split("\n")[1].split()[-1] not in _WAITING]
    shown = [_innermost(each) for each in current or busy or stacks]
    return "\n\n".join(shown if is_frozen else [heading, *shown])


def _innermost(stack: str) -> str:
    """Without the frames through which we called the user's code."""
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    lines = stack.split("\n")
    first_own = next((at for at, line in enumerate(lines) if at and ours not in line), 0)
    end = next((at for at, line in enumerate(lines) if at > first_own and ours in line), None)
    return "\n".join(lines[:end])


def _in_flight(memory: mmap.mmap) -> list[tuple[float, int, bytes]]:
    return [call for call in CALL.iter_unpack(memory[CALLS_AT:]) if call[0]]


def _brief(memory: mmap.mmap) -> tuple[float, float, str, str]:
    """The time limit outside any call, the grace, the file of the note, and the advice."""
    brief: tuple[float, float, str, str] = marshal.loads(memory[BRIEF_AT:CALLS_AT])
    return brief


def _is_stopped(pid: int) -> bool:
    """As by a debugger. Ctrl-Z stops the witness too."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2].split()[0] in b"Tt"
    except OSError:
        return False


def _await_the_end(parent: int, memory: mmap.mmap) -> float:
    """Gives the seconds for which it has been frozen, or 0 once it has crashed or gone."""
    interrupts: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: interrupts.append(number))
    # Ticks are counted, and not read from a clock, which goes on while the machine is paused.
    pulse, silence = 0, 0.0
    while not select.select([0], [], [], TICK_SECONDS)[0] and os.getppid() == parent:
        if memory[0] != pulse or _is_stopped(parent):
            pulse, silence = memory[0], 0
            interrupts.clear()
            continue
        silence += TICK_SECONDS
        limit, grace, *_ = _brief(memory)
        if silence > 1 and len(interrupts) > 1:
            return silence
        if silence > grace:
            timeouts = (call[0] for call in _in_flight(memory))
            if silence > grace + min(timeouts, default=limit):
                return silence
    return 0


def _last_words() -> str:
    words = b""
    while select.select([0], [], [], _SECONDS_TO_REPORT)[0] and (more := os.read(0, 2**16)):
        words += more
    return words.decode(errors="replace")


def _named(calls: list[tuple[float, int, bytes]]) -> str:
    names = sorted({(seed, who.rstrip(b"\0").decode(errors="ignore")) for _, seed, who in calls})
    shown = [f"seed {seed} ({who})" for seed, who in names[:_MOST_NAMED]]
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return f" while running {', '.join(shown)}{more}" if names else ""


def _serve() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    parent, memory = int(sys.argv[1]), mmap.mmap(int(sys.argv[2]), 0)
    if frozen_s := _await_the_end(parent, memory):
        os.kill(parent, signal.SIGABRT)  # It answers with its stacks.
    words = _last_words()
    if frozen_s and os.getppid() == parent:
        os.kill(parent, signal.SIGKILL)
    *_, note, advice = _brief(memory)
    running = _named(_in_flight(memory))
    if frozen_s:
        what = f"The interpreter froze for {frozen_s:.0f} s{running}"
    elif words:
        what = f"The interpreter crashed{running}"
    else:  # Most often `kill -9`, which is no fault of the app's.
        what, note = f"The process ended without warning{running}", ""
        advice = "It may have been killed, or run out of memory."
    stacks = telling_stacks(words, is_frozen=bool(frozen_s)) + "\n\n" if words else ""
    if note:
        leave_note(note, what)
    if words or running or frozen_s:
        text = f"\n{stacks}Error: {what}. {advice}".rstrip()
        os.write(2, text.encode(errors="replace") + b"\n")


def leave_note(path: str, what: str) -> None:
    """For the next sitting. It may be in a shared folder, so no link is followed."""
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
        with open(os.open(path, flags, 0o644), "w", encoding="utf-8") as file:
            file.write(what)
    except OSError:
        return


if __name__ == "__main__":
    _serve()
