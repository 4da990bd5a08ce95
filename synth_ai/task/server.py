"""Making a FastAPI app from a TaskAppConfig, and serving it."""

import logging
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.types import ASGIApp

from synth_ai.task import _routes
from synth_ai.task._callbacks import run_hook
from synth_ai.task._config import ProxyConfig, RubricBundle, TaskAppConfig
from synth_ai.task._secrets import RedactErrors
from synth_ai.task._shortcut import Endpoint, Shortcut
from synth_ai.task.auth import normalize_environment_api_key
from synth_ai.task.proxy import inject_system_hint, prepare_for_groq, prepare_for_openai
from synth_ai.task.vendors import normalize_vendor_keys

__all__ = [
    "ProxyConfig",
    "RubricBundle",
    "TaskAppConfig",
    "create_task_app",
    "inject_system_hint",
    "prepare_for_groq",
    "prepare_for_openai",
    "run_task_app",
]

logger = logging.getLogger(__name__)


class _TaskApp(FastAPI):
    _rollout: Endpoint

    def build_middleware_stack(self) -> ASGIApp:
        layers = super().build_middleware_stack()
        if len(self.user_middleware) == 1:  # That one is RedactErrors.
            layers = Shortcut(layers, self._rollout, _routes.MAX_REQUEST_BYTES)
        # Outermost, to cover the handlers and middleware that the app adds for itself.
        return RedactErrors(layers)


def create_task_app(config: TaskAppConfig) -> FastAPI:
    """The app with the protocol's routes. The config's own routers come first."""
    config = config.clone()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        normalize_environment_api_key()
        normalize_vendor_keys()
        for hook in config.startup_hooks:
            await run_hook(hook, app)
        try:
            yield
        finally:
            for hook in config.shutdown_hooks:
                await run_hook(hook, app)

    app = _TaskApp(title=config.name, description=config.description, lifespan=lifespan)
    for name, value in config.app_state.items():
        setattr(app.state, name, value)
    app.add_exception_handler(RequestValidationError, _routes.refuse_invalid_request)
    app.add_middleware(RedactErrors)  # Innermost too, ahead of any that compresses the reply.
    if config.middleware:
        logger.warning("TaskAppConfig.middleware is not applied. Use app.add_middleware().")
    if config.cors_origins:
        _allow_origins(app, config.cors_origins)

    for router in config.routers:
        app.include_router(router)
    app._rollout = _routes.add_rollout_route(app, config)
    _routes.add_task_info_route(app, config)
    _routes.add_status_routes(app, config)
    if config.proxy:
        from synth_ai.task._vendor_routes import add_vendor_routes

        add_vendor_routes(app, config.proxy, _routes.key_check(config))
    return app


def run_task_app(
    config_factory: Callable[[], TaskAppConfig],
    *,
    host: str = "0.0.0.0",
    port: int = 8001,
    reload: bool = False,
    env_files: Sequence[str | Path] = (),
) -> None:
    """Load the env files that exist, then serve the app until the process is stopped."""
    from synth_ai.runtime import http_server
    from synth_ai.runtime.envfiles import load_env_file
    from synth_ai.task._secrets import redacted_output

    for path in map(Path, env_files):
        if path.is_file():
            load_env_file(path)
    if reload:
        logger.warning("run_task_app cannot reload. Use `synth-ai serve --reload` for that.")
    with redacted_output():
        app = create_task_app(config_factory())
        listener = http_server.listen(host, port)
        print(f"Serving {app.title} at {http_server.url_of(listener)}", file=sys.stderr)
        with suppress(KeyboardInterrupt):
            http_server.serve(app, listener)


def _allow_origins(app: FastAPI, origins: Sequence[str]) -> None:
    from starlette.middleware.cors import CORSMiddleware

    app.add_middleware(
        CORSMiddleware,
        allow_origins=list(origins),
        allow_credentials="*" not in origins,
        allow_methods=["*"],
        allow_headers=["*"],
    )
