"""Registering a task app under an id and aliases."""

import builtins
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from synth_ai.task._config import TaskAppConfig


@dataclass
class ModalDeploymentConfig:
    """Accepted so that apps which declare it load. Nothing here deploys them."""

    app_name: str
    python_version: str = "3.11"
    pip_packages: Sequence[str] = ()
    apt_packages: Sequence[str] = ()
    extra_local_dirs: Sequence[tuple[str, str]] = ()
    secret_names: Sequence[str] = ()
    volume_mounts: Sequence[tuple[str, str]] = ()
    timeout: int = 600
    memory: int = 4096
    cpu: float = 2.0
    min_containers: int = 1
    max_containers: int = 4


@dataclass
class TaskAppEntry:
    app_id: str
    description: str
    config_factory: Callable[[], TaskAppConfig]
    aliases: Sequence[str] = ()
    env_files: Sequence[str] = ()
    modal: ModalDeploymentConfig | None = None


class TaskAppRegistry:
    def __init__(self) -> None:
        self._entries: dict[str, TaskAppEntry] = {}
        self._aliases: dict[str, str] = {}

    def register(self, entry: TaskAppEntry) -> None:
        """Add the entry, unless its id is already registered."""
        if entry.app_id in self._entries:
            return
        for alias in entry.aliases:
            if alias in self._aliases:
                raise ValueError(f"The alias {alias!r} belongs to {self._aliases[alias]!r}")
        self._entries[entry.app_id] = entry
        self._aliases.update(dict.fromkeys(entry.aliases, entry.app_id))

    def get(self, app_id: str) -> TaskAppEntry:
        if entry := self._entries.get(app_id) or self._entries.get(self._aliases.get(app_id, "")):
            return entry
        raise KeyError(f"No task app is registered as {app_id!r}")

    def list(self) -> builtins.list[TaskAppEntry]:
        return [self._entries[app_id] for app_id in sorted(self._entries)]

    def clear(self) -> None:
        self._entries.clear()
        self._aliases.clear()

    def __iter__(self) -> Iterator[TaskAppEntry]:
        return iter(self.list())


registry = TaskAppRegistry()


def register_task_app(*, entry: TaskAppEntry) -> None:
    registry.register(entry)
