"""What can go wrong in a call to a model."""

from typing import Any

from synth_ai.errors import SynthError
from synth_ai.inference.completion import Usage

NOT_REPLAYED = "model_not_replayed"
NO_ROLE = "model_role_missing"
NO_QUOTA = "insufficient_quota"  # OpenAI's code for an account that has run out of money.
OF_THE_REQUEST = (400, 413, 422)


class ModelError(SynthError):
    """A model call failed. `status` is the server's HTTP status, if it gave one.

    `transient` says that the same call may pass later. The client has already used its retries
    by the time a caller sees the error.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        transient: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.transient = transient
        self.retry_after = retry_after
        self.usage: Usage | None = None  # What the server billed all the same.
        self.is_uncounted = False  # The model had begun, and no usage came.
        self.is_disconnected = False  # No connection was made, or it ended before any reply.
        self.details: dict[str, Any] = {}  # The server's own `type`, `code` and `param`.

    @property
    def may_be_billed(self) -> bool:
        return self.usage is not None or self.is_uncounted

    @property
    def is_overload(self) -> bool:
        """Whether fewer calls at once might do better."""
        is_busy = self.is_disconnected or self.status in (408, 429, 503, 529)
        return is_busy and not isinstance(self, QuotaSpent)

    @property
    def is_of_the_request(self) -> bool:
        """Whether a server that works refused just this, as for a context that is full."""
        return self.status in OF_THE_REQUEST

    @property
    def is_outage(self) -> bool:
        """Whether it speaks of the server's state. A plain 500 may be the request's own doing."""
        return self.is_overload or self.status in (502, 504)

    @property
    def code(self) -> str:
        """The error's name in a task app's reply."""
        return "model_unauthorised" if self.status in (401, 403) else "model_error"


class ModelUnreachable(ModelError):
    """No server is configured, or no connection to it could be made."""

    @property
    def code(self) -> str:
        return "model_unreachable"


class NoSuchRole(ModelUnreachable):
    """The app asked for a role to which the run gives no model."""

    @property
    def code(self) -> str:
        return NO_ROLE


class QuotaSpent(ModelError):
    """The account cannot pay for another call, so waiting does not help."""

    @property
    def code(self) -> str:
        return "model_quota_spent"


class NotReplayed(ModelError):
    """With --replay-only, no stored call has this request."""

    @property
    def code(self) -> str:
        return NOT_REPLAYED
