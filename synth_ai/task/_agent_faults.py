"""The failed calls of an agent, which saw them as errors of its SDK and may have hidden them."""

from synth_ai.inference.errors import ModelError

Asker = tuple[str, str | None]  # A role, and its kind of errand if the call is one.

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
        # Until a call that the same asker sent after it is answered.
        self.standing: dict[Asker, ModelError] = {}
        self._optional: ModelError | None = None  # Of the latest call, if agents can do without it.
        self._unanswered: set[int] = set()
        self._awaited: set[int] = set()

    def sent(self, payload: bytes) -> None:
        self._awaited.add(hash(payload))
        self._optional = None

    def failed(self, asker: Asker, payload: bytes, error: ModelError, *, stands: bool) -> None:
        self._awaited.discard(hash(payload))
        if stands:
            self.standing.pop(asker, None)
            self.standing[asker] = error
        else:
            self._optional = error
        if not error.is_of_the_request:
            self._unanswered.add(hash(payload))

    def answered(self, asker: Asker, payload: bytes, standing_when_sent: ModelError | None) -> None:
        self._awaited.discard(hash(payload))
        self._unanswered.discard(hash(payload))
        if self.standing.get(asker) is standing_when_sent:
            self.standing.pop(asker, None)

    @property
    def last(self) -> ModelError | None:
        """What most likely made the agent fail, if it did."""
        errors = list(self.standing.values())
        return (self.fatal or errors[-1]) if errors else self._optional

    @property
    def fatal(self) -> ModelError | None:
        """It fails the rollout whatever the agent returns: an outage is not a wrong answer."""
        for error in reversed(list(self.standing.values())):
            if not error.is_of_the_request:
                return error
        return None

    @property
    def warnings(self) -> list[str]:
        """For a rollout that is scored."""
        if not self.standing:
            return [_GONE_ON] * bool(self._unanswered) + [_GAVE_UP] * bool(self._awaited)
        *_, ((_, errand), error) = self.standing.items()
        call = f"call for {errand}" if errand else "call"
        return [
            f"The agent's last {call} was refused ({error.status or '`max_llm_calls`'}), and "
            "it was scored without the answer."
        ]
