"""Who is the operator, and how an agent's token is kept."""

import hashlib
import hmac
import ipaddress
import logging
import os
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from starlette.requests import Request

from synth_ai.errors import ConfigError
from synth_ai.redaction import MIN_LENGTH
from synth_ai.textfiles import MIB, read_text

CONTROL_HEADER = "X-NatureBench-Control-Token"
TOKEN_FILE_NAME = "eval_control_token"

# A web page or a proxy on this machine connects from loopback on behalf of someone else.
_RELAY_HEADERS = ("origin", "forwarded", "x-forwarded-for")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OperatorAccess:
    control_token: str = field(repr=False)
    trust_loopback: bool

    def may_control(self, request: Request) -> bool:
        sent = request.headers.get(CONTROL_HEADER, "")
        has_token = hmac.compare_digest(sent.encode(), self.control_token.encode())
        return has_token or (self.trust_loopback and _is_local(request))

    def may_read_by_name(self, request: Request) -> bool:
        return _is_local(request) or self.may_control(request)


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode(errors="surrogatepass")).hexdigest()


def load_control_token(path: Path) -> str:
    """The token in the file, which is created, for its owner alone, if it is absent."""
    if not os.path.lexists(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                file.write(secrets.token_urlsafe(32))
        except OSError as error:
            raise ConfigError(f"Cannot create the token file {path}: {error.strerror}.") from None
    token = read_text(path, max_bytes=MIB).strip()
    if not re.fullmatch(f"[!-~]{{{MIN_LENGTH},1000}}", token):
        raise ConfigError(
            f"{path} must hold only the control token: {MIN_LENGTH} to 1000 ASCII characters "
            "with no spaces. Delete the file to have a token made."
        )
    if path.stat().st_mode & 0o044:
        log.warning("Other users can read the control token. Run: chmod 600 %s", path)
    return token


def _is_local(request: Request) -> bool:
    if request.client is None or any(name in request.headers for name in _RELAY_HEADERS):
        return False
    return _is_loopback(request.client.host)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False
