"""Who may see the pages, and what a browser may do with them."""

import hmac
import ipaddress
import re
import secrets
import socket
from dataclasses import dataclass, field
from typing import Self

from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
        "img-src 'self' data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d+)?")


@dataclass(frozen=True)
class Access:
    names: frozenset[str]
    token: str | None = field(default=None, repr=False)

    @classmethod
    def for_binding(cls, host: str, address: str) -> Self:
        """`host` is what the user gave, and `address` what it came to."""
        names = {"localhost", host.lower()}
        if ipaddress.ip_address(address).is_loopback:
            return cls(frozenset(names))
        return cls(frozenset({*names, socket.gethostname().lower()}), secrets.token_urlsafe(24))

    async def guard(self, request: Request, proceed: RequestResponseEndpoint) -> Response:
        response = self._turn_away(request) or await proceed(request)
        response.headers.update(HEADERS)
        return response

    def _turn_away(self, request: Request) -> Response | None:
        if not self._is_own(request.headers.get("host", "")):
            return PlainTextResponse(
                "The viewer does not answer to this host name. Use the address that "
                "`synth-ai view` printed, or start it with --host NAME.",
                403,
            )
        if self.token is None:
            return None
        # Cookies take no account of ports, so each viewer on a machine has its own.
        cookie = f"synth_ai_view_{request.scope['server'][1]}"
        if self._is_token(request.query_params.get("token", "")):
            # Out of the address bar, from where it would be copied along with a link.
            response = RedirectResponse(request.url.remove_query_params("token"), 303)
            response.set_cookie(cookie, self.token, httponly=True, samesite="lax")
            return response
        if self._is_token(request.cookies.get(cookie, "")):
            return None
        return PlainTextResponse(
            "This viewer needs its token. Open the whole address that `synth-ai view` printed.", 401
        )

    def _is_token(self, sent: str) -> bool:
        return hmac.compare_digest(sent.encode(errors="replace"), (self.token or "").encode())

    def _is_own(self, header: str) -> bool:
        """Anyone can point a name of theirs at this machine, and then read it from a web page."""
        if not (match := _HOST.fullmatch(header.lower())):
            return False
        name = match[1] or match[2]
        try:
            return ipaddress.ip_address(name).is_loopback or self.token is not None
        except ValueError:
            return name in self.names
