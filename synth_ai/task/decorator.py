"""`@task_app`: a whole task app from one function and its tasks."""

import inspect
import time
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar

from fastapi import HTTPException

from synth_ai.errors import AppError
from synth_ai.runtime.sandbox.settings import Confinement, NoSandbox, SandboxError
from synth_ai.runtime.threads import run_in_thread
from synth_ai.runtime.tracebacks import user_traceback
from synth_ai.task import _tasks
from synth_ai.task._callbacks import ONE_AT_A_TIME, Callback
from synth_ai.task._config import TaskAppConfig
from synth_ai.task._context import RolloutContext, current_context
from synth_ai.task._foresight import runs_commands
from synth_ai.task._reply import Played, build_reply
from synth_ai.task._result import BadResult, number, read_result
from synth_ai.task.contracts import RolloutRequest, TaskInfo
from synth_ai.task.episode import Episode
from synth_ai.task.errors import http_exception
from synth_ai.task.json import _Plain, to_jsonable
from synth_ai.task.policy import ModelError, Policy

__all__ = ["task_app"]

Function = TypeVar("Function", bound=Callable[..., Any])


def task_app(
    app_id: str,
    *,
    tasks: Any,
    description: str = "",
    score_range: tuple[float, float] = (0, 1),
    model: str | None = None,
) -> Callable[[Function], Function]:
    """Make `function(task, policy)` or `function(task, policy, episode)` a task app.

    The function is async or sync, and returns a bool, a number, or
    `{"score": ..., "metrics": {name: number}, "info": ...}`. It stays callable, and gains the
    attribute `task_app_config`.

    `tasks` is a sequence, a function of the seed, or a mapping of split to either. `score_range`
    holds the lowest and highest score possible. `model` is used when the run names none.
    """
    if not isinstance(app_id, str) or not app_id:
        raise AppError('task_app needs an id first, as in @task_app("capitals", tasks=[...]).')
    source, bounds = _tasks.Tasks(app_id, tasks), _bounds(app_id, score_range)

    def decorate(function: Function) -> Function:
        summary = description or (inspect.getdoc(function) or "").partition("\n")[0]
        app = _App(app_id, function, source, summary, bounds, model)
        function.task_app_config = TaskAppConfig(  # type: ignore[attr-defined]
            app_id=app_id,
            name=app_id,
            description=summary,
            base_task_info=app.info,
            describe_taskset=app.describe_taskset,
            provide_task_instances=app.provide_task_instances,
            rollout=app.rollout,
        )
        return function

    return decorate


