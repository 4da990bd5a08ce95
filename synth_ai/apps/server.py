"""What `synth-ai serve` does: load an app and keep it at a port."""

import logging.config
import os
import socket
from collections.abc import Sequence
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from synth_ai import jsontext
from synth_ai.apps.discovery import FoundApp
from synth_ai.apps.loader import LoadedApp, load_app
from synth_ai.apps.modules import explained
from synth_ai.errors import ConfigError
from synth_ai.runtime import http_server
from synth_ai.runtime.envfiles import load_env_files, load_nearest_dotenv
from synth_ai.task._secrets import redact_output
from synth_ai.task.auth import allowed_environment_api_keys
from synth_ai.task.server import create_task_app

# Tells a process that the reloader starts which app to load.
_RELOADED_APP = "SYNTH_AI_RELOADED_APP"


def prepare_environment(
    env_files: Sequence[Path], *, trace_folder: str | None, trace_db: str | None
) -> None:
    """Load the env files, and set the variables through which apps learn where to trace."""
    load_nearest_dotenv()
    load_env_files(env_files)
    if trace_folder:
        os.environ["TASKAPP_TRACING_ENABLED"] = "1"
        os.environ["TASKAPP_SFT_OUTPUT_DIR"] = str(Path(trace_folder).expanduser().absolute())
    if trace_db:
        from synth_ai.store.location import parse_location

        place = parse_location(trace_db)
        if isinstance(place, Path):
            os.environ["SQLD_DB_PATH"], trace_db = str(place), f"sqlite+aiosqlite:///{place}"
        if place is not None:
            os.environ["TASKAPP_TRACING_ENABLED"] = "1"
            os.environ["TURSO_LOCAL_DB_URL"] = trace_db


def build_app(app: LoadedApp) -> FastAPI:
    config = app.config
    if config.require_api_key and not allowed_environment_api_keys():
        raise ConfigError(
            f"{config.app_id} asks its callers for a key, and none is set. Set ENVIRONMENT_API_KEY "
            "to a secret of your choice, in the shell, in .env or in a file given with --env-file. "
            "`synth-ai eval --url` sends the same variable."
        )
    with explained(f"Cannot load {config.app_id}"):
        return create_task_app(config)


def serve_with_reload(found: FoundApp, listener: socket.socket) -> None:
    """Serve from a child process, which restarts when a `.py` file beside the app changes."""
    os.environ[_RELOADED_APP] = jsontext.dumps([found.app_id, found.path, found.root])
    factory = f"{__name__}:{_reloaded_app.__name__}"
    http_server.serve_with_reload(factory, listener, found.path.parent)


def _reloaded_app() -> FastAPI:
    redact_output()
    logging.config.dictConfig(uvicorn.config.LOGGING_CONFIG)  # Its handlers held the bare streams.
    app_id, path, root = jsontext.loads(os.environ[_RELOADED_APP])
    return build_app(load_app(FoundApp(app_id, (), Path(path), Path(root))))
