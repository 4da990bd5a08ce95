"""The protocol's error body."""

from collections.abc import Mapping
from typing import Any

from fastapi import HTTPException

from synth_ai.task.json import to_jsonable


def http_exception(
    status_code: int,
    code: str,
    message: str,
    *,
    extra: Mapping[str, Any] | None = None,
    headers: dict[str, str] | None = None,
) -> HTTPException:
    """An exception for the caller to raise. Its body is `{detail: {error: {code, message}}}`."""
    error = to_jsonable({"code": code, "message": message, **(extra or {})})
    return HTTPException(status_code, detail={"error": error}, headers=headers)
