"""The environment that points a program's SDKs at the gateway."""

import os
from collections.abc import Collection
from urllib.parse import urlsplit

from synth_ai.inference.gateway.lease import Lease
from synth_ai.redaction import MIN_LENGTH

_ADDRESSES = ("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL", "INFERENCE_URL")
_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "INFERENCE_API_KEY")
_PROXIES = ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")


def variables_for(lease: Lease, real_keys: Collection[str]) -> dict[str, str]:
    """To be laid over this process's own, which then hold none of the real keys."""
    hidden = {key for key in real_keys if len(key) >= MIN_LENGTH}
    holders = [
        name
        for name, value in os.environ.items()
        if value.strip() in hidden or name == "ANTHROPIC_AUTH_TOKEN"
    ]
    variables = dict.fromkeys(_ADDRESSES, lease.base_url)
    variables |= dict.fromkeys((*_KEYS, *holders), lease.api_key)
    # That SDK would send every conversation to OpenAI, with a key that is not theirs.
    variables["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
    if any(map(os.environ.get, _PROXIES)):
        exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        hosts = ",".join(filter(None, (exempt, urlsplit(lease.base_url).hostname)))
        variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), "*" if exempt == "*" else hosts)
    return variables
