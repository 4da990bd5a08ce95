"""A request that is answered with an error."""

from typing import Any


class Refusal(Exception):
    """The message and the fields go to the caller, who may be the agent."""

    def __init__(self, code: int, message: str, /, **fields: Any) -> None:
        super().__init__(message)
        self.code = code
        self.reply = {**fields, "error": message}


def stopping() -> Refusal:
    return Refusal(503, "the service is stopping; no attempt was used, so submit again later")
