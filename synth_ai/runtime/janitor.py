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


def kill_family(leader: int) -> None:
    """Kill a session leader's process group and, on Linux, those of its live descendants.

    An agent's shell tool often starts a group of its own. None of those can hold a stranger, since
    a process joins only the groups of its own session.
    """
    groups, unvisited = {leader}, [leader]
    while unvisited:
        pid = unvisited.pop()
        with contextlib.suppress(OSError):
            if pid == leader and os.getsid(pid) != leader:
                continue  # It has ended, and its number is another's by now.
            groups.add(os.getpgid(pid))
            for thread in os.listdir(f"/proc/{pid}/task"):
                with open(f"/proc/{pid}/task/{thread}/children") as children:
                    unvisited += map(int, children.read().split())
    for group in groups:
        # macOS answers PermissionError for a group that holds only ended processes.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)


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
        shutil.rmtree(folder, ignore_errors=True)


os.register_at_fork(after_in_child=_disown)

if __name__ == "__main__":
    _serve()
