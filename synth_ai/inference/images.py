"""The images in a message's content."""

from typing import Any

from synth_ai.jsontext import mapping, sequence


def image_url(part: dict[str, Any]) -> str | None:
    """In OpenAI's two forms, or in Anthropic's."""
    source = mapping(part.get("source"))
    if part.get("type") == "image" and "data" in source:
        return f"data:{source.get('media_type')};base64,{source['data']}"
    url = mapping(part.get("image_url")).get("url") or part.get("image_url") or source.get("url")
    return url if isinstance(url, str) else None


def images_in(message: Any) -> list[str]:
    parts = map(mapping, sequence(mapping(message).get("content")))
    return list(filter(None, map(image_url, parts)))
