"""The commands of one episode: checking what the app asks for, running it, and keeping a record."""

import asyncio
import contextlib
import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence, Sized
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from synth_ai.runtime.sandbox.folder import parts_of
from synth_ai.runtime.sandbox.session import Done, Session
from synth_ai.runtime.sandbox.settings import Confinement, SandboxError
from synth_ai.runtime.threads import start_in_thread, submit_to_thread
from synth_ai.task._result import number

Content = str | bytes
Argv = Sequence[str | os.PathLike[str]]

_KEPT_CHARACTERS = 8000
# After so much in one episode, only a line or two of each text is kept.
_KEPT_IN_ALL, _KEPT_THEN = 2_000_000, 200
_MOST_FILES_KEPT = 20
_SECONDS_TO_STOP = 5
_NOT_FOUND = 127


class Commands:
    def __init__(self, confinement: Confinement, calls: Sized, records: list[Any]) -> None:
        """`calls` are the policy's. Each command that ends is added to `records`."""
        self.error: SandboxError | None = None  # It fails the rollout, even if the app catches it.
        self.warnings: dict[str, None] = {}  # Of what may have scored in the model's place.
        self._confinement, self._calls, self._records = confinement, calls, records
        self._session: Session | None = None
        self._lock = threading.Lock()
        self._kept = 0

    @property
    def workspace(self) -> Path:
        return self._opened().folder.workspace

    def read(self, name: str) -> str | None:
        content = self._opened().folder.read(name)
        return None if content is None else content.decode(errors="replace")

    async def run(self, *asked: Any) -> Done:
        stop = threading.Event()
        running = asyncio.wrap_future(self._start(stop, *asked))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            stop.set()
            with contextlib.suppress(Exception):  # The app may go on, and read the workspace.
                await asyncio.wait_for(running, _SECONDS_TO_STOP)
            raise

    def run_sync(self, *asked: Any) -> Done:
        running = self._start(stop := threading.Event(), *asked)
        try:
            return running.result()
        finally:
            stop.set()
            wait([running], _SECONDS_TO_STOP)

    def discard(self) -> None:
        """The next command is the first, in an empty folder."""
        with self._lock:
            session, self._session = self._session, None
        if session:
            session.close()
        self._records.clear()

    async def close(self) -> None:
        if self._session:
            await asyncio.shield(start_in_thread(self._session.close))

    def _opened(self) -> Session:
        with self._lock:
            self._session = self._session or self._noting_errors(Session, self._confinement)
        return self._session

    def _noting_errors(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except SandboxError as error:
            self.error = self.error or error
            raise

    def _start(
        self,
        stop: threading.Event,
        argv: Argv,
        files: Mapping[str, Content] | None,
        stdin: Content | None,
        timeout: float,
    ) -> Future[Done]:
        words, seconds = _words(argv), number(timeout)
        if seconds is None or not 0 < seconds < math.inf:
            raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")
        contents = {
            "/".join(parts_of(name)): _encoded(content, f"files[{name!r}]")
            for name, content in (files or {}).items()
        }
        given = b"" if stdin is None else _encoded(stdin, "stdin")
        session, calls_before = self._opened(), len(self._calls)
        if self._confinement.settings.kind == "none":
            self.warnings["Commands ran with no sandbox (--sandbox none)."] = None

        def work() -> Done:
            record = {
                "argv": [self._cut(word) for word in words[:_KEPT_THEN]],
                "files": {
                    name: self._cut(content if place < _MOST_FILES_KEPT else "...")
                    for place, (name, content) in enumerate(contents.items())
                },
                "stdin": self._cut(given),
                "calls_before": calls_before,
                "returncode": None,  # It stays so if the rollout ends first.
            }
            self._records.append(record)
            done: Done = self._noting_errors(session.run, words, contents, given, seconds, stop)
            record.update(
                returncode=None if stop.is_set() else done.returncode,
                stdout=self._cut(done.stdout),
                stderr=self._cut(done.stderr),
                exceeded=done.exceeded,
                seconds=round(done.seconds, 4),
            )
            if warning := _warning(words[0], done):
                self.warnings[warning] = None
            return done

        return submit_to_thread(work)

    def _cut(self, content: Content) -> str:
        """Its start and its end, in whole words, since the stump of a key could not be masked."""
        text = content.decode(errors="replace") if isinstance(content, bytes) else content
        half = (_KEPT_CHARACTERS if self._kept < _KEPT_IN_ALL else _KEPT_THEN) // 2
        self._kept += min(len(text), 2 * half)
        if len(text) <= 2 * half:
            return text
        start = "".join((text[:half] + "_").rsplit(maxsplit=1)[:-1])
        end = "".join(("_" + text[-half:]).split(maxsplit=1)[1:])
        return f"{start}\n[{len(text) - len(start) - len(end):,} characters left out]\n{end}"


def _warning(program: str, done: Done) -> str | None:
    if done.returncode == _NOT_FOUND and f"exec: {program}: not found" in done.stderr:
        return f"A command failed since there is no program `{program[:60]}` in the sandbox."
    if done.exceeded and not done.timed_out:
        return f"A command was ended at the sandbox's limit of {done.exceeded}."
    return None


def _words(argv: Argv) -> list[str]:
    if isinstance(argv, str | bytes) or not argv:
        raise TypeError(
            'a command is a list of words, as in ["python3", "main.py"]. For a shell, write '
            '["sh", "-c", command]'
        )
    words = [os.fspath(word) if isinstance(word, os.PathLike) else word for word in argv]
    return [_encoded(word, "each word of a command").decode(errors="replace") for word in words]


def _encoded(content: Content, what: str) -> bytes:
    if not isinstance(content, str | bytes):
        raise TypeError(f"{what} must be text or bytes, not {type(content).__name__}")
    return content if isinstance(content, bytes) else content.encode(errors="replace")
