"""One attempt's and role's place at the gateway."""

import asyncio
import hmac
import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from synth_ai.inference.calls import Desk
from synth_ai.inference.completion import Completion
from synth_ai.inference.dialects.dialect import Dialect, Json
from synth_ai.inference.reader import Relay

Ask = Callable[[Dialect, Json, Relay], Awaitable[Completion]]  # Raises ModelError or Refused.


class Lease:
    """It ends with its desk at the latest. Without `needs_key`, the address alone is the secret."""

    def __init__(
        self,
        origin: str,
        ask: Ask,
        desk: Desk,
        model: str | None,
        warnings: list[str],
        *,
        needs_key: bool,
    ) -> None:
        self.name = secrets.token_hex(16)
        self.base_url = f"{origin}/{self.name}/v1"
        self.api_key = f"sk-synth-{secrets.token_hex(16)}"
        self.model = model
        self.warnings = warnings  # The rollout's.
        self.requests: set[asyncio.Task[Any]] = set()
        self._ask: Ask | None = ask
        self._desk, self._needs_key = desk, needs_key

    @property
    def ask(self) -> Ask | None:
        """None once it has ended."""
        return None if self._desk.is_closed else self._ask

    def admits(self, headers: Mapping[str, str]) -> bool:
        if not self._needs_key:
            return True
        bearer = headers.get("Authorization", "").partition(" ")[2]
        given = (bearer, headers.get("X-Api-Key", ""), headers.get("api-key", ""))
        return any(key.isascii() and hmac.compare_digest(key, self.api_key) for key in given)

    def end(self) -> None:
        """From any thread. Its calls in flight end too."""
        self._ask = None
        for task in list(self.requests):
            task.get_loop().call_soon_threadsafe(self._cancel, task)

    def _cancel(self, task: asyncio.Task[Any]) -> None:
        if task in self.requests:
            task.cancel()
