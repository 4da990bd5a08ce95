"""What an HTTP response from a task app means."""

from contextlib import suppress
from typing import Any

from synth_ai import jsontext
from synth_ai.inference.backoff import is_retryable_status, parse_retry_after
from synth_ai.jsontext import mapping, sequence
from synth_ai.targets.outcomes import Failure, Usage

WRONG_KEY = "unauthorised"
NO_KEY_ON_SERVER = "missing_environment_api_key"
_MODEL_MISCONFIGURED = ("model_unreachable", "model_unauthorised")
_KEPT_CHARACTERS = 4000


def read_response(status: int, body: bytes, retry_after: str | None) -> str | Failure:
    text = body.decode("utf-8-sig", errors="replace")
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
    if code == str(status):
        code = ""
    if code == "app_error" and (raised := mapping(error.get("exception"))):
        kind, detail = str(raised.get("type"))[:200], str(raised.get("traceback"))
        return Failure(kind, message, detail, usage=Usage.read(error.get("usage")), report=error)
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
        usage=Usage.read(error.get("usage")),
        report=error,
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
