"""The failed calls of an agent, which saw them as errors of its SDK and may have hidden them."""

from synth_ai.inference.errors import ModelError

_GONE_ON = (
    "The agent went on without the answer to a call that the server failed, so the score may not "
    "be the model's. `show --seed N` has the error."
)
_GAVE_UP = (
    "The agent did not wait for the answer to a call, so the score may not be the model's. Is its "
    "client's timeout too short?"
)


class AgentFaults:
    def __init__(self) -> None:
        self.last: ModelError | None = None  # Until a call that was sent after it is answered.
        self._unanswered: set[int] = set()
        self._awaited: set[int] = set()

    def sent(self, payload: bytes) -> None:
        self._awaited.add(hash(payload))

    def failed(self, payload: bytes, error: ModelError) -> None:
        self._awaited.discard(hash(payload))
        self.last = error
        if not error.is_of_the_request:
            self._unanswered.add(hash(payload))

    def answered(self, payload: bytes, last_when_sent: ModelError | None) -> None:
        self._awaited.discard(hash(payload))
        self._unanswered.discard(hash(payload))
        if self.last is last_when_sent:
            self.last = None

    @property
    def fatal(self) -> ModelError | None:
        """It fails the rollout whatever the agent returns: an outage is not a wrong answer."""
        return None if self.last is None or self.last.is_of_the_request else self.last

    @property
    def warnings(self) -> list[str]:
        """For a rollout that is scored."""
        if self.last is None:
            return [_GONE_ON] * bool(self._unanswered) + [_GAVE_UP] * bool(self._awaited)
        return [
            f"The agent's last call was refused ({self.last.status or '`max_llm_calls`'}), and "
            "it was scored without the answer."
        ]
