"""A program as a target: the request goes to its stdin, and the reply comes from its stdout."""

import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from synth_ai import jsontext
from synth_ai.runtime.children import ProcessResult, run_process
from synth_ai.runtime.programs import (
    file_sha256,
    find_program,
    named_files,
    stderr_end,
    with_absolute_paths,
    with_last_line,
)
from synth_ai.runtime.threads import run_in_thread
from synth_ai.runtime.workspace import fresh_workspace
from synth_ai.targets.outcomes import MAX_REPLY_BYTES, Failure, Outcome, timed_out, too_large
from synth_ai.targets.replies import Reply
from synth_ai.targets.target import Catalog, Target
from synth_ai.task._context import RolloutContext


class CommandTarget(Target):
    def __init__(self, argv: Sequence[str]) -> None:
        """Raises AppError if there is no such program."""
        self._written = with_absolute_paths(argv)
        self._argv = [find_program(self._written[0]), *self._written[1:]]
        self.name = f"the command `{shlex.join(argv)}`"

    async def rollout(
        self, request: dict[str, Any], timeout: float, context: RolloutContext
    ) -> Outcome:
        async with fresh_workspace() as workspace:
            started_at = time.time()
            child = await run_process(
                self._argv,
                timeout=timeout,
                max_stdout_bytes=MAX_REPLY_BYTES,
                stdin=jsontext.encode(request) + b"\n",
                cwd=workspace.path,
                env={**os.environ, **(context.variables or {}), **workspace.variables},
                extra_seconds=lambda: context.desk.extra_seconds,
            )
        return Outcome(started_at, child.wall_seconds, self._result(child, timeout))

    async def describe(self, split: str, timeout: float) -> Catalog:
        """A program is never asked about its tasks, so each seed has no metadata."""
        return Catalog(self.name, files=await run_in_thread(self._hash_files))

    def _hash_files(self) -> dict[str, str]:
        paths = {self._written[0]: self._argv[0]} | {f: f for f in named_files(self._argv[1:])}
        return {name: file_sha256(path) for name, path in paths.items() if os.access(path, os.R_OK)}

    def _result(self, child: ProcessResult, timeout: float) -> str | Failure:
        stderr = stderr_end(child)
        if child.ending == "launch_failed":
            return Failure("launch failed", f"{self.name} {child.problem}", misconfigured=True)
        if child.ending != "exited":
            failure = timed_out(timeout) if child.ending == "timeout" else too_large()
            return replace(failure, detail=stderr or None)
        if child.problem:
            message = with_last_line(f"the command {child.problem}", stderr)
            is_passing = child.exit_code == os.EX_TEMPFAIL
            return Failure("nonzero exit", message, stderr or None, retryable=is_passing)
        return _read_reply(child.stdout.decode("utf-8-sig", errors="replace"), stderr)


def _read_reply(text: str, stderr: str) -> str | Failure:
    try:
        reply = Reply.parse(text)
    except ValueError as error:
        cause = f"is not one JSON object ({error})" if text.strip() else "is empty"
        message = f"the command's stdout {cause}. Print the reply there, and all else to stderr"
        return Failure("not JSON", message, stderr or None, reply=text)
    if failure := reply.failure:
        return replace(failure, detail=stderr or None, usage=reply.usage, reply=text)
    return text
