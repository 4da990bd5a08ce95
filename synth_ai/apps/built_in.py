"""The apps that come with synth-ai. Each is set up by the table of `[eval]` that has its id."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from synth_ai.apps.discovery import find_apps
from synth_ai.defaults import DATASET_APP

if TYPE_CHECKING:
    from synth_ai.apps.loader import LoadedApp


class BuiltInApp(NamedTuple):
    id: str
    purpose: str
    loader: str  # `module:function`, imported only when the app is used.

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
)


def built_in_app(name: str | None, settings: Mapping[str, Any]) -> BuiltInApp | None:
    """The one that is meant, if any is. With no table set, a user's app may have its id."""
    for app in BUILT_IN_APPS:
        if settings.get(app.id) is not None:
            if name in (None, app.id):
                return app
        elif name == app.id and not any(name in (it.app_id, *it.aliases) for it in find_apps()):
            return app
    return None
