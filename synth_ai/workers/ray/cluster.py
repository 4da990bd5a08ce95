"""The driver's end of a Ray cluster: joining it, sizing the pool, and reaching the actors."""

import asyncio
import contextlib
import importlib.util
import logging
import math
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from synth_ai.config.settings import RaySettings
from synth_ai.errors import AppError, ConfigError
from synth_ai.redaction import secret_variables
from synth_ai.runtime import janitor
from synth_ai.runtime.children import kill_child, start_child
from synth_ai.runtime.threads import run_in_thread
from synth_ai.workers.channel import Channel, Closed

log = logging.getLogger(__name__)

_PROBE_SECONDS = 10
_JOIN_SECONDS = 120
# An HTTP/2 server answers this with a frame of that type.
_HTTP2_GREETING, _HTTP2_SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x04"
_ADVICE = (
    "Give --ray the HOST:PORT that `ray start --head` printed, on a machine of that cluster, or "
    "ray://HOST:10001 from outside it. `--ray off` does without Ray."
)


class RayCluster:
    advice = "See whether `ray status` shows room for the CPUs and GPUs of [eval.ray]."

    def __init__(self, settings: RaySettings, channel: Channel) -> None:
        self.settings = settings
        names = {"local": "the local Ray", "auto": "this machine's Ray cluster"}
        self.name = names.get(settings.address or "", f"the Ray cluster at {settings.address}")
        self.size = 0  # The number of actors.
        self._channel = channel

    async def ask(self, supervisor: int, method: str, *arguments: Any) -> Any:
        return await self._call("ask", supervisor, method, *arguments)

    def dumps(self, value: Any) -> bytes:
        return bytes(importlib.import_module("ray.cloudpickle").dumps(value))

    async def add_actors(self, count: int) -> None:
        await self._call("add_actors", self.settings, count)
        self.size += count

    async def _call(self, *message: Any) -> Any:
        try:
            return await self._channel.call(*message)
        except Closed:
            raise AppError(
                f"Lost {self.name}: its head, or its node on this machine, has stopped. "
                "Resume the run once it is back, or with `--ray off`."
            ) from None


async def check_reachable(settings: RaySettings) -> None:
    """Ray itself would go on trying for many minutes."""
    if importlib.util.find_spec("ray") is None:
        raise ConfigError(
            '--ray needs the `ray` extra. In your clone, run: pip install ".[ray]". '
            "`--ray off` does without it."
        )
    address = settings.address or ""
    if address in ("local", "auto"):
        return
    parts = urlsplit(address if "://" in address else f"//{address}")
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            if await _may_speak_grpc(parts.hostname, parts.port):
                return
        cause = "something else answers there"
    except (OSError, UnicodeError) as error:
        cause = str(error) or "no answer"
    raise AppError(f"Cannot reach a Ray cluster at {address}: {cause}. {_ADVICE}")


async def _may_speak_grpc(host: str | None, port: int | None) -> bool:
    reader, writer = await asyncio.open_connection(host, port)
    with contextlib.closing(writer):
        if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
            return True
        writer.write(_HTTP2_GREETING)
        return (await reader.read(9))[3:4] == _HTTP2_SETTINGS


@contextlib.asynccontextmanager
async def join(
    settings: RaySettings, workers: int | None, most: int, bundle: Path | None
) -> AsyncIterator[RayCluster]:
    """With `workers` actors, or else as many as fit, up to `most`."""
    # A Ray of our own is told of as many CPUs as were asked for, or else counts them itself.
    own_cpus = workers and math.ceil(workers * settings.cpus)
    async with _gateway() as (channel, output):
        cluster = RayCluster(settings, channel)
        try:
            async with asyncio.timeout(_JOIN_SECONDS):
                nodes = await channel.call("join", settings, own_cpus, bundle and str(bundle))
        except (AppError, Closed, TimeoutError) as error:
            cause = str(error) or _last_line(output) or f"no answer in {_JOIN_SECONDS} s"
            advice = "" if settings.is_local else f" {_ADVICE}"
            raise AppError(f"Cannot use {cluster.name}: {cause.rstrip('.')}.{advice}") from None
        fitting = _count_fitting(settings, nodes)
        wanted = workers or min(most, fitting) or 1
        if wanted > fitting:
            problem = (
                f"There is room for {fitting} of {wanted} workers on {cluster.name}, with "
                f"cpus = {settings.cpus:g} and gpus = {settings.gpus:g} each (see [eval.ray])."
            )
            if settings.is_local:
                raise ConfigError(problem)
            log.warning("%s The others start if it grows.", problem)
        await cluster.add_actors(wanted)
        yield cluster


@contextlib.asynccontextmanager
async def _gateway() -> AsyncIterator[tuple[Channel, IO[bytes]]]:
    # Ray's sockets go below this folder, and their paths may be only about 100 bytes long.
    scratch = tempfile.mkdtemp(prefix="sy", dir=os.environ.get("RAY_TMPDIR") or "/tmp")
    janitor.watch(scratch)
    keys = {name for name in secret_variables() if not name.startswith("RAY_")}
    ours, theirs = socket.socketpair()
    with tempfile.TemporaryFile() as output:
        with theirs:
            arguments = ("synth_ai.workers.ray.gateway", str(theirs.fileno()), scratch)
            child = start_child(
                [sys.executable, "-P", "-m", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=scratch,
                env={name: value for name, value in os.environ.items() if name not in keys},
                pass_fds=[theirs.fileno()],
            )
        channel = await Channel.over(ours)
        listening = asyncio.create_task(channel.listen())
        try:
            yield channel, output
        finally:
            channel.close()
            listening.cancel()
            await run_in_thread(child.wait)
            kill_child(child)
            shutil.rmtree(scratch, ignore_errors=True)
            janitor.forget(scratch)


def _count_fitting(settings: RaySettings, nodes: Sequence[dict[str, float]]) -> int:
    needs = {"CPU": settings.cpus, "GPU": settings.gpus}
    return sum(
        int(min(node.get(kind, 0) / need for kind, need in needs.items() if need) + 1e-9)
        for node in nodes
    )


def _last_line(output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - 2000))
    return output.read().decode(errors="replace").strip().rpartition("\n")[2]
