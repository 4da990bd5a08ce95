"""What a call costs by its vendor's list, from the data that `genai-prices` ships with."""

import functools
from datetime import UTC, datetime

from synth_ai.inference.calls import Call
from synth_ai.jsontext import finite, mapping

_NO_VENDORS = ("modal",)  # What runs at its addresses is mostly the user's own server.


def list_price(call: Call) -> float | None:
    """In dollars. None unless it went to a known model at a vendor's own address."""
    usage, vendor = call.usage, vendor_at(call.server)
    if not (vendor and call.model) or usage.input_tokens is None or usage.output_tokens is None:
        return None
    from genai_prices import Usage, calc_price

    read = min(usage.cached_tokens or 0, usage.input_tokens)
    reported = mapping(mapping(call.completion and call.completion.document).get("usage"))
    written = max(int(finite(reported.get("cache_creation_input_tokens")) or 0), 0)
    tokens = Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=read,
        cache_write_tokens=min(written, usage.input_tokens - read),
    )
    try:
        when = datetime.fromtimestamp(call.started_at, UTC)
        price = calc_price(tokens, call.model, provider_id=vendor, genai_request_timestamp=when)
    except (LookupError, ValueError, OverflowError):
        return None
    # A model that is listed with no price for tokens is not free.
    return float(price.total_price) or None


@functools.lru_cache(maxsize=64)
def vendor_at(origin: str) -> str | None:
    """The first look at an https address takes 0.3 s, to load the data."""
    if not origin.startswith("https://"):
        return None
    from genai_prices.data_snapshot import get_snapshot

    try:
        vendor = get_snapshot().find_provider(None, None, origin).id
    except LookupError:
        return None
    return None if vendor in _NO_VENDORS else vendor
