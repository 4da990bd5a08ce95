"""Who is the operator, how an agent's token is kept, and what the agent may not see."""

import hashlib
import hmac
import ipaddress
import logging
import os
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from starlette.requests import Request

from synth_ai.errors import ConfigError
from synth_ai.redaction import MIN_LENGTH
from synth_ai.scoring.outputs import SCRATCH_PREFIX
from synth_ai.store.scoring.records import ScoringRun
from synth_ai.textfiles import MIB, read_text

CONTROL_HEADER = "X-NatureBench-Control-Token"
TOKEN_FILE_NAME = "eval_control_token"

# A web page or a proxy on this machine connects from loopback on behalf of someone else.
_RELAY_HEADERS = ("origin", "forwarded", "x-forwarded-for")

log = logging.getLogger(__name__)

# In quotes, as an OSError gives it, a path may hold spaces.
_PATH = re.compile(
    r"""(?<=['"])/[^\n'"/]+/[^\n'"]*(?=['"])|(?:file://|(?<![\w.>/]))/[^\s'"/]+/[^\s'"]*"""
)
_STAGED = re.compile(rf"/{SCRATCH_PREFIX}\w+/output")
_TRACEBACK = re.compile(r'Traceback \(most recent call last\)|File "[^"\n]{0,4096}", line \d')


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


def masked(raw_scores: dict[str, Any], run: ScoringRun) -> dict[str, Any]:
    """The result without tracebacks, host paths or the task's name.

    Evaluators often catch an exception and return its text, with a path that names the task.
    """
    known = {instance[part] for instance in run.instances for part in ("name", "metric")}
    patterns = (
        re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", re.IGNORECASE)
        for name in filter(None, (run.task_name, Path(run.package_dir).name))
    )
    # A word of an instance's or a metric's name is no secret from the agent.
    secret_names = [pattern for pattern in patterns if not any(map(pattern.search, known))]

    def mask_text(text: str) -> str:
        if text in known:
            return text
        if found := _TRACEBACK.search(text):
            text = text[: found.start()] + "<traceback>"
        # These may hold spaces, at which the pattern stops. It takes the stand-in with the rest.
        for folder in filter(None, (run.package_dir, run.out_dir)):
            text = text.replace(folder, "/host/path")
        text = _PATH.sub(_stand_in, text)
        for pattern in secret_names:
            text = pattern.sub("<task>", text)
        return text

    def mask(value: Any) -> Any:
        if isinstance(value, dict):
            return {mask_text(key): mask(item) for key, item in value.items()}
        if isinstance(value, list):
            return [mask(item) for item in value]
        return mask_text(value) if isinstance(value, str) else value

    return dict(mask(raw_scores))


def _stand_in(path: re.Match[str]) -> str:
    staged = _STAGED.search(path[0])
    return "<output>" + path[0][staged.end() :] if staged else "<path>"
