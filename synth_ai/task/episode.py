"""The environment's side of one rollout of a `@task_app`."""

import threading
import time
from collections.abc import Mapping, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from synth_ai.runtime.sandbox.settings import Confinement
from synth_ai.task._context import RolloutContext
from synth_ai.task._result import number
from synth_ai.task.json import to_jsonable

if TYPE_CHECKING:
    from synth_ai.runtime.sandbox.session import Done
    from synth_ai.task._commands import Argv, Commands, Content

__all__ = ["Episode"]

_opening = threading.Lock()


class Step(NamedTuple):
    observation: Any
    action: Any
    reward: float | None
    at: float
    calls_before: int  # The policy's. The step belongs to the last of them.


@dataclass
class Episode:
    """Which rollout this is. `config` is the environment's: `[eval.env_config]`."""

    seed: int
    split: str = "train"
    repeat: int = 0
    config: dict[str, Any] = field(default_factory=dict)
    _steps: list[Step] = field(default_factory=list, init=False, repr=False)
    _calls: Sized = field(default=(), init=False, repr=False, compare=False)
    _context: RolloutContext | None = field(default=None, init=False, repr=False, compare=False)
    _commands: "Commands | None" = field(default=None, init=False, repr=False, compare=False)
    _has_ended: bool = field(default=False, init=False, repr=False, compare=False)

    def step(self, observation: Any = None, action: Any = None, reward: Any = None) -> None:
        """Record a turn: what the policy saw, what it did, and what that earned.

        It belongs to the policy's last call. Rewards are kept for reading the trace: the score is
        what the function returns.
        """
        earned = None if reward is None else number(reward)
        if reward is not None and earned is None:
            raise TypeError(f"a step's reward must be a number, not {type(reward).__name__}")
        # Copied now, since environments change their state in place.
        seen, done = _snapshot(observation), _snapshot(action)
        self._steps.append(Step(seen, done, earned, time.time(), len(self._calls)))

    async def exec(
        self,
        argv: "Argv",
        *,
        files: "Mapping[str, Content] | None" = None,
        stdin: "Content | None" = None,
        timeout: float = 60,
    ) -> "Done":
        """Run a command in the sandbox, in `workspace`, once `files` are written there.

        The result has `returncode`, `stdout`, `stderr` and `timed_out`. Whatever the command does,
        running out of time included, is a result and no exception.
        """
        return await self._opened().run(argv, files, stdin, timeout)

    def exec_sync(
        self,
        argv: "Argv",
        *,
        files: "Mapping[str, Content] | None" = None,
        stdin: "Content | None" = None,
        timeout: float = 60,
    ) -> "Done":
        """`exec`, for an app that is a plain `def`."""
        return self._opened().run_sync(argv, files, stdin, timeout)

    @property
    def workspace(self) -> Path:
        """The folder that this attempt's commands share. It starts empty, and goes at the end."""
        return self._opened().workspace

    def read(self, name: str) -> str | None:
        """The text of a file in the workspace, or None if there is none. It is safe at any time."""
        return self._opened().read(name)

    def _start_over(self) -> None:
        self._steps.clear()
        if self._commands:
            self._commands.discard()

    def _opened(self) -> "Commands":
        from synth_ai.task._commands import Commands

        with _opening:
            if self._has_ended:
                raise RuntimeError("this rollout has ended, and its workspace is gone")
            if self._commands is None:
                context = self._context or RolloutContext()
                context.commands = context.commands or []
                confinement = context.confinement or Confinement.of_this_process()
                self._commands = Commands(confinement, self._calls, context.commands)
            return self._commands


_MAX_ARRAY_SIZE = 256


def _snapshot(value: Any) -> Any:
    """Small arrays, such as a control task's state, are worth keeping. Pixels are not."""
    if hasattr(value, "tolist") and isinstance(size := getattr(value, "size", None), int):
        value = value.tolist() if size <= _MAX_ARRAY_SIZE else value
    elif type(value) is dict and any(hasattr(item, "tolist") for item in value.values()):
        value = {key: _snapshot(item) for key, item in value.items()}
    return to_jsonable(value)
