"""The server behind `tests.forks`. It imports the package once, and forks for each command."""

import atexit
import contextlib
import gc
import itertools
import json
import os
import pkgutil
import random
import secrets
import socket
import sys
import tempfile
import threading
from importlib import import_module

from synth_ai.cli import main

EXTRAS = {"asyncpg", "math_verify", "ray"}
NEEDS_A_PEER = "synth_ai.adapters.inspect"
LOADED_ON_USE = (
    "anyio._backends._asyncio",
    "encodings.utf_8_sig",
    "numpy",
    "pydantic.v1",
    "sqlalchemy.dialects.sqlite",
    "uvicorn.lifespan.on",
    "uvicorn.protocols.http.auto",
)


def names_under(package):
    for found in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
        if found.name != NEEDS_A_PEER:
            yield found.name
            yield from names_under(found.name) if found.ispkg else ()


def preload():
    hidden = dict.fromkeys(EXTRAS)
    sys.modules.update(hidden)  # They are slow to import, and few commands need them.
    ours = list(names_under("synth_ai"))
    modules = []
    for name in (*ours, *LOADED_ON_USE):
        with contextlib.suppress(ImportError):
            modules.append(import_module(name))
    for name in hidden:
        del sys.modules[name]
    return [module for module in modules if module.__name__ in ours]


def draw_again(modules):
    """What a module draws at random as it loads must differ from one process to the next."""
    key = secrets.token_hex(16)
    for module in modules:
        names = vars(module)
        for value in names.values():
            if type(value) is random.Random:
                value.seed()
        if "_request_numbers" in names:
            names["_request_numbers"] = itertools.count(secrets.randbits(31))
        if "_ONE_OFF_KEY" in names:
            names["_ONE_OFF_KEY"] = key


def next_command(requests):
    """Returns only in a new process, which has the standard streams that were sent."""
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            return fork_and_report(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        reap()
    reap()
    os._exit(0)


def reap():
    """Ignoring SIGCHLD would do, but `time pytest` would then leave the commands out."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def fork_and_report(link, *streams):
    """The parent stays behind to tell the test the command's pid, and then its exit code."""
    with open(link, "rb", closefd=False) as lines:
        request = json.loads(lines.readline())
    pid = os.fork()
    for number, stream in enumerate(streams):
        if pid == 0:
            os.dup2(stream, number)
        os.close(stream)
    if pid == 0:
        os.close(link)
        return request
    try:
        os.write(link, b"%11d" % pid)
        os.write(link, b"%11d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def run_command(args, cwd, env):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.argv, sys.path[0] = ["synth-ai", *args], cwd  # As `python -m` has it.
    try:
        main(prog_name="synth-ai")
    except SystemExit as stop:
        if not isinstance(stop.code, int):
            raise
        # Python's own way out, less the freeing of every module, which takes longer than a run.
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(stop.code)


if __name__ == "__main__":
    gc.disable()
    modules = preload()
    gc.freeze()
    gc.enable()
    request = next_command(socket.socket(fileno=int(sys.argv[1])))
    draw_again(modules)
    run_command(**request)
