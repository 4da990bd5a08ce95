"""What the server behind `tests.forks` imports once, and what each of its children runs."""

import atexit
import os
import sys
from importlib import import_module

from synth_ai.cli import main

for name in (
    *("aiosqlite", "sqlalchemy.dialects.sqlite.aiosqlite", "synth_ai.api", "synth_ai.cli.work"),
    *("synth_ai.inference.exchange", "synth_ai.targets.asgi", "synth_ai.targets.url"),
):
    import_module(name)


def run_command(argv, folder, cwd, env):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update({name: value for name, value in env.items() if value or name != "PYTHONPATH"})
    for number, mode in enumerate((os.O_RDONLY, *[os.O_WRONLY | os.O_CREAT | os.O_APPEND] * 2)):
        os.dup2(os.open(f"{folder}/{number}", mode), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115 (it stays open until the process ends)
    sys.argv, sys.path[0] = argv, cwd  # As `python -m` has them.
    try:
        main(prog_name=argv[0])
    finally:
        atexit._run_exitfuncs()
