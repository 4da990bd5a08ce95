"""Showing an exception from a user's code without the frames of the machinery around it."""

import itertools
import traceback
from pathlib import Path

_MACHINERY = (
    str(Path(__file__).parents[1]),
    *(f"/{name}/" for name in ("fastapi", "starlette", "httpx", "asyncio", "concurrent")),
    "/contextlib.py",
)
_MAX_CHARACTERS = 20_000


def describe(error: BaseException) -> str:
    """The exception's type and message."""
    text = "".join(traceback.format_exception_only(error)).strip()[:_MAX_CHARACTERS]
    if isinstance(error, AttributeError | TypeError) and "'coroutine'" in text:
        text += ". Is an `await` missing? A plain `def` calls the model with policy.chat_sync."
    return text


def user_traceback(error: BaseException) -> str:
    """The traceback from the first frame that is the user's."""
    report = traceback.TracebackException.from_exception(error)
    own = list(itertools.dropwhile(_is_machinery, report.stack))
    report.stack = traceback.StackSummary.from_list(own or report.stack[-3:])
    return "".join(report.format()).rstrip()[-_MAX_CHARACTERS:]


def _is_machinery(frame: traceback.FrameSummary) -> bool:
    return any(part in frame.filename for part in _MACHINERY)
