"""Inspect's provider `synth`, whose calls go to the gateway under the attempt that makes them."""

import importlib
import re
import secrets
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import openai
from inspect_ai.hooks import BeforeModelGenerate
from inspect_ai.model import (
    ChatMessage,
    GenerateConfig,
    Model,
    ModelAPI,
    ModelCall,
    ModelOutput,
    get_model,
    get_model_info,
    modelapi,
)
from inspect_ai.tool import ToolChoice, ToolInfo

from synth_ai import jsontext
from synth_ai.config.settings import MAX_CONCURRENCY
from synth_ai.inference.calls import POLICY
from synth_ai.inference.completion import read_usage
from synth_ai.jsontext import mapping
from synth_ai.task.policy import Policy

Cast = Mapping[str, str | None]  # The model of each role, and of the policy.

PROVIDER = "synth"
# The engine paces calls, so Inspect must not hold any back.
UNPACED = GenerateConfig(max_connections=MAX_CONCURRENCY, adaptive_connections=False)
_NOWHERE = "http://gateway.invalid"  # Each request is readdressed before it is sent.
_DAY_SECONDS = 86_400  # The run's own timeout ends a call.
_KEPT_OPEN = 16  # The pool goes through all its idle connections for each request.
_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")
_FENCE = re.compile(r'code \(([0-9a-f]{8,16})\), as in "\[BEGIN SUBMISSION \(\1\)\]"')

_caller: ContextVar[Policy | None] = ContextVar("caller", default=None)
_played: ContextVar[Policy] = ContextVar("played")
_clients: dict[str, ModelAPI] = {}  # By model. Making one takes far longer than a call.


def cast_of(policy: Policy) -> Cast:
    roles = {role: config.get("model") for role, config in policy._role_configs.items()}
    return {POLICY: policy.model, **roles}


def models_for(cast: Cast) -> dict[str, Model]:
    return {
        role: get_model(f"{PROVIDER}/{name or role}", config=UNPACED, memoize=False, plays=role)
        for role, name in cast.items()
    }


def is_ours(model: str) -> bool:
    return model.startswith(f"{PROVIDER}/")


def make_for(policy: Policy, call: BeforeModelGenerate) -> None:
    """Says whose the call is that this task is about to make."""
    _caller.set(policy)
    if call.cache:  # A hit in Inspect's cache would give one arm or repeat the answer of another.
        call.config.extra_headers = {"x-uncached": secrets.token_hex(8)}


def open_clients(cast: Cast) -> None:
    """Ahead of the first call, or their loading would count as its latency."""
    importlib.import_module("openai.resources.chat")
    for model in cast.values():
        _client(model or POLICY)
        get_model_info(model or POLICY)


async def close_clients() -> None:
    while _clients:
        await _clients.popitem()[1].aclose()


class _Gateway(ModelAPI):
    """Inspect's own client for OpenAI-compatible servers writes each request, and reads the reply.

    A task may also name a role as a model: `synth/ROLE`.
    """

    def __init__(
        self,
        model_name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        config: GenerateConfig | None = None,
        plays: str | None = None,
        **_: Any,
    ) -> None:
        super().__init__(model_name, base_url, api_key, [], config or GenerateConfig())
        self._role = plays or model_name

    def max_connections(self) -> int:
        return MAX_CONCURRENCY

    async def generate(
        self,
        input: list[ChatMessage],
        tools: list[ToolInfo],
        tool_choice: ToolChoice,
        config: GenerateConfig,
    ) -> ModelOutput | tuple[ModelOutput | Exception, ModelCall]:
        if (policy := _caller.get()) is None:
            raise RuntimeError("the task called a model outside a sample, which is not supported")
        # A task may hand `str(get_model())` back to `get_model`.
        is_policy = self._role in (POLICY, policy.model) and self._role not in policy._role_configs
        played = policy if is_policy else _role_of(policy, self._role)
        _played.set(played)
        messages = list(map(_replayable, input))
        return await _client(played.model or POLICY).generate(messages, tools, tool_choice, config)


modelapi(name=PROVIDER)(_Gateway)


def _replayable(message: ChatMessage) -> ChatMessage:
    """Inspect's graders fence an answer with a random code, so no request would ever recur.

    A hash of the rest is as hard for the answer to foresee.
    """
    text = message.content
    if not (isinstance(text, str) and (fence := _FENCE.search(text))):
        return message
    code = jsontext.fingerprint(text.split(fence[1]))[: len(fence[1])]
    return message.model_copy(update={"content": text.replace(fence[1], code)})


def _role_of(policy: Policy, name: str) -> Policy:
    roles = policy._role_configs
    by_model = (role for role, config in roles.items() if config.get("model") == name)
    return policy.role(name if name in roles else next(by_model, name))


class _Http(openai.DefaultAsyncHttpxClient):
    """Inspect fails a sample whose reply lacks the model or a count, as some servers' do."""

    async def send(self, request: Any, **options: Any) -> Any:
        response = await super().send(request, **options)
        if options.get("stream") or not response.is_success:
            return response
        reply = jsontext.loads(response.text)
        usage = _with_all_counts(reply.get("usage"))
        if reply.get("model") and usage == reply.get("usage"):
            return response
        model = reply.get("model") or jsontext.loads(request.content.decode())["model"]
        content = jsontext.encode({**reply, "model": model, "usage": usage})
        headers = {"Content-Type": "application/json"}
        return type(response)(200, content=content, headers=headers, request=request)


def _with_all_counts(given: Any) -> dict[str, Any] | None:
    if all(type(mapping(given).get(name)) is int for name in _COUNTS):
        return mapping(given)
    usage = read_usage(given)
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    counts = (usage.input_tokens, usage.output_tokens, usage.input_tokens + usage.output_tokens)
    return {**given, **dict(zip(_COUNTS, counts, strict=True))}


def _client(model: str) -> ModelAPI:
    if model not in _clients:
        http = _Http(
            event_hooks={"request": [_readdress]},
            limits=type(openai.DEFAULT_CONNECTION_LIMITS)(max_keepalive_connections=_KEPT_OPEN),
            timeout=_DAY_SECONDS,
            trust_env=False,
        )
        _clients[model] = get_model(
            f"openai-api/{PROVIDER}/{model}",
            base_url=_NOWHERE,
            api_key="unused",
            memoize=False,
            http_client=http,
            client_timeout=_DAY_SECONDS,
            strict_tools=False,  # OpenAI refuses a strict tool that has an optional parameter.
        ).api
    return _clients[model]


async def _readdress(request: Any) -> None:
    lease = _played.get()._lease()
    request.url = type(request.url)(lease.base_url + request.url.path)
    request.headers["Authorization"] = f"Bearer {lease.api_key}"
