"""The protocol's routes."""

import logging
import os
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.types import Message, Receive

from synth_ai import jsontext
from synth_ai.task._attempt import answer_a_crash, in_engine, served
from synth_ai.task._callbacks import ONE_AT_A_TIME, Callback
from synth_ai.task._config import TaskAppConfig
from synth_ai.task._context import current_context
from synth_ai.task._secrets import BODY
from synth_ai.task._shortcut import RAISED, Endpoint
from synth_ai.task.auth import normalize_environment_api_key, require_api_key_dependency
from synth_ai.task.contracts import RolloutRequest, RolloutResponse, TaskInfo
from synth_ai.task.errors import http_exception
from synth_ai.task.json import _Plain, to_jsonable
from synth_ai.textfiles import MIB

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 64 * MIB


def key_check(config: TaskAppConfig) -> list[Any]:
    """The dependencies of a route that needs the key."""

    async def check(request: Request) -> None:  # FastAPI would give a sync one a thread.
        require_api_key_dependency(request)

    return [Depends(check)] if config.require_api_key else []


def add_status_routes(app: FastAPI, config: TaskAppConfig) -> None:
    guarded = key_check(config)

    @app.get("/")
    async def root() -> Response:
        return _json({"status": "ok", "service": config.app_id})

    @app.head("/")
    async def root_head() -> Response:
        return await root()

    @app.get("/health", dependencies=guarded)
    async def health() -> Response:
        prefix = _presence(normalize_environment_api_key())
        auth = {"required": config.require_api_key, "expected_prefix": prefix}
        return _json({"healthy": True, "auth": auth})

    @app.post("/done", dependencies=guarded)
    async def done() -> Response:
        return _json({"ok": True, "service": config.app_id})

    @app.get("/info", dependencies=guarded)
    async def info() -> Response:
        base, rubrics = to_jsonable(config.base_task_info), config.rubrics
        task = jsontext.mapping(base.get("task"))
        return _json(
            {
                "service": {"task": task, "version": task.get("version")},
                "dataset": base.get("dataset"),
                "rubrics": rubrics if rubrics and (rubrics.outcome or rubrics.events) else None,
                "inference": base.get("inference"),
                "limits": base.get("limits"),
            }
        )

    if config.expose_debug_env:

        @app.get("/debug/env", dependencies=guarded)
        async def debug_env() -> Response:
            return _json(
                {
                    "has_ENVIRONMENT_API_KEY": bool(normalize_environment_api_key()),
                    "OPENAI_API_KEY_prefix": _presence(os.environ.get("OPENAI_API_KEY")),
                    "GROQ_API_KEY_prefix": _presence(os.environ.get("GROQ_API_KEY")),
                }
            )


def add_task_info_route(app: FastAPI, config: TaskAppConfig) -> None:
    taskset = Callback(config.describe_taskset)
    provide = Callback(config.provide_task_instances)

    @app.get("/task_info", dependencies=key_check(config))
    async def task_info(
        seed: Annotated[list[int] | None, Query()] = None,
        seeds: Annotated[list[int] | None, Query()] = None,
        split: str | None = None,
    ) -> Response:
        wanted = [*(seed or ()), *(seeds or ())]
        if not wanted:
            return _json({"taskset": await taskset(**taskset.keyword("split", split))})
        instances = [
            _normalised(TaskInfo, instance)
            for instance in await provide(wanted, **provide.keyword("split", split))
        ]
        return _json(instances[0] if len(instances) == 1 else instances)


def add_rollout_route(app: FastAPI, config: TaskAppConfig) -> Endpoint:
    handler = Callback(config.rollout)

    has_warned = False

    async def rollout_endpoint(rollout_request: RolloutRequest, request: Request) -> Response:
        nonlocal has_warned
        if rollout_request.main_thread:
            handler.keep_on_loop()
        play = partial(handler, rollout_request, request)
        if context := current_context.get():
            reply = await in_engine(play, context)
        else:
            reply = await served(play, request)
        if handler.is_serialised and not has_warned:
            has_warned = True
            log.warning(ONE_AT_A_TIME)
        if not isinstance(reply, RolloutResponse | Mapping):
            raise TypeError(
                f"rollout returned {type(reply).__name__}; it must return a RolloutResponse "
                "or a mapping"
            )
        return _json(_normalised(RolloutResponse, reply))

    class QuickRoute(APIRoute):
        """Skips FastAPI's dependency solver, which adds about 0.1 ms of CPU time to a rollout."""

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            standard = super().get_route_handler()

            async def handle(request: Request) -> Response:
                if RAISED in request.scope:
                    raise request.scope.pop(RAISED)
                if config.require_api_key:
                    require_api_key_dependency(request)
                request = Request(request.scope, _with_size_limit(request.receive))
                request.scope[BODY] = body = await request.body()
                parsed = None
                # A web page can send a form or plain text to any address, but not JSON.
                if request.headers.get("content-type") == "application/json":
                    with suppress(ValidationError):
                        parsed = RolloutRequest.model_validate_json(body)
                if parsed is None:
                    return await standard(request)
                return await rollout_endpoint(parsed, request)

            return handle

    app.add_exception_handler(Exception, answer_a_crash)
    app.router.add_api_route(
        "/rollout",
        rollout_endpoint,
        methods=["POST"],
        responses={200: {"model": RolloutResponse}},
        route_class_override=QuickRoute,
    )
    return rollout_endpoint


def _with_size_limit(receive: Receive) -> Receive:
    size = 0

    async def receive_counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_REQUEST_BYTES:
            problem = f"The request is larger than the limit of {MAX_REQUEST_BYTES // MIB} MiB."
            raise http_exception(413, "request_too_large", problem)
        return message

    return receive_counted


async def refuse_invalid_request(_request: Request, error: Exception) -> Response:
    """FastAPI's own 422, which fails when the input that it echoes holds NaN or is not text."""
    assert isinstance(error, RequestValidationError)
    return _json({"detail": error.errors()}, status_code=422)


def _normalised(model: type[RolloutResponse | TaskInfo], value: Any) -> Any:
    """A valid mapping as its model, with the defaults filled in. Anything else as it is."""
    if type(value) is not _Plain and isinstance(value, Mapping):
        with suppress(ValidationError):
            return model.model_validate(value)
    return value


def _json(value: Any, status_code: int = 200) -> Response:
    is_plain = all(type(item) is _Plain for item in (value if type(value) is list else [value]))
    body = jsontext.encode(value if is_plain else to_jsonable(value))
    return Response(body, status_code, media_type="application/json")


def _presence(key: str | None) -> str:
    return "<set>" if key else "<unset>"
