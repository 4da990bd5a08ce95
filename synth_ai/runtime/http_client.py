"""What every aiohttp client here shares: proxies, certificate authorities and redirects.

aiohttp's own `trust_env` costs two trips to a thread pool per request, and sends ~/.netrc
passwords along.
"""

import contextlib
import functools
import os
import ssl
import urllib.request
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import ClientResponse
from yarl import URL

_PROXY_VARIABLES = tuple(
    spelling
    for name in ("http_proxy", "https_proxy", "all_proxy")
    for spelling in (name, name.upper())
)


class Hop(NamedTuple):
    """One request in a chain of redirects."""

    url: str
    is_first: bool = True
    may_carry_key: bool = True  # No longer once the chain has left the first origin.
    has_body: bool = True


class TooManyRedirects(Exception):
    """The chain is longer than the caller allows."""


class BadRedirect(ValueError):
    """A redirect to something that is not an http(s) URL."""


async def follow_redirects(
    url: str, send: Callable[[Hop], Awaitable[ClientResponse]], statuses: Collection[int], most: int
) -> tuple[ClientResponse, Hop]:
    """The last response, still open, and the request for it. `send` must not follow any itself.

    aiohttp's own following would pass an X-API-Key to any origin, and turn a POST into a GET.
    """
    hop = Hop(url)
    for _ in range(most + 1):
        response = await send(hop)
        if response.status not in statuses or not (location := response.headers.get("Location")):
            return response, hop
        async with response:
            hop = _next_hop(hop, location, response.status)
    raise TooManyRedirects


def _next_hop(hop: Hop, location: str, status: int) -> Hop:
    with contextlib.suppress(ValueError):
        old = URL(hop.url)
        new = old.join(URL(location))
        if new.scheme in ("http", "https") and new.raw_host and "\\" not in new.raw_authority:
            stays = (new.scheme, new.raw_host, new.port) == (old.scheme, old.raw_host, old.port)
            # After a 303 the work has begun, and its result is to be fetched.
            return Hop(str(new), False, hop.may_carry_key and stays, hop.has_body and status != 303)
    raise BadRedirect("redirected the request to something that is not an http(s) URL")


def proxy_for(url: str) -> str | None:
    """The proxy that HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY choose for this URL."""
    if not any(map(os.environ.get, _PROXY_VARIABLES)):
        return None
    proxies, parts = urllib.request.getproxies(), urlsplit(url)
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def tls_context() -> ssl.SSLContext:
    """Trusts SSL_CERT_FILE or SSL_CERT_DIR if set, else certifi's authorities and the system's."""
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@functools.cache
def _tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    if file or folder:
        return ssl.create_default_context(cafile=file or None, capath=folder or None)
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context
