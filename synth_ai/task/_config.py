"""What an author declares about a task app."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from synth_ai.task.validators import _OPENAI_URL

if TYPE_CHECKING:
    from fastapi import APIRouter

    from synth_ai.task.contracts import TaskInfo
    from synth_ai.task.datasets import TaskDatasetRegistry
    from synth_ai.task.rubrics import Rubric


@dataclass
class RubricBundle:
    outcome: "Rubric | None" = None
    events: "Rubric | None" = None


@dataclass
class ProxyConfig:
    enable_openai: bool = False
    enable_groq: bool = False
    system_hint: str | None = None
    openai_url: str = _OPENAI_URL
    groq_url: str = "https://api.groq.com/openai/v1/chat/completions"


@dataclass
class TaskAppConfig:
    """A task app. Its callbacks and hooks may be sync or async."""

    app_id: str
    name: str
    description: str
    base_task_info: "TaskInfo"
    describe_taskset: Callable[..., Any]
    provide_task_instances: Callable[..., Any]
    rollout: Callable[..., Any]
    dataset_registry: "TaskDatasetRegistry | None" = None
    rubrics: RubricBundle | None = field(default_factory=RubricBundle)
    proxy: ProxyConfig | None = None
    routers: Sequence["APIRouter"] = ()
    middleware: Sequence[Any] = ()
    app_state: dict[str, Any] = field(default_factory=dict)
    require_api_key: bool = True
    expose_debug_env: bool = True
    cors_origins: Sequence[str] | None = None
    startup_hooks: Sequence[Callable[..., Any]] = ()
    shutdown_hooks: Sequence[Callable[..., Any]] = ()

    def clone(self) -> Self:
        """A shallow copy with an `app_state` of its own."""
        twin = copy.copy(self)
        twin.app_state = dict(self.app_state)
        return twin
