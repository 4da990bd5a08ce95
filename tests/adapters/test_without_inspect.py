"""What is said where Inspect is missing or unfit. It is never imported here."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import run_cli

COMMANDS = [("eval", "inspect:tasks.py@plain", "--model", "m"), ("import", "log.eval")]
HIDDEN = """
from importlib import metadata
from synth_ai.cli import main

found = metadata.version
metadata.version = lambda name: found("no such package" if name == "inspect-ai" else name)
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_extra_is_named(command):
    done = subprocess.run([sys.executable, "-c", HIDDEN, *command], capture_output=True, text=True)

    assert done.returncode == 1
    assert 'need the `inspect` extra. In your clone, run: pip install ".[inspect]"' in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("version", ["0.3.99", "0.4.0", "1.0.0rc1"])
def test_an_unsupported_version_is_named(version, tmp_path):
    for name in ("inspect_ai", "openai"):
        Path(folder := f"{name}-{version}.dist-info").mkdir()
        Path(folder, "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")

    said = run_cli(*COMMANDS[0], env={"PYTHONPATH": str(tmp_path)}, expect=1).stderr

    assert f"inspect-ai {version} is installed, and only 0.3.298 up to 0.4 is supported" in said
