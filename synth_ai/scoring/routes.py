"""The HTTP routes, as NatureBench's driver and its agents call them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response

from synth_ai import jsontext
from synth_ai.runtime.threads import run_in_thread
from synth_ai.scoring.access import OperatorAccess, hash_token, masked
from synth_ai.scoring.evaluations import Evaluations
from synth_ai.scoring.fields import Refusal, RequestFields, stopping
from synth_ai.scoring.ledger import Ledger, LiveRun
from synth_ai.scoring.outputs import AgentFolder, InlinePredictions, OperatorFolder, Submission
from synth_ai.scoring.registration import DEFAULT_BATCH, Registrar, Registration
from synth_ai.scoring.settings import ServiceSettings
from synth_ai.store.scoring.records import ScoredAttempt, ScoringRun

Reply = dict[str, Any]

# A caller without the right to a route gets the same answer as for one that does not exist.
_UNKNOWN_ENDPOINT = "unknown endpoint"

log = logging.getLogger(__name__)


class Routes:
    def __init__(self, ledger: Ledger, settings: ServiceSettings, control_token: str) -> None:
        self._ledger = ledger
        self._roots = settings.allow_root
        self._access = OperatorAccess(control_token, settings.trust_loopback)
        self.registrar = Registrar(ledger, settings)
        self.evaluations = Evaluations(ledger, settings, control_token)

    def app(self) -> FastAPI:
        app = FastAPI(openapi_url=None, redirect_slashes=False)
        for method, handlers in {
            "GET": (self.health, self.best_score, self.time_remaining),
            "POST": (
                self.register,
                self.evaluate,
                self.start_timer,
                self.pause_timer,
                self.resume_timer,
            ),
        }.items():
            for handler in handlers:
                app.add_route(f"/{handler.__name__}", _endpoint(handler), methods=[method])
        for code in (404, 405):
            app.add_exception_handler(code, _unknown_endpoint)
        return app

    async def health(self, request: Request) -> Reply:
        return {"status": "ok"}

    async def register(self, request: Request) -> Reply:
        fields = await self._operator_fields(request)
        token = fields.text("eval_token")
        run, warnings = await self.registrar.register(
            Registration(
                task_name=fields.required_text("task_name"),
                batch_name=fields.text("batch_name") or DEFAULT_BATCH,
                data_dir=fields.path("data_dir", self._roots),
                timeout=fields.seconds("timeout"),
                out_dir=fields.path("out_dir", self._roots) if fields.has("out_dir") else None,
                token_hash=hash_token(token) if token else None,
                force=fields.flag("force"),
            )
        )
        return {
            "status": "ok",
            "task_name": run.stored.task_name,
            "data_dir": fields.text("data_dir"),
            "out_dir": fields.text("out_dir"),
            "instances": [instance["name"] for instance in run.stored.instances],
            "metadata_warnings": warnings,
        }

    async def evaluate(self, request: Request) -> Reply:
        fields = await RequestFields.of(request)
        run, named = self._identify(fields, self._access.may_control(request))
        submission = self._submission(fields, run.stored, by_name=bool(named))
        stored, attempt = await self.evaluations.submit(run, submission)
        standing = {
            "attempt": attempt.number,
            "late": attempt.late,
            "attempts_remaining": self.evaluations.attempts_remaining(stored),
            **named,
        }
        if attempt.error is not None:
            message = "the evaluator failed on this submission; the operator's log has the details"
            raise Refusal(500, message, **standing)
        return {
            **standing,
            "raw_scores": await _raw_scores(attempt, stored, for_operator=bool(named)),
            "per_instance_improvement": attempt.improvements,
            "aggregate_improvement": attempt.aggregate,
            "failed_instances": attempt.failed_instances,
            **_best(stored),
        }

    async def best_score(self, request: Request) -> Reply:
        fields = await RequestFields.of(request)
        run, named = self._identify(fields, self._access.may_read_by_name(request))
        stored, best = run.stored, run.stored.best
        return {
            **_best(stored),
            "best_per_instance_improvement": best.improvements if best else {},
            "best_raw_scores": await _raw_scores(best, stored, for_operator=bool(named)),
            "total_attempts": stored.total_attempts,
            "attempts_remaining": self.evaluations.attempts_remaining(stored),
            **named,
        }

    async def time_remaining(self, request: Request) -> Reply:
        fields = await RequestFields.of(request)
        run, named = self._identify(fields, self._access.may_read_by_name(request))
        now, timeout = self._ledger.now(), run.stored.timeout
        remaining = run.clock.remaining(now, timeout)
        return {
            "elapsed_seconds": round(run.clock.elapsed(now), 1),
            "remaining_seconds": None if remaining is None else round(remaining, 1),
            "total_paused_seconds": round(run.clock.total_paused(now), 1),
            "timeout_seconds": int(timeout) if timeout is not None and not timeout % 1 else timeout,
            "is_paused": run.clock.evaluations > 0,
            "should_skip": run.stored.should_skip,
            "consecutive_failures": run.stored.consecutive_failures,
            **named,
        }

    async def start_timer(self, request: Request) -> Reply:
        run = self._named(await self._operator_fields(request))
        status = "already_started" if run.clock.is_started else "ok"
        run.clock.start(self._ledger.now())
        return await self._saved(run, status, start_time=run.clock.state.started_at)

    async def pause_timer(self, request: Request) -> Reply:
        run = _started(self._named(await self._operator_fields(request)))
        if run.clock.evaluations:
            raise Refusal(
                409,
                "an evaluation is running; wait until is_paused is false",
                task_name=run.stored.task_name,
                active_evals=run.clock.evaluations,
            )
        status = "already_paused" if run.clock.is_manually_paused else "paused"
        now = self._ledger.now()
        run.clock.pause(now)
        paused = round(run.clock.total_paused(now, finished_only=True), 3)
        return await self._saved(
            run, status, pause_start=run.clock.state.paused_at, total_paused=paused
        )

    async def resume_timer(self, request: Request) -> Reply:
        run = _started(self._named(await self._operator_fields(request)))
        await self._ledger.renew(run)
        now = self._ledger.now()
        run.clock.resume(now)
        paused = round(run.clock.total_paused(now), 3)
        return await self._saved(
            run, "resumed", start_time=run.clock.state.started_at, total_paused=paused
        )

    async def _saved(self, run: LiveRun, status: str, **reply: Any) -> Reply:
        await self._ledger.save_clocks()
        return {"status": status, "task_name": run.stored.task_name, **reply}

    async def _operator_fields(self, request: Request) -> RequestFields:
        if not self._access.may_control(request):
            raise Refusal(404, _UNKNOWN_ENDPOINT)
        return await RequestFields.of(request)

    def _identify(self, fields: RequestFields, may_use_names: bool) -> tuple[LiveRun, Reply]:
        """The run, and what the reply says of its name: nothing, unless asked by name."""
        if token := fields.text("eval_token"):
            run = self._ledger.by_token(hash_token(token))
            if run is None:
                raise Refusal(404, "unknown eval_token")
            return run, {}
        if not fields.has("task_name"):
            raise Refusal(400, "eval_token or task_name is required")
        if not may_use_names:
            raise Refusal(404, _UNKNOWN_ENDPOINT)
        run = self._named(fields)
        return run, {"task_name": run.stored.task_name}

    def _named(self, fields: RequestFields) -> LiveRun:
        task_name = fields.required_text("task_name")
        batch_name = fields.text("batch_name") or DEFAULT_BATCH
        run = self._ledger.by_name(task_name, batch_name)
        if run is None:
            raise Refusal(404, f"task {task_name!r} is not registered in batch {batch_name!r}")
        return run

    def _submission(self, fields: RequestFields, run: ScoringRun, *, by_name: bool) -> Submission:
        predictions = fields.object("predictions")
        if predictions is not None:
            if by_name and fields.has("output_dir"):
                raise Refusal(400, "give predictions or output_dir, not both")
            return InlinePredictions(predictions, {instance["name"] for instance in run.instances})
        if by_name:
            return OperatorFolder(fields.path("output_dir", self._roots))
        if run.out_dir is None:
            raise Refusal(500, "this run has no output folder; send predictions in the body")
        return AgentFolder(Path(run.out_dir))


def _started(run: LiveRun) -> LiveRun:
    if not run.clock.is_started:
        raise Refusal(409, "the timer has not been started", task_name=run.stored.task_name)
    return run


def _best(run: ScoringRun) -> Reply:
    return {
        "best_attempt": run.best.number if run.best else None,
        "best_aggregate_improvement": run.best.aggregate if run.best else None,
    }


async def _raw_scores(
    attempt: ScoredAttempt | None, run: ScoringRun, *, for_operator: bool
) -> Reply:
    if attempt is None or not attempt.raw_scores:
        return {}
    if for_operator:
        return attempt.raw_scores
    return await run_in_thread(masked, attempt.raw_scores, run)


def _endpoint(
    handler: Callable[[Request], Awaitable[Reply]],
) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        try:
            return _json(200, await handler(request))
        except Refusal as refusal:
            return _json(refusal.code, refusal.reply)
        except asyncio.CancelledError:  # The service has stopped waiting for this request.
            return _json(503, stopping().reply)
        except Exception as error:
            # The cause may name the database or a folder, and the caller may be the agent.
            log.error("%s failed: %s: %s", request.url.path, type(error).__name__, error)
            return _json(503, {"error": "the service could not do this; its log has the cause"})

    return endpoint


async def _unknown_endpoint(request: Request, error: Exception) -> Response:
    return _json(404, {"error": _UNKNOWN_ENDPOINT})


def _json(code: int, reply: Reply) -> Response:
    return Response(jsontext.dumps(reply), code, media_type="application/json; charset=utf-8")
