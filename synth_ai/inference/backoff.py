"""When to try a request again, and how long to wait first."""

import math
import random
import time
from datetime import UTC

FIRST_WAIT_SECONDS = 0.5
MAX_WAIT_SECONDS = 30.0
# A server that asks for more than this is asked again after this long.
MAX_RETRY_AFTER_SECONDS = 600.0

# Not the module's own generator: apps seed that one, and expect it to be left alone.
_jitter = random.Random()


def is_retryable_status(status: int) -> bool:
    """Whether the same request may succeed later."""
    return status in (408, 429) or 500 <= status <= 599


def parse_retry_after(header: str | None) -> float | None:
    """The seconds that a `Retry-After` header asks for, as a number or as an HTTP date."""
    if not header:
        return None
    try:
        seconds = float(header)
    except ValueError:
        from email.utils import parsedate_to_datetime

        try:
            moment = parsedate_to_datetime(header)
        except (ValueError, OverflowError):
            return None
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
    return max(seconds, 0.0) if math.isfinite(seconds) else None


def backoff_seconds(failures: int, retry_after: float | None = None) -> float:
    """The wait after this many failures (1 or more): 0.25-0.5 s, doubling up to 15-30 s.

    It is never below `retry_after`, up to MAX_RETRY_AFTER_SECONDS. The jitter then comes on top,
    so that callers who were all told the same moment do not all return at it.
    """
    ceiling = min(FIRST_WAIT_SECONDS * 2.0 ** min(max(failures - 1, 0), 16), MAX_WAIT_SECONDS)
    floor = max(ceiling / 2, min(retry_after or 0.0, MAX_RETRY_AFTER_SECONDS))
    return floor + _jitter.uniform(0, ceiling / 2)
