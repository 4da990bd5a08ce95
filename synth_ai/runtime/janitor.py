"""Cleaning up after a program that was killed, and so had no chance to.

A small process holds the list of live process groups and scratch folders. When its input closes,
however that came about, it ends and removes those still listed. This file is also that process,
so it imports only the standard library.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator

Item = int | str  # A process group, or a folder.

# Lets killed processes stop writing before their folders are removed.
_SETTLE_SECONDS = 0.05
# What Python needs to start and to spell a path. The janitor gets no others, so it holds no key.
_NEEDED_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LANG", "LC_CTYPE", "LC_ALL")

_starting = threading.Lock()
_pipe: int | None = None


def watch(item: Item) -> None:
    _tell(True, item)


def forget(item: Item) -> None:
    _tell(False, item)


def kill_family(leader: int) -> list[int]:
    """Kill a session leader's process group and, on Linux, those of its live descendants.

    An agent's shell tool often starts a group of its own. None of those can hold a stranger, since
    a process joins only the groups of its own session. Gives the processes that it found.
    """
    groups, found = {leader}, []
    for pid in _walk(leader):
        with contextlib.suppress(OSError):
            found.append(pid)
            groups.add(group := os.getpgid(pid))
            os.killpg(group, signal.SIGSTOP)  # Or they might multiply faster than they are found.
    for group in groups:
        # macOS answers PermissionError for a group that holds only ended processes.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
    return found


def family_of(leader: int) -> list[int]:
    """A session leader and, on Linux, its live descendants."""
    return list(_walk(leader))


def _walk(leader: int) -> Iterator[int]:
    try:
        # Otherwise it has ended, and its number is another's by now.
        unvisited = [leader] * (os.getsid(leader) == leader)
    except OSError:
        return
    while unvisited:
        yield (pid := unvisited.pop())
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with (
                    contextlib.suppress(OSError),
                    open(f"/proc/{pid}/task/{thread}/children") as ids,
                ):
                    unvisited += map(int, ids.read().split())


def remove_folder(folder: str) -> None:
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if os.path.lexists(folder):  # It is too deep for Python, or has parts that were locked.
        script = 'chmod -R u+rwx "$0" 2> /dev/null; rm -rf "$0" 2> /dev/null'
        argv = ["/bin/sh", "-c", script, folder]
        with contextlib.suppress(OSError):
            _reap(os.posix_spawn(argv[0], argv, {"PATH": os.defpath}))


def bare_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name in _NEEDED_VARIABLES}


def _tell(is_live: bool, item: Item) -> None:
    global _pipe
    with contextlib.suppress(OSError):  # The work can go on without a janitor.
        with _starting:
            if _pipe is None:
                _pipe = _start()
        os.write(_pipe, json.dumps([is_live, item]).encode() + b"\n")


def _start() -> int:
    reader, writer = os.pipe()
    streams = [
        (os.POSIX_SPAWN_DUP2, reader, 0),
        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    argv = [sys.executable, "-I", "-S", __file__]
    try:
        # In a group of its own, so that a signal to this program's group does not end it too.
        pid = os.posix_spawn(argv[0], argv, bare_environment(), file_actions=streams, setpgroup=0)
    except OSError:
        os.close(writer)
        raise
    finally:
        os.close(reader)
    threading.Thread(target=_reap, args=[pid], daemon=True).start()
    return writer


def _reap(pid: int) -> None:
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)


def _disown() -> None:
    """A forked copy of this program must not hold the janitor's input open."""
    global _pipe, _starting
    if _pipe is not None:
        os.close(_pipe)
    _pipe, _starting = None, threading.Lock()


def _serve() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if os.fork():  # As an orphan, it is spared when a worker is killed with all its family.
        os._exit(0)
    live: set[Item] = set()
    for line in sys.stdin:
        is_live, item = json.loads(line)
        (live.add if is_live else live.discard)(item)
    for group in (item for item in live if isinstance(item, int)):
        kill_family(group)
    time.sleep(_SETTLE_SECONDS if live else 0)
    for folder in (item for item in live if isinstance(item, str)):
        remove_folder(folder)


os.register_at_fork(after_in_child=_disown)

if __name__ == "__main__":
    _serve()
