"""A request's fields, each checked as it is taken, and its refusal. Unknown ones are ignored."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect, Request

from synth_ai.scoring.settings import PathLike, real_path
from synth_ai.textfiles import MIB

MAX_BODY_BYTES = 16 * MIB
MAX_TEXT_LENGTH = 4096
# Most clients read no reply until all is sent, so this much is taken, and dropped, before a 413.
_MAX_DROPPED_BYTES = 256 * MIB


_TEXT = TypeAdapter(str)
_FLAG = TypeAdapter(bool)
_OBJECT = TypeAdapter(dict[Any, Any])
_SECONDS: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, allow_inf_nan=False)])

T = TypeVar("T")


class Refusal(Exception):
    """The message and the fields go to the caller, who may be the agent."""

    def __init__(self, code: int, message: str, /, **fields: Any) -> None:
        super().__init__(message)
        self.code = code
        self.reply = {**fields, "error": message}


def stopping() -> Refusal:
    return Refusal(503, "the service is stopping; no attempt was used, so submit again later")


class RequestFields:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    @classmethod
    async def of(cls, request: Request) -> "RequestFields":
        if request.method == "GET":
            return cls(request.query_params)
        try:
            values = json.loads(await _body(request))
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"the body is not valid JSON: {error}") from None
        if not isinstance(values, dict):
            raise Refusal(400, "the body must be a JSON object")
        return cls(values)

    def has(self, name: str) -> bool:
        return self._values.get(name) not in (None, "")

    def text(self, name: str) -> str | None:
        value = self._typed(name, _TEXT, "a string")
        if value and len(value) > MAX_TEXT_LENGTH:
            raise Refusal(400, f"{name} is longer than {MAX_TEXT_LENGTH} characters")
        return value or None

    def required_text(self, name: str) -> str:
        value = self.text(name)
        if value is None:
            raise Refusal(400, f"{name} is required")
        return value

    def flag(self, name: str) -> bool:
        return bool(self._typed(name, _FLAG, "true or false"))

    def object(self, name: str) -> dict[str, Any] | None:
        return self._typed(name, _OBJECT, "an object")

    def seconds(self, name: str) -> float | None:
        return self._typed(name, _SECONDS, "a number of seconds, 0 or more")

    def path(self, name: str, roots: Sequence[PathLike]) -> Path:
        """A required path, with its links resolved, inside one of the roots if there are any."""
        try:
            path = real_path(self.required_text(name))
            os.fsencode(path)
        except (ValueError, OSError):
            raise Refusal(400, f"{name} is not a valid path") from None
        if roots and not any(path.is_relative_to(root) for root in roots):
            raise Refusal(403, f"{name} is outside the folders given with --allow-root")
        return path

    def _typed(self, name: str, kind: TypeAdapter[T], rule: str) -> T | None:
        value = self._values.get(name)
        try:
            return None if value is None else kind.validate_python(value, strict=True)
        except ValidationError:
            raise Refusal(400, f"{name} must be {rule}") from None


async def _body(request: Request) -> bytearray:
    too_large = Refusal(413, f"the body is larger than the limit of {MAX_BODY_BYTES // MIB} MiB")
    declared = int(request.headers.get("content-length", 0))
    if declared > (MAX_BODY_BYTES if "expect" in request.headers else _MAX_DROPPED_BYTES):
        raise too_large
    body, size = bytearray(), 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            if size <= MAX_BODY_BYTES:
                body += chunk
            elif size > _MAX_DROPPED_BYTES:
                break
    except ClientDisconnect:
        raise Refusal(400, "the body was cut short") from None
    if size > MAX_BODY_BYTES:
        raise too_large
    return body
