"""A target whose model calls go through the gateway, although its code knows nothing of that."""

import contextvars
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from synth_ai import jsontext
from synth_ai.inference.completion import model_in_usage
from synth_ai.jsontext import sequence
from synth_ai.targets.outcomes import Failure, Outcome, model_failure
from synth_ai.targets.replies import Reply
from synth_ai.targets.target import AppTarget, Catalog, Target
from synth_ai.task._context import RolloutContext, current_context
from synth_ai.task.policy import Policy

_NO_CALL = (
    "--record-calls saw no model call, so the run's model, sampling and budgets had no effect. "
)
_FOR_AN_APP = (
    "The app must call the request's `inference_url`, and from another machine it needs --gateway."
)
_FOR_A_PROGRAM = (
    "The program must take its server from OPENAI_BASE_URL, ANTHROPIC_BASE_URL or the request's "
    "`inference_url`."
)
_WHOLE_PATH = "/chat/completions"
# A served app's own account of calls that the gateway has seen too.
_COUNTED_TWICE = ("call_log", "own_usage", "maybe_no_calls")


class RecordedTarget(AppTarget):
    def __init__(
        self, target: Target, keys: Mapping[str, Mapping[str, str]], *, is_program: bool
    ) -> None:
        """`keys` are those of the model servers."""
        self.name, self._target = target.name, target
        self._keys, self._is_program = keys, is_program

    async def describe(self, split: str, timeout: float) -> Catalog:
        return await self._target.describe(split, timeout)

    async def get(self, path: str, query: list[tuple[str, Any]], timeout: float) -> str | Failure:
        assert isinstance(self._target, AppTarget)
        return await self._target.get(path, query, timeout)

    async def rollout(
        self, request: dict[str, Any], timeout: float, context: RolloutContext
    ) -> Outcome:
        config, roles = request["policy"]["config"], request.get("roles", {})
        own = RolloutContext(context.desk, self._keys, gateway=context.gateway)
        policy, servers = _policy(own, request), dict[str, str]()

        def redirected(speaker: Policy, config: dict[str, Any]) -> dict[str, Any]:
            server, address = str(config.get("inference_url") or ""), _address(speaker, config)
            servers[address] = server
            return {**config, "inference_url": address}

        try:
            sent = {
                **request,
                "policy": {**request["policy"], "config": redirected(policy, config)},
            }
            if roles:
                sent["roles"] = {name: redirected(policy.role(name), roles[name]) for name in roles}
            context.servers, context.variables = servers, policy.env if self._is_program else None
            outcome = await self._target.rollout(sent, timeout, context)
        finally:
            policy._end()
        try:
            if isinstance(outcome.result, Failure):
                return outcome._replace(result=_failure(outcome.result, policy))
            return outcome._replace(result=self._reply(outcome.result, policy, context))
        finally:
            own.meters.clear()

    def _reply(self, text: str, policy: Policy, context: RolloutContext) -> str | Failure:
        """With the conversation for judges, and whatever there is to say of the calls."""
        try:
            reply = Reply.parse(text)
        except ValueError:
            return text  # It is reported when the reply is read.
        faults = policy._context.agent_faults
        failure = reply.failure or (faults.fatal and model_failure(faults.fatal))
        if faults.last and failure:
            return _failure(replace(failure, reply=text, report=reply.report), policy)
        if policy._has_called:
            policy._doubt_uncounted(model_in_usage(reply.own_usage))
        report = reply.data["pipeline_metadata"] = _with_calls(reply.report, policy)
        if cost := reply.usage.cost_usd:
            report["stated_cost_usd"] = cost
        if not reply.has_messages and (turns := policy._conversation.turns()):
            report["messages"] = [turn.message for turn in turns]
            report["tools"] = policy._conversation.tools
        report["warnings"] += policy._doubts()
        if not (policy._has_called or context.has_model_answered):
            advice = _FOR_A_PROGRAM if self._is_program else _FOR_AN_APP
            report["warnings"].append(_NO_CALL + advice)
        return jsontext.dumps(reply.data)


def _policy(context: RolloutContext, request: dict[str, Any]) -> Policy:
    def make() -> Policy:
        current_context.set(context)
        config = request["policy"]["config"]
        return Policy(config, retries=request["retries"], roles=request.get("roles"))

    return contextvars.copy_context().run(make)


def _address(policy: Policy, config: dict[str, Any]) -> str:
    """In the shape of the one that it replaces, since an app may post to that as it is."""
    address = policy._lease(needs_key=False).base_url
    try:
        path = urlsplit(str(config.get("inference_url") or "/v1")).path.rstrip("/")
    except ValueError:
        return address  # Its first call says what is wrong with it.
    return address + _WHOLE_PATH if path.endswith(_WHOLE_PATH) else address


def _with_calls(report: dict[str, Any], policy: Policy) -> dict[str, Any]:
    seen = policy._report()
    warnings = [*sequence(report.get("warnings")), *seen.get("warnings", ())]
    if not policy._has_called:
        return {**report, "warnings": warnings}
    kept = {name: value for name, value in report.items() if name not in _COUNTED_TWICE}
    calls = max(sequence(report.get("calls")), seen["calls"], key=len)
    return {**kept, "usage": seen["usage"], "calls": calls, "warnings": warnings}


def _failure(failure: Failure, policy: Policy) -> Failure:
    """After a failed call it is that call's, and not one for which to start the rollout anew."""
    report, error = _with_calls(failure.report, policy), policy._context.agent_faults.last
    if error is None or failure.kind == "timeout":
        return replace(failure, report=report)
    detail = failure.detail or (failure.message if failure.message != str(error) else None)
    return replace(model_failure(error), detail=detail, reply=failure.reply, report=report)
