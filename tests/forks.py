"""`synth-ai` in a process of its own, forked from one that has its imports behind it."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.preloaded import run_command

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.preloaded"])


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, args, folder, cwd, env, input):
        self.args, self._folder = ["synth-ai", *map(str, args)], folder
        (folder / "0").write_text(input)
        place = (str(folder), os.path.abspath(cwd or "."), {**os.environ, **(env or {})})
        self._process = _context.Process(target=run_command, args=(self.args, *place))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
        self._process.join()

    def finish(self, timeout=120):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        printed = ((self._folder / name).read_text() for name in "12")
        return subprocess.CompletedProcess(self.args, self.poll(), *printed)


@contextlib.contextmanager
def forked(*args, cwd=None, env=None, input=""):
    """Killed on leaving if it still runs."""
    # The server that forks does not get this process's sys.path.
    root, given = str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH")
    env = {"PYTHONPATH": given or ""} | (env or {})
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, (given, root))))
        process = Forked(args, Path(folder), cwd, env, input)
        patch.undo()
        try:
            yield process
        finally:
            process.kill()
