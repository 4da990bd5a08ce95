"""A store on a read-only mount."""

import contextlib
import shutil
import sqlite3
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support import COMMAND, need
from tests.viewer.samples import run_replies

pytestmark = pytest.mark.slow

STORE = "a mount?#%20/s.db"


def mounted(*args):
    need(shutil.which("bwrap"), "needs `bwrap` on PATH")
    folder = Path(STORE).parent.absolute()
    walls = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--ro-bind", folder, folder]
    return [*walls, *COMMAND, *args, "--trace-db", STORE]


def said(*args):
    result = subprocess.run(mounted(*args), capture_output=True, text=True, timeout=120)
    return result.stdout + result.stderr


def test_it_can_be_read_and_says_why_it_cannot_be_written():
    run_replies(STORE, [1, 0])
    assert "Official mean: 0.500" in said("show")
    with subprocess.Popen(mounted("view", "--port", "0", "--no-browser"), stdout=-1) as viewer:
        try:
            address = viewer.stdout.readline().decode().strip()
            assert "0.500" in httpx.get(f"{address}runs/latest", timeout=60).text
        finally:
            viewer.kill()
    assert "Read-only file system" in said("runs", "delete", "latest")


def test_commits_that_are_still_in_its_log_are_never_passed_over():
    run_replies(STORE, [1], name="old")
    with contextlib.closing(sqlite3.connect(STORE, isolation_level=None)) as writer:
        writer.execute("UPDATE runs SET name = 'renamed'")
        assert "renamed" in said("runs")
        Path(f"{STORE}-shm").unlink()
        assert "Copy it elsewhere, with any file of its name that ends in -wal" in said("runs")
