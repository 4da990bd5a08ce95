"""Vendors' keys in the environment."""

import os


def normalize_vendor_keys() -> dict[str, str | None]:
    """The OpenAI and Groq keys, each filled from its development variable when unset."""
    return {name: _key_or_fallback(name) for name in ("OPENAI_API_KEY", "GROQ_API_KEY")}


def _key_or_fallback(name: str) -> str | None:
    if key := os.environ.get(name):
        return key
    if key := os.environ.get(f"dev_{name.lower()}") or os.environ.get(f"DEV_{name}"):
        os.environ[name] = key
    return key or None
