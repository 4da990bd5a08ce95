"""Starting a worker process for each role, passing calls on to it, and seeing it end."""

import asyncio
import codecs
import contextlib
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import IO, Any

from synth_ai.errors import SynthError
from synth_ai.runtime.children import kill_child, start_child
from synth_ai.runtime.threads import run_in_thread
from synth_ai.runtime.witness import FATAL, telling_stacks
from synth_ai.workers.channel import Channel, Closed, Ended

# A worker times its calls out by itself, unless code that never lets go of the GIL prevents it.
_SILENT_SECONDS = 5
_KEPT_OUTPUT = 2000
_MOST_UNSENT_OUTPUT = 1_000_000
_FROZEN = Ended("frozen", "the process froze")
_WORKER = (
    "import sys; sys.path[:] = sys.argv[3:] or sys.path;"
    "from synth_ai.workers.worker import main; main()"
)


class Supervisor:
    """Arguments and results that it passes on are pickled, so it loads little of this package."""

    def __init__(self, import_path: Sequence[str] = ()) -> None:
        """`import_path` replaces the workers' own."""
        self._import_path = import_path
        self._workers: dict[str, _Process] = {}

    async def start(self, role: str, assignment: bytes, timeout: float) -> Ended | str | None:
        """None once the worker is ready. A string says why it never will be."""
        if earlier := self._workers.pop(role, None):
            earlier.kill(Ended("gone"))
        self._workers[role] = worker = await _Process.launch(assignment, self._import_path)
        try:
            async with asyncio.timeout(timeout):
                ready = await worker.call("ready")
        except TimeoutError:
            ready = Ended("frozen", f"it did not start within {timeout:g} s (see --timeout)")
        except SynthError as error:
            ready = Ended("crashed", str(error))
        if not isinstance(ready, Ended):
            return None
        worker.kill(ready)
        return f"{socket.gethostname()}: {ready.cause}\n{ready.last_output or ''}".rstrip()

    async def call(self, role: str, call: bytes, timeout: float) -> bytes | Ended:
        worker = self._workers.get(role)
        if worker is None or worker.ended.done():
            return Ended("gone")
        answer = asyncio.create_task(worker.call("perform", call))
        try:
            while not (await asyncio.wait([answer], timeout=timeout))[0]:
                timeout = 1
                await worker.check_pulse()
        finally:
            answer.cancel()
        result: bytes | Ended = answer.result()
        return result

    async def watch(self, role: str) -> str | Ended:
        """Waits for what the worker prints next, or for its end."""
        worker = self._workers.get(role)
        return await worker.next_output() if worker else Ended("gone")

    async def stop(self, role: str, timeout: float) -> None:
        if worker := self._workers.get(role):
            worker.channel.close()
            await asyncio.wait([worker.ended], timeout=timeout)
            worker.kill(Ended("gone"))

    def kill_all(self) -> None:
        for worker in self._workers.values():
            worker.kill(Ended("gone"))

    async def ended(self) -> None:
        if self._workers:
            await asyncio.wait([w.ended for w in self._workers.values()], timeout=_SILENT_SECONDS)


class _Process(asyncio.Protocol):
    def __init__(self, child: "subprocess.Popen[bytes]", channel: Channel, dump: IO[bytes]) -> None:
        """`dump` gets the stacks of all its threads, which would fill the screen."""
        self.channel = channel
        self._child, self._dump = child, dump
        self._why: Ended | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unsent = self._last_output = ""
        self._has_news = asyncio.Event()
        self._output_closed = asyncio.Event()
        self._listening = asyncio.create_task(channel.listen())
        self.ended = asyncio.create_task(self._wait())

    @classmethod
    async def launch(cls, assignment: bytes, import_path: Sequence[str]) -> "_Process":
        ours, theirs = socket.socketpair()
        dump = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            given = [theirs.fileno(), dump.fileno()]
            child = start_child(
                [sys.executable, "-P", "-u", "-c", _WORKER, *map(str, given), *import_path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=given,
            )
        self = cls(child, await Channel.over(ours), dump)
        self.channel.send(assignment)
        await asyncio.get_running_loop().connect_read_pipe(lambda: self, child.stdout)
        return self

    def data_received(self, data: bytes) -> None:
        text = self._decoder.decode(data)
        self._unsent = (self._unsent + text)[-_MOST_UNSENT_OUTPUT:]
        self._last_output = (self._last_output + text)[-32 * _KEPT_OUTPUT :]
        self._has_news.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._output_closed.set()

    async def next_output(self) -> str | Ended:
        """Whole lines, since a key that is cut in two would not be masked."""
        while not self.ended.done():
            if end := max(self._unsent.rfind("\n"), self._unsent.rfind("\r")) + 1:
                lines, self._unsent = self._unsent[:end], self._unsent[end:]
                return lines
            self._has_news.clear()
            await self._has_news.wait()
        rest, self._unsent = self._unsent, ""
        return rest or self.ended.result()

    async def call(self, *arguments: Any) -> Any:
        try:
            return await self.channel.call(*arguments)
        except Closed:
            if not (await asyncio.wait([self.ended], timeout=_SILENT_SECONDS))[0]:
                self.kill(Ended("crashed", "the process stopped answering"))
            return await asyncio.shield(self.ended)

    async def check_pulse(self) -> None:
        try:
            await asyncio.wait_for(self.call("ready"), _SILENT_SECONDS)
        except TimeoutError:
            if not self.ended.done() and not self._why:
                self._why = _FROZEN
                self._child.send_signal(signal.SIGABRT)  # It answers with its stacks.
                asyncio.get_running_loop().call_later(1, self.kill, self._why)
            await asyncio.wait([self.ended], timeout=_SILENT_SECONDS)

    def kill(self, why: Ended) -> None:
        if not self.ended.done():
            self._why = self._why or why
            kill_child(self._child)

    async def _wait(self) -> Ended:
        code = await run_in_thread(self._child.wait)
        kill_child(self._child)
        with contextlib.suppress(TimeoutError):  # A process that left the group has the pipe.
            await asyncio.wait_for(self._output_closed.wait(), 1)
        self.channel.close()
        self._has_news.set()
        how = f"exited with {code}" if code >= 0 else f"was ended by {_signal_name(-code)}"
        with self._dump as dump:
            dump.seek(0)
            dumped = dump.read().decode(errors="replace")
        # Where the interpreter itself gives up, it reports on stderr.
        _, mark, report = (dumped or self._last_output).rpartition(FATAL)
        stacks = telling_stacks(mark + report, is_frozen=self._why == _FROZEN) if mark else ""
        self._unsent += f"{stacks}\n" if dumped else ""
        if self._why:
            return self._why._replace(last_output=stacks[:_KEPT_OUTPUT] or self._why.last_output)
        said = stacks[:_KEPT_OUTPUT] or report[-_KEPT_OUTPUT:]
        return Ended("crashed", f"the process {how}", said or None)


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
