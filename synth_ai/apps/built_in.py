"""The apps that come with synth-ai. A table of `[eval]` sets one up, or an address after its id."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from synth_ai.apps.discovery import find_apps
from synth_ai.defaults import DATASET_APP, INSPECT_APP, OPENENV_APP

if TYPE_CHECKING:
    from synth_ai.apps.loader import LoadedApp

T = TypeVar("T")


class BuiltInApp(NamedTuple):
    id: str
    purpose: str
    loader: str  # `module:function`, imported only when the app is used.
    address: str | None = None  # Its form, if the app is named `ID:ADDRESS` and has no table.

    @property
    def shown_name(self) -> str:
        return f"{self.id}:{self.address}" if self.address else self.id

    def load_at(self, settings: T, name: str, config_file: Path | None) -> tuple["LoadedApp", T]:
        """The app of that whole name, and the settings with all that was left open filled in."""
        app, filled = resolve_name(self.loader)(name.partition(":")[2], settings, config_file)
        return app, filled

    def load(
        self,
        table: dict[str, Any] | None,
        config_file: Path | None,
        env_configs: Sequence[Mapping[str, Any]] = (),  # Of the arms.
    ) -> tuple["LoadedApp", dict[str, Any]]:
        """The app, and its table with all that was left open filled in."""
        app, filled = resolve_name(self.loader)(table or {}, config_file, env_configs)
        return app, filled


BUILT_IN_APPS = (
    BuiltInApp(
        DATASET_APP,
        "a file of questions (--dataset FILE)",
        "synth_ai.datasets.settings:load_dataset_app",
    ),
    BuiltInApp(
        INSPECT_APP,
        "a task of Inspect AI",
        "synth_ai.adapters.inspect.app:load_inspect_app",
        "FILE.py@TASK",
    ),
    BuiltInApp(
        OPENENV_APP, "an OpenEnv server", "synth_ai.adapters.openenv.app:load_openenv_app", "URL"
    ),
)


def built_in_app(name: str | None, settings: Mapping[str, Any]) -> BuiltInApp | None:
    """The one that is meant, if any is. With no table set, a user's app may have its id."""
    for app in BUILT_IN_APPS:
        if app.address:
            if name and name.startswith(f"{app.id}:"):
                return app
        elif settings.get(app.id) is not None:
            if name in (None, app.id):
                return app
        elif name == app.id and not any(name in (it.app_id, *it.aliases) for it in find_apps()):
            return app
    return None
