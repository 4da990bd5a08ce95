"""The model's side of one rollout of a `@task_app`."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from synth_ai import jsontext
from synth_ai.inference import client
from synth_ai.inference.calls import (
    CHAT,
    EMBEDDINGS,
    ERRANDS,
    MESSAGES,
    POLICY,
    Question,
    Refused,
    role_of_errand,
)
from synth_ai.inference.caps import RENAMED
from synth_ai.inference.completion import Completion, ToolCall, Usage, call_figures
from synth_ai.inference.errors import ModelError, NoSuchRole
from synth_ai.inference.hints import inject_system_hint
from synth_ai.inference.servers import find_url, key_for, origin
from synth_ai.runtime.mailbox import awaitable
from synth_ai.task._agent_faults import Asker
from synth_ai.task._context import RolloutContext, current_context
from synth_ai.task._conversation import Conversation

if TYPE_CHECKING:
    from synth_ai.inference.dialects.dialect import Dialect
    from synth_ai.inference.gateway.lease import Lease
    from synth_ai.inference.reader import Relay

SAMPLING = frozenset(
    {
        "chat_template_kwargs",
        "frequency_penalty",
        "logit_bias",
        "max_completion_tokens",
        "max_tokens",
        "min_p",
        "parallel_tool_calls",
        "presence_penalty",
        "reasoning_effort",
        "repetition_penalty",
        "response_format",
        "seed",
        "skip_special_tokens",
        "stop",
        "stream",
        "stream_options",
        "temperature",
        "tool_choice",
        "top_k",
        "top_p",
    }
)

__all__ = ["CallLimitError", "Completion", "ModelError", "Policy", "ToolCall"]

Messages = str | Sequence[Mapping[str, Any]]
Tools = Sequence[Mapping[str, Any]] | None

# Servers refuse these in a request that offers no tools.
_ONLY_WITH_TOOLS = ("tool_choice", "parallel_tool_calls")
_PROXIED = (
    "The environment names a proxy, to which SDKs will send what is meant for the gateway. "
    "Add the gateway's host, by default 127.0.0.1, to NO_PROXY."
)


class CallLimitError(ModelError):
    """The app made more calls than `max_llm_calls` allows."""

    is_of_the_request = True


class _Config(dict[str, Any]):
    """An app that looks up the server's address has a client of its own."""

    was_url_read = False

    def __getitem__(self, key: str) -> Any:
        self.was_url_read |= key == "inference_url"
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.was_url_read |= key == "inference_url"
        return super().get(key, default)


