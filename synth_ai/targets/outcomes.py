"""What comes back from a target, and what an HTTP response of a task app means."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from synth_ai import jsontext
from synth_ai.inference.backoff import is_retryable_status, parse_retry_after
from synth_ai.inference.completion import Usage, read_usage
from synth_ai.inference.errors import NO_ROLE, ModelError
from synth_ai.jsontext import mapping, sequence
from synth_ai.store.images import has_large_image
from synth_ai.textfiles import MIB

MAX_REPLY_BYTES = 64 * MIB
# A reply repeats an image in its messages, its trace, its task and its log of calls.
MAX_BYTES_WITH_IMAGES = 256 * MIB
_MAX_TOKENS = 10**12

WRONG_KEY = "unauthorised"
NO_KEY_ON_SERVER = "missing_environment_api_key"
AT_CAPACITY = "at_capacity"  # The rollout has not begun. Its `room` says how many may run at once.
_MODEL_MISCONFIGURED = ("model_unreachable", "model_unauthorised", NO_ROLE)
_KEPT_CHARACTERS = 4000
_NO_CALLS = {"input_tokens": 0, "output_tokens": 0, "cost_usd": 0}  # As a `@task_app` says it.


class Spend(NamedTuple):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cached_tokens: int | None = None  # A part of the input.

    @classmethod
    def read(cls, reported: Any) -> "Spend":
        """From an object with these fields, or with a vendor's."""
        if reported == _NO_CALLS:
            return cls(0, 0, 0.0)
        return cls() if reported is None else cls.of(read_usage(reported))

    @classmethod
    def of(cls, read: Usage) -> "Spend":
        tokens = map(_plausible, (read.input_tokens, read.output_tokens))
        return cls(next(tokens), next(tokens), read.cost_usd, _plausible(read.cached_tokens))

    def with_part(self, part: "Spend") -> "Spend":
        """The sums, each unknown if either side is. Few servers say what was cached."""
        sums: Any = map(_sum_if_known, self[:3], part)
        cached = (self.cached_tokens or 0) + (part.cached_tokens or 0)
        return Spend._make((*sums, cached or None))

    def plus(self, other: "Spend") -> "Spend":
        """The sums of whatever is known."""
        pairs: Any = zip(self, other, strict=True)
        return Spend(*(b if a is None else a + (b or 0) for a, b in pairs))


@dataclass(frozen=True)
class Failure:
    kind: str  # Failures are grouped by this.
    message: str
    detail: str | None = None  # A traceback, or the start of a body.
    retryable: bool = False
    retry_after: float | None = None
    overloaded: bool = False  # A sign that fewer requests at once would do better.
    misconfigured: bool = False  # A wrong URL or key, with which nothing can succeed.
    usage: Spend = field(default_factory=Spend)
    reply: str | None = None  # What the target answered all the same, to be stored.
    report: dict[str, Any] = field(default_factory=dict)  # The `calls` made, and any `warnings`.


class Outcome(NamedTuple):
    started_at: float
    latency_s: float | None
    result: str | Failure  # The reply's text, if there is one to read.


def timed_out(timeout: float) -> Failure:
    # Never retried: a second chance for slow episodes would favour the short ones.
    return Failure("timeout", f"no reply within {timeout:g} s (see --timeout)", overloaded=True)


def too_large(most_bytes: int = MAX_REPLY_BYTES) -> Failure:
    return Failure("reply too large", f"the reply is over the limit of {most_bytes // MIB} MiB")


class ReplyBody:
    """The bytes of an app's reply, as they arrive."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._most = MAX_REPLY_BYTES

    def add(self, part: bytes) -> Failure | None:
        """Gives the failure once there are too many."""
        self.data += part
        if len(self.data) > self._most == MAX_REPLY_BYTES and has_large_image(self.data):
            self._most = MAX_BYTES_WITH_IMAGES
        return too_large(self._most) if len(self.data) > self._most else None


def _sum_if_known(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one + other


def _plausible(tokens: int | None) -> int | None:
    return tokens if tokens is not None and tokens <= _MAX_TOKENS else None


def read_response(status: int, body: bytes | bytearray, retry_after: str | None) -> str | Failure:
    text = body.decode(errors="replace").removeprefix("\ufeff")
    if 200 <= status < 300:
        return text
    error = _error_object(text)
    code = str(error.get("code") or "")[:60]
    message = str(error.get("message") or text or "the reply has no body")[:_KEPT_CHARACTERS]
    if status in (401, 403) or code == WRONG_KEY:
        message = "the app refused the key. Set ENVIRONMENT_API_KEY to its key, or pass --env-file"
        return Failure(WRONG_KEY, message, misconfigured=True)
    if code == NO_KEY_ON_SERVER:
        message = "the app has no key of its own. Start it with ENVIRONMENT_API_KEY set"
        return Failure(code, message, misconfigured=True)
    if code == AT_CAPACITY:
        return Failure(code, message, report=error)
    if code in ("no_sandbox", "sandbox_failed"):
        usage = Spend.read(error.get("usage"))
        return Failure(code, message, misconfigured=code == "no_sandbox", usage=usage, report=error)
    if code == str(status):
        code = ""
    if code == "app_error" and (raised := mapping(error.get("exception"))):
        kind, detail = str(raised.get("type"))[:200], str(raised.get("traceback"))
        usage, again = Spend.read(error.get("usage")), error.get("retryable") is True
        is_general = error.get("misconfigured") is True
        return Failure(
            kind, message, detail, again, misconfigured=is_general, usage=usage, report=error
        )
    is_model_error = code.startswith("model_")
    return Failure(
        kind=code if is_model_error else f"HTTP {status} {code}".strip(),
        message=message,
        detail=text[:_KEPT_CHARACTERS] if error else None,
        retryable=is_retryable_status(status) and error.get("retryable") is not False,
        retry_after=parse_retry_after(retry_after),
        overloaded=(error.get("status") if is_model_error else status) in (408, 429, 503),
        misconfigured=code in _MODEL_MISCONFIGURED
        or (is_model_error and error.get("status") == 404),
        usage=Spend.read(error.get("usage")),
        report=error,
    )


def model_failure(error: ModelError) -> Failure:
    """As a `@task_app` reports it."""
    return Failure(
        error.code,
        str(error),
        overloaded=error.status in (408, 429, 503),
        misconfigured=error.code in _MODEL_MISCONFIGURED or error.status == 404,
    )


def _error_object(text: str) -> dict[str, Any]:
    """The protocol's error, or FastAPI's own forms of one."""
    body: dict[str, Any] = {}
    with suppress(ValueError):
        body = mapping(jsontext.loads(text))
    detail = body.get("detail", body)
    if isinstance(detail, list):
        problems = (
            f"{'.'.join(map(str, sequence(item.get('loc'))))}: {item.get('msg')}"
            for item in map(mapping, detail)
        )
        return {"message": "; ".join(problems)}
    error = mapping(detail).get("error", detail)
    return {"message": error} if isinstance(error, str) else mapping(error)
