"""`synth-ai` in a process of its own, forked from one that has its imports behind it."""

import atexit
import contextlib
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

# Python, the C library or aiohttp reads these once, so a fork would not notice a change.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "SSL_CERT_", "LD_")


def _start_up_variables(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


_ENVIRONMENT = dict(os.environ)


def can_fork(env):
    return _start_up_variables(env) == _start_up_variables(_ENVIRONMENT)


@functools.cache
def _server():
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-m", "tests.preloaded", str(theirs.fileno())],
            cwd=Path(__file__).parent.parent,
            env=_ENVIRONMENT,
            pass_fds=[theirs.fileno()],
            # Python sets up its streams by their kind, and most commands get pipes.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    atexit.register(server.communicate)
    atexit.register(ours.close)
    return ours, server


class Forked:
    """As much of `subprocess.Popen(text=True)` as the tests use."""

    def __init__(self, args, *, cwd, env, stdin, stdout, stderr):
        self.args, self.returncode = args, None
        requests, server = _server()
        self._link, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as sent:
            self.stdin, zero = _stream(stdin, "w", sent)
            self.stdout, one = _stream(stdout, "r", sent)
            self.stderr, two = _stream(stderr, "r", sent)
            socket.send_fds(requests, [b"."], [theirs.fileno(), zero, one, two])
        request = {"args": args, "cwd": os.path.abspath(cwd or "."), "env": env}
        try:
            self._link.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
            self.pid = self._next_number()
        except (OSError, ValueError):
            raise RuntimeError(f"could not fork:\n{server.communicate(timeout=10)[0]}") from None

    def _next_number(self):
        return int(self._link.recv(11, socket.MSG_WAITALL))

    def poll(self, timeout=0):
        if self.returncode is None:
            ended = select.poll()
            ended.register(self._link, select.POLLIN)
            if ended.poll(timeout and timeout * 1000):
                self.returncode = self._next_number()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self, input=None, timeout=None):
        """Unlike Popen's, it kills a command that outlasts the timeout."""
        pool = ThreadPoolExecutor()
        reads = [pool.submit(_read, stream) for stream in (self.stdout, self.stderr)]
        pool.shutdown(wait=False)
        if self.stdin:
            with contextlib.suppress(BrokenPipeError), self.stdin:
                self.stdin.write(input or "")
        if wait(reads, timeout).not_done:
            self.kill()
            self.stdout = self.stderr = None  # Closing one would wait for its reader.
            raise subprocess.TimeoutExpired(self.args, timeout)
        self.wait(timeout)
        return tuple(read.result() for read in reads)

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for stream in filter(None, (self.stdin, self.stdout, self.stderr)):
            stream.close()
        with self._link:
            self.wait()


def _read(stream):
    return stream and stream.read()


def _stream(given, mode, sent):
    """Our end, if there is one, and the descriptor for the command."""
    if given == subprocess.PIPE:
        ours, theirs = os.pipe()[:: 1 if mode == "r" else -1]
        sent.callback(os.close, theirs)
        return open(ours, mode), theirs
    if given == subprocess.DEVNULL:
        given = sent.enter_context(open(os.devnull, "r+"))  # noqa: SIM115 (the stack closes it)
    return None, given.fileno()
