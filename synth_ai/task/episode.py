"""The environment's side of one rollout of a `@task_app`."""

import time
from collections.abc import Sized
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from synth_ai.task._result import number
from synth_ai.task.json import to_jsonable

__all__ = ["Episode"]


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


_MAX_ARRAY_SIZE = 256


def _snapshot(value: Any) -> Any:
    """Small arrays, such as a control task's state, are worth keeping. Pixels are not."""
    if hasattr(value, "tolist") and isinstance(size := getattr(value, "size", None), int):
        value = value.tolist() if size <= _MAX_ARRAY_SIZE else value
    elif type(value) is dict and any(hasattr(item, "tolist") for item in value.values()):
        value = {key: _snapshot(item) for key, item in value.items()}
    return to_jsonable(value)
