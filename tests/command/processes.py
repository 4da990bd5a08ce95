"""Watching processes that a test's program started."""

import subprocess
from pathlib import Path

from tests.support import wait_until


def written_pid(path):
    return int(wait_until(lambda: Path(path).exists() and Path(path).read_text(), f"{path}"))


def assert_ends(pid):
    def ended():
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True)
        return state.stdout.strip()[:1] in (b"", b"Z")

    wait_until(ended, f"process {pid} to end", seconds=20)
