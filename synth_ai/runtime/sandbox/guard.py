"""The limits that the kernel cannot keep for a command: those on all its processes together."""

import asyncio
import contextlib
import os
import threading
import time
from typing import Literal

from synth_ai.runtime import janitor
from synth_ai.runtime.sandbox.folder import Folder
from synth_ai.textfiles import MIB

Limit = Literal["time", "output", "memory", "processes", "disk"]

MAX_PROCESSES = 256
MAX_DISK_BYTES = 2048 * MIB
MAX_FILES = 200_000

_TICK_SECONDS = 0.05
_DISK_SECONDS = 0.25
_NANOSECONDS = 1e9


class Guard:
    """It looks twenty times a second. Without `/proc`, it sees only the time and the disk."""

    def __init__(
        self, timeout: float, memory_bytes: int, folder: Folder, stop: threading.Event
    ) -> None:
        self.exceeded: Limit | None = None
        self._timeout, self._memory_bytes = timeout, memory_bytes
        self._folder, self._stop = folder, stop
        self._times: dict[str, tuple[int, int]] = {}  # By thread: on a core, and waiting for one.
        self._cpu_s = self._queued_s = 0.0

    async def watch(self, leader: int) -> None:
        """Returns when the command must end."""
        began = time.monotonic()
        disk_due = began + _DISK_SECONDS
        while not (self.exceeded or self._stop.is_set()):
            await asyncio.sleep(min(_TICK_SECONDS, self._timeout))
            family = janitor.family_of(leader)
            if len(family) > MAX_PROCESSES:
                self.exceeded = "processes"
            elif self._is_too_large(family):
                self.exceeded = "memory"
            elif self._seconds(family, (now := time.monotonic()) - began) >= self._timeout:
                self.exceeded = "time"
            elif now >= disk_due:
                if self._folder.is_over(MAX_DISK_BYTES, MAX_FILES):
                    self.exceeded = "disk"
                disk_due = now + max(_DISK_SECONDS, 10 * (time.monotonic() - now))

    def _seconds(self, family: list[int], wall_s: float) -> float:
        """Less the time spent waiting for a core, so that a busy machine changes no score."""
        before, self._times = self._times, {}
        for pid in family:
            with contextlib.suppress(OSError, ValueError):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    with open(f"/proc/{pid}/task/{thread}/schedstat") as file:
                        ran, queued = map(int, file.read().split()[:2])
                    self._times[thread] = ran, queued
        gains = [
            (ran - earlier[0], queued - earlier[1])
            for thread, (ran, queued) in self._times.items()
            for earlier in [before.get(thread, (0, 0))]
        ]
        self._cpu_s += sum(ran for ran, _ in gains) / _NANOSECONDS
        self._queued_s += max((queued for _, queued in gains), default=0) / _NANOSECONDS
        # A command that makes the machine busy by itself gains nothing from that.
        return max(wall_s - self._queued_s, min(wall_s, self._cpu_s))

    def _is_too_large(self, family: list[int]) -> bool:
        # The second is slow to read, but counts only once what processes share.
        measures = (("status", ("RssAnon:", "RssShmem:")), ("smaps_rollup", ("Pss:",)))
        return all(
            sum(_bytes_in(f"/proc/{pid}/{file}", keys) for pid in family) > self._memory_bytes
            for file, keys in measures
        )


def _bytes_in(path: str, keys: tuple[str, ...]) -> int:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return 1024 * sum(int(line.split()[1]) for line in file if line.startswith(keys))
    return 0
