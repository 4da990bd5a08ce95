import functools
import os
import shutil
import subprocess
from pathlib import Path

from synth_ai.runtime.sandbox.settings import Confinement, SandboxSettings
from synth_ai.task._context import RolloutContext
from synth_ai.task.episode import Episode
from tests.support import need


@functools.cache
def _has_bubblewrap():
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return shutil.which("bwrap") and not subprocess.run(trial, capture_output=True).returncode


def need_bubblewrap():
    need(_has_bubblewrap(), "needs bubblewrap, and user namespaces")


def episode_with(private=(), **settings):
    if settings.get("kind") != "none":
        need_bubblewrap()
    episode = Episode(0)
    episode._context = RolloutContext(confinement=Confinement(SandboxSettings(**settings), private))
    return episode


def python(episode, code, **more):
    return episode.exec_sync(["python3", "-c", code], **more)


def shell(episode, script, **more):
    return episode.exec_sync(["sh", "-c", script], **more)


def rare_seconds():
    """An argument for `sleep` by which a test knows its own process."""
    return f"60.{os.getpid()}"


def sleepers():
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [file] * (file.read_bytes() == f"sleep\0{rare_seconds()}\0".encode())
        except OSError:
            continue
    return found