class Policy:
    """The model under test. It keeps no history: each call sends the messages that it is given."""

    def __init__(
        self,
        config: Mapping[str, Any],
        *,
        model: str | None = None,
        retries: int | None = None,
        roles: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self._role = POLICY
        self._role_configs = roles or {}
        self._roles: dict[str, Policy] = {}
        self.config: dict[str, Any] = _Config(config)
        self._names_server = bool(config.get("inference_url") or os.environ.get("INFERENCE_URL"))
        self._warnings: list[str] = []
        self.model: str | None = self.config.get("model") or model
        self._retries = client.DEFAULT_RETRIES if retries is None else retries
        self._conversation = Conversation()
        self._context = current_context.get() or RolloutContext()
        self._lock = threading.Lock()
        self._calls_started = 0
        self._embedded: list[tuple[Any, Usage]] = []  # With the model that the agent named.
        self._in_flight: set[Future[Completion]] = set()
        self._leases: dict[bool, Lease] | None = None  # By whether they need their key.
        self._ended = False
        self._context.meters.append(self._report)

    async def chat(self, messages: Messages, *, tools: Tools = None, **sampling: Any) -> Completion:
        """Ask the model, and record the exchange in the trace. Raises ModelError.

        `messages` is one user message as text, or a conversation in OpenAI form. `sampling` is
        laid over the policy config's, and None leaves a parameter out.
        """
        return await self._call(self._chat_body(messages, tools, sampling))

    def chat_sync(self, messages: Messages, *, tools: Tools = None, **sampling: Any) -> Completion:
        """`chat`, for an app that is a plain `def`."""
        body = self._chat_body(messages, tools, sampling)
        with self._started(body) as call:
            return self._record(body, call.result())

    async def complete(self, prompt: str, **sampling: Any) -> Completion:
        """Continue a prompt that already holds its chat template, through `/completions`."""
        return await self._call(self._body(sampling, prompt=prompt))

    @property
    def base_url(self) -> str:
        """For the client of any SDK or framework. It ends with the rollout.

        Calls that go there count as this policy's, with its model and its configured sampling.
        """
        from synth_ai.runtime.http_client import proxy_for

        address = self._lease().base_url
        if proxy_for(address):
            self._warnings.append(_PROXIED)
        return address

    @property
    def api_key(self) -> str:
        """The key for `base_url`, and for nothing else."""
        return self._lease().api_key

    @property
    def env(self) -> dict[str, str]:
        """Variables that point a child's SDKs at `base_url`. Lay them over `os.environ`."""
        from synth_ai.inference.gateway.variables import variables_for

        keys = [key for granted in self._context.keys.values() for key in granted.values()]
        for each in (self, *map(self.role, self._role_configs)):
            keys += [each._server(dialect)[1] or "" for dialect in (CHAT, MESSAGES)]
        return variables_for(self._lease(), keys)

    def role(self, name: str) -> "Policy":
        """The policy of `[eval.roles.<name>]`, such as a simulated user. It is not under test."""
        if name not in self._role_configs:
            known = f" It has: {', '.join(self._role_configs)}." if self._role_configs else ""
            raise NoSuchRole(
                f"The run has no role `{name}`.{known} Give it a `model` in [eval.roles.{name}]."
            )
        with self._lock:
            if name not in self._roles:
                role = Policy(self._role_configs[name], retries=self._retries)
                # Its calls are reported with ours, whichever thread asked for it.
                role._context.meters.remove(role._report)
                role._role, role._context, role._ended = name, self._context, self._ended
                role._warnings = self._warnings
                self._roles[name] = role
        return self._roles[name]

    async def _call(self, body: dict[str, Any]) -> Completion:
        with self._started(body) as call:
            return self._record(body, await awaitable(call))

    def _chat_body(
        self, messages: Messages, tools: Tools, sampling: dict[str, Any]
    ) -> dict[str, Any]:
        turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        if not isinstance(turns, Sequence) or not all(isinstance(turn, Mapping) for turn in turns):
            raise TypeError(
                'chat takes text, or a list of messages such as {"role": "user", "content": "Hi"}. '
                "To continue a conversation, append reply.message."
            )
        offered = {"tools": list(tools)} if tools else {}
        body = self._body(sampling, messages=[dict(turn) for turn in turns], **offered)
        return inject_system_hint(body, self.config.get("system_hint"))

    def _body(self, sampling: dict[str, Any], **content: Any) -> dict[str, Any]:
        body = self._sampling(has_tools="tools" in content)
        body |= _extra_body(self.config.get("extra_body"))
        extra = _extra_body(sampling.pop("extra_body", None))
        if sampling.pop("inference_url", None):
            self._warnings.append(
                "`inference_url=` in a model call is ignored: every call goes to the run's server."
            )
        return {"model": self.model, **body, **sampling, **extra, **content}

    def _sampling(self, *, has_tools: bool) -> dict[str, Any]:
        left_out = () if has_tools else _ONLY_WITH_TOOLS
        return {k: v for k, v in self.config.items() if k in SAMPLING and k not in left_out}

    def _server(self, dialect: str = CHAT) -> tuple[str | None, str | None]:
        """Its URL and its key."""
        context, named = self._context, str(dict.get(self.config, "inference_url") or "")
        url = find_url(context.servers.get(named, named) if context.servers else named, dialect)
        return url, key_for(url or "", context.keys.get(self._role, {}))

    def _count_call(self, *, is_turn: bool = True) -> int:
        """Under the lock. Gives the call's retries."""
        limit, retries = self._whole_number("max_llm_calls"), self._whole_number("retries")
        if self._ended:
            raise Refused
        if is_turn and limit is not None and self._calls_started >= limit:
            raise CallLimitError(
                f"The app asked for more than max_llm_calls = {limit} model calls. "
                "Raise the limit, or have the app catch CallLimitError and return a score."
            )
        self._calls_started += is_turn
        return self._retries if retries is None else retries

    @contextmanager
    def _started(self, body: dict[str, Any]) -> Iterator[Future[Completion]]:
        (url, key), desk = self._server(), self._context.desk
        with self._lock:
            retries = self._count_call()
            call = client.start(url, body, api_key=key, retries=retries, role=self._role, desk=desk)
            self._in_flight.add(call)
        try:
            yield call
        finally:
            with self._lock:
                self._in_flight.discard(call)

    def _lease(self, *, needs_key: bool = True) -> "Lease":
        from synth_ai.inference.gateway.server import own_gateway

        gateway = self._context.gateway or own_gateway()
        with self._lock:
            if self._ended:
                raise Refused
            leases = self._leases = self._leases or {}
            if needs_key not in leases:
                desk = self._context.desk
                leases[needs_key] = gateway.lease(
                    self._relay, desk, self.model, self._warnings, needs_key=needs_key
                )
            return leases[needs_key]

    async def _relay(
        self, dialect: "Dialect", request: dict[str, Any], relay: "Relay"
    ) -> Completion:
        """An agent's call, on the thread of the gateway and the calls."""
        name, payload = dialect.name, b""
        faults, asker = self._context.agent_faults, Asker(self._role, ERRANDS.get(name))
        role = role_of_errand(*asker)
        try:
            body = self._configured(dialect, request)
            url, key = self._server(name)
            with self._lock:
                retries = self._count_call(is_turn=name not in ERRANDS)
            payload = jsontext.encode(body)
            question = Question(role, origin(url or ""), payload, retries, name)
            send = client.sender(url, body, question, key, relay)
            stood = faults.sent(payload)
            completion = await self._context.desk.perform(question, send)
        except ModelError as error:
            faults.failed(asker, payload, error)
            raise
        faults.answered(asker, payload, stood)
        if name == EMBEDDINGS:
            self._embedded.append((body.get("model"), completion.usage))
        return completion if name in ERRANDS else self._record(body, completion, name)

    def _configured(self, dialect: "Dialect", request: dict[str, Any]) -> dict[str, Any]:
        """The run's model and sampling replace the agent's. How it streams is its own affair."""
        if dialect.name == EMBEDDINGS and request.get("model", self.model) != self.model:
            return request  # Our settings are for another model.
        sampling = self._sampling(has_tools=bool(request.get("tools")))
        for name in ("stream", "stream_options"):
            sampling.pop(name, None)
        extra = dialect.taken_of(_extra_body(self.config.get("extra_body")))
        body = dialect.configured(request, sampling, self.config.get("system_hint")) | extra
        for name in [name for name in (*sampling, *extra) if body.get(name, 0) is None]:
            body.pop(name, None)
        return body | {"model": self.model} if self.model else body

    def _record(
        self, body: dict[str, Any], completion: Completion, dialect: str = CHAT
    ) -> Completion:
        self._conversation.add(body, completion, dialect)
        if completion.is_cap_renamed:
            self._warnings.append(RENAMED)
        return completion

    def _report(self, stated: Usage | None = None, model: str | None = None) -> dict[str, Any]:
        """What the rollout has spent so far. `stated` is the app's word on calls of its own."""
        conversation, policies = self._conversation, [self, *self._roles.values()]
        turns = [call.completion.usage for each in policies for call in each._conversation.calls]
        parts = turns + [usage for each in policies for _, usage in each._embedded]
        groups = (parts, turns, turns[: len(conversation.calls)])
        own = [stated] if stated and not any(_is_among(stated, each) for each in groups) else []
        report: dict[str, Any] = {
            "usage": _totals(parts + own),
            "calls": [call_figures(call.model, call.completion) for call in conversation.calls],
        }
        has_called = self._has_called
        if own and (has_called or model):
            report["own_usage"] = _totals(own) | ({"model": model} if model else {})
        if self._names_server and not has_called and stated is None:
            report["usage"] = dict.fromkeys(report["usage"])
            # It may be a baseline, or a task that needed no model. The other rollouts will tell.
            report["maybe_no_calls"] = not getattr(self.config, "was_url_read", False)
        if stated and not own:
            self._doubt_uncounted(model)
        if self._warnings:
            report["warnings"] = list(dict.fromkeys(self._warnings))
        return report

    def _doubt_uncounted(self, model: str | None) -> None:
        """Of stated usage that is left out. An agent may name a model that the gateway replaced."""
        policies = (self, *self._roles.values())
        seen = [call.model for each in policies for call in each._conversation.calls]
        if model and model not in seen + [name for each in policies for name, _ in each._embedded]:
            self._warnings.append(
                f"The `usage` of `{model}` is taken to repeat the recorded calls, and is not "
                "added. If it is of other calls, the totals lack them: make them through a role."
            )

    @property
    def _has_called(self) -> bool:
        return any(each._calls_started or each._embedded for each in (self, *self._roles.values()))

    def _doubts(self) -> Iterator[str]:
        """Of a rollout that is scored. Arms that differ in an unused model would tie in silence."""
        yield from self._context.agent_faults.warnings
        for each in (self, *self._roles.values()):
            named = [model for model, _ in each._embedded]
            if named and each.model and not (each._calls_started or each.model in named):
                own = "policy" if each is self else f'policy.role("{each._role}")'
                yield (
                    f"No call was seen to the model `{each.model}`. Embeddings keep the model that "
                    f"the agent names, which could be `{own}.model`."
                )

    def _whole_number(self, name: str) -> int | None:
        value = self.config.get(name)
        if value is not None and not str(value).isdecimal():
            raise ModelError(f"policy_config.{name} must be a whole number, not {value!r}.")
        return None if value is None else int(value)

    def _end(self) -> None:
        """A sync app's thread outlives a timeout. This stops it from spending any more."""
        with self._lock:
            self._ended = True
            calls = list(self._in_flight)
        for call in calls:
            call.cancel()
        for lease in (self._leases or {}).values():
            lease.end()
        for role in list(self._roles.values()):
            role._end()


def _totals(parts: list[Usage]) -> dict[str, Any]:
    """One call that did not report a figure makes it unknown."""
    totals: dict[str, Any] = {"input_tokens": 0, "output_tokens": 0, "cost_usd": 0}
    for part in parts:
        for name, total in totals.items():
            figure = getattr(part, name)
            totals[name] = None if total is None or figure is None else total + figure
    if cached := sum(part.cached_tokens or 0 for part in parts):
        totals["cached_tokens"] = cached
    return totals


def _is_among(stated: Usage, parts: list[Usage]) -> bool:
    """An app may well hand back the usage that `policy.chat` gave it, or the sum of that."""
    whole = [Usage(**_totals(parts))] if parts else []
    tokens = (stated.input_tokens, stated.output_tokens)
    return any((part.input_tokens, part.output_tokens) == tokens for part in parts + whole)


def _extra_body(value: Any) -> Mapping[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise ModelError(f"extra_body must be a table of request fields, not {value!r}.")
    return value or {}
