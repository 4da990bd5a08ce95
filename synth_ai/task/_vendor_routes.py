"""The routes that pass a chat request on to OpenAI or Groq with the server's key."""

import functools
import logging
import ssl
from collections.abc import Callable
from typing import Annotated, Any

import httpx
from fastapi import Body, FastAPI, Response

from synth_ai import jsontext
from synth_ai.inference.caps import RENAMED, refuses_cap, with_renamed_cap
from synth_ai.task._config import ProxyConfig
from synth_ai.task.errors import http_exception
from synth_ai.task.proxy import inject_system_hint, prepare_for_groq, prepare_for_openai
from synth_ai.task.vendors import normalize_vendor_keys

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 600


def add_vendor_routes(app: FastAPI, proxy: ProxyConfig, guarded: list[Any]) -> None:
    def add(path: str, vendor: str, url: str, prepare: Callable[..., dict[str, Any]]) -> None:
        @app.post(path, name=f"proxy_{vendor}", dependencies=guarded)
        async def forward(body: Annotated[dict[str, Any], Body()]) -> Response:
            payload = inject_system_hint(prepare(body.get("model"), body), proxy.system_hint)
            return await _call_vendor(vendor, url, payload)

    if proxy.enable_openai:
        add("/proxy/v1/chat/completions", "openai", proxy.openai_url, prepare_for_openai)
    if proxy.enable_groq:
        add("/proxy/groq/v1/chat/completions", "groq", proxy.groq_url, prepare_for_groq)


async def _call_vendor(vendor: str, url: str, payload: dict[str, Any]) -> Response:
    variable = f"{vendor.upper()}_API_KEY"
    key = normalize_vendor_keys()[variable]
    if not key:
        raise http_exception(
            503, f"missing_{vendor}_api_key", f"{variable} is not set on this server."
        )
    headers = {"Authorization": f"Bearer {key.strip()}", "Content-Type": "application/json"}
    try:
        # A client for each call, because a shared httpx pool slows to a crawl under load.
        async with httpx.AsyncClient(timeout=_TIMEOUT_SECONDS, verify=_tls()) as client:
            reply = await client.post(url, content=jsontext.dumps(payload), headers=headers)
    except httpx.HTTPError as error:
        raise http_exception(502, "vendor_error", f"{vendor} did not answer: {error!r}") from None
    if not reply.is_success:
        if "max_tokens" in payload and refuses_cap(reply.status_code, reply.text):
            log.warning(RENAMED)
            return await _call_vendor(vendor, url, with_renamed_cap(payload))
        try:
            body = jsontext.loads(reply.text)
        except ValueError:
            body = reply.text
        raise http_exception(
            reply.status_code if reply.is_error else 502,
            f"{vendor}_error",
            f"{vendor} answered with status {reply.status_code}.",
            extra={"status": reply.status_code, "body": body},
        )
    return Response(reply.content, media_type=reply.headers.get("content-type"))


@functools.cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()
