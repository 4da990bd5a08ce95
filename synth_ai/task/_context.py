"""What travels with one attempt, beside its request."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from synth_ai.inference.calls import Desk
from synth_ai.runtime.sandbox.settings import Confinement
from synth_ai.task._agent_faults import AgentFaults

if TYPE_CHECKING:
    from synth_ai.inference.gateway.server import Gateway


@dataclass
class RolloutContext:
    """The engine passes it to the target. A served app makes its own for each request."""

    desk: Desk = field(default_factory=Desk)  # Every model call goes through it.
    # Of model servers, by role and origin. They go this way so that no request holds one.
    keys: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # In a timed run, to be called from any thread once the server has answered.
    on_answered: Callable[[], object] | None = None
    is_warm_up: bool = False
    confinement: Confinement | None = None  # The run's. Like the keys, no request may set it.
    commands: list[dict[str, Any]] | None = None  # Those of `episode.exec`, once there is one.
    # Each Policy adds a function that gives its `usage`, `calls` and `warnings` so far.
    meters: list[Callable[[], dict[str, Any]]] = field(default_factory=list)
    gateway: "Gateway | None" = None  # That of --gateway, in place of the process's own.
    # With --record-calls: the server behind each address that the request names, and what a
    # program's environment gains.
    servers: Mapping[str, str] | None = None
    variables: Mapping[str, str] | None = None
    agent_faults: AgentFaults = field(default_factory=AgentFaults)

    @property
    def report(self) -> dict[str, Any]:
        return self.meters[0]() if self.meters else {}

    @property
    def has_model_answered(self) -> bool:
        return any(meter()["calls"] for meter in self.meters)


# The last step, into users' code: an app may make a Policy itself, with no context to give it.
current_context: ContextVar[RolloutContext | None] = ContextVar("rollout", default=None)