class _App:
    def __init__(
        self,
        app_id: str,
        function: Callable[..., Any],
        tasks: _tasks.Tasks,
        description: str,
        score_range: list[float],
        model: str | None,
    ) -> None:
        self._id = app_id
        self._function = function
        self._tasks = tasks
        self._score_range = score_range
        self._model = model
        self._argument_count = _argument_count(app_id, function)
        self._function_is_async = inspect.iscoroutinefunction(function)
        self.info = TaskInfo.model_validate(
            {
                "task": {"id": app_id, "name": app_id, "description": description},
                "environment": app_id,
                "dataset": {
                    "id": app_id,
                    "splits": tasks.splits,
                    "default_split": tasks.default_split,
                },
                "rubric": {},
                "inference": {"model": model},
                "limits": {},
            }
        )

    def describe_taskset(self, split: str | None = None) -> dict[str, Any]:
        if self._runs_commands:  # Every run asks for this first.
            try:
                _check_sandbox(current_context.get())
            except SandboxError as error:
                raise http_exception(400, "no_sandbox", str(error)) from None
        size = self._tasks.size(split)
        splits = {"splits": self._tasks.splits} if self._tasks.splits else {}
        return {
            "id": self._id,
            "size": size,
            "bounded": size is not None,
            **splits,
            "score_range": self._score_range,
        }

    def provide_task_instances(
        self, seeds: Iterable[int], split: str | None = None
    ) -> list[dict[str, Any]]:
        shared = to_jsonable(self.info)
        return [
            # `task_check` says which hash a rollout can be held to, should a wrapper set another.
            _Plain(shared, task_metadata=_tasks.metadata(task), task_hash=digest, task_check=digest)
            for task in (self._tasks.get(seed, split) for seed in seeds)
            for digest in [_tasks.task_hash(task)]
        ]

    @cached_property
    def _runs_commands(self) -> bool:
        return self._argument_count == 3 and runs_commands(self._function)

    @cached_property
    def _play(self) -> Callback:
        """Made late, when the functions that the app's own one uses are all defined."""
        play = self._play_async if self._function_is_async else self._play_sync
        return Callback(play, self._function)

    async def rollout(self, request: RolloutRequest, http_request: Any = None) -> dict[str, Any]:
        started_at, config = time.time(), request.env.config
        split = str(config.get("split") or self._tasks.default_split)
        episode = Episode(request.env.seed or 0, split, request.repeat, config)
        policy = Policy(
            request.policy.config, model=self._model, retries=request.retries, roles=request.roles
        )
        episode._calls, episode._context = policy._conversation.calls, policy._context
        if request.main_thread:
            self._play.keep_on_loop()
        try:
            if self._runs_commands:  # This may be another machine than the one that was asked.
                await run_in_thread(_check_sandbox, episode._context)
            task, returned = await self._play(policy, episode, request.task_hash)
            returned = await returned if inspect.isawaitable(returned) else returned
            result = read_result(returned, has_judges=request.has_judges)
        except SandboxError as error:
            raise _sandbox_failure(error, policy) from None
        except BadResult as error:
            raise _failure(500, "bad_result", f"{self._id} {error}", policy) from None
        except Exception as raised:
            if cause := _model_error(raised):
                raise _failure(502, cause.code, str(cause), policy, status=cause.status) from None
            if (cause := policy._context.agent_faults.last) is None:
                raise
            # An SDK raises an error of its own for a failed call, and a framework wraps that.
            told = {"status": cause.status, "traceback": user_traceback(raised)}
            raise _failure(502, cause.code, str(cause), policy, **told) from None
        finally:
            policy._end()
            episode._has_ended = True
            if commands := episode._commands:
                await commands.close()
        if commands and commands.error:  # The app has caught it, and may have scored it.
            raise _sandbox_failure(commands.error, policy)
        policy._warnings += commands.warnings if commands else ()
        policy._warnings += [*result.warnings, *[ONE_AT_A_TIME] * self._play.is_serialised]
        if cause := policy._context.agent_faults.fatal:
            raise _failure(502, cause.code, str(cause), policy, status=cause.status)
        policy._warnings += policy._doubts()
        report = policy._report(result.usage, result.usage_model)
        rest = (policy._conversation, result, started_at, report)
        return build_reply(request, Played(self._id, policy.model, task, episode, *rest))

    async def _play_async(self, *arguments: Any) -> tuple[Any, Any]:
        return self._play_sync(*arguments)

    def _play_sync(self, policy: Policy, episode: Episode, digest: str | None) -> tuple[Any, Any]:
        """The task as it was before the function could change it, and what the call gave."""
        episode._start_over()  # A function that turns out to need the loop's thread runs again.
        task = self._tasks.planned(episode.seed, episode.split, digest)
        arguments = (_tasks.own_copy(task), policy, episode)[: self._argument_count]
        return _tasks.as_json(task), self._function(*arguments)


def _check_sandbox(context: RolloutContext | None) -> None:
    from synth_ai.runtime.sandbox.session import walls_for

    walls_for((context and context.confinement) or Confinement.of_this_process())


def _sandbox_failure(error: SandboxError, policy: Policy) -> HTTPException:
    code = "no_sandbox" if isinstance(error, NoSandbox) else "sandbox_failed"
    return _failure(500, code, str(error), policy)


def _model_error(error: BaseException) -> ModelError | None:
    """The error itself, or the first of a task group's if they all came from the model."""
    if isinstance(error, BaseExceptionGroup):
        causes = [_model_error(inner) for inner in error.exceptions]
        return causes[0] if all(causes) else None
    return error if isinstance(error, ModelError) else None


def _failure(
    http_status: int, code: str, message: str, policy: Policy, **extra: Any
) -> HTTPException:
    """Not retryable: the client has used its retries, and a new episode would pay again."""
    extra |= {"retryable": False, **policy._report()}
    return http_exception(http_status, code, message, extra=extra)


def _argument_count(app_id: str, function: Callable[..., Any]) -> int:
    signature = inspect.signature(function)
    for count in (3, 2):
        try:
            signature.bind(*[None] * count)
        except TypeError:
            continue
        return count
    raise AppError(
        f"{app_id}: the function must take (task, policy) or (task, policy, episode), "
        f"not {signature}."
    )


def _bounds(app_id: str, score_range: Any) -> list[float]:
    match [number(bound) for bound in score_range] if isinstance(score_range, Iterable) else []:
        case [float(low), float(high)] if low < high:
            return [low, high]
    raise AppError(f"{app_id}: score_range must be (lowest, highest), not {score_range!r}.")
