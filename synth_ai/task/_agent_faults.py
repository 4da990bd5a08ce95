"""The failed calls of an agent, which saw them as errors of its SDK and may have hidden them."""

from itertools import starmap
from typing import NamedTuple

from synth_ai.inference.calls import COUNTS
from synth_ai.inference.errors import ModelError

_GONE_ON = (
    "The agent went on without the answer to a call that the server failed, so the score may not "
    "be the model's. `show --seed N` has the error."
)
_GAVE_UP = (
    "The agent did not wait for the answer to a call, so the score may not be the model's. Is its "
    "client's timeout too short?"
)


class Asker(NamedTuple):
    role: str
    errand: str | None  # Its kind, if the call is no turn.


Errors = dict[Asker, ModelError]


class AgentFaults:
    def __init__(self) -> None:
        # Until a call that the same asker sent after it is answered.
        self._standing: Errors = {}
        self._got_past: Errors = {}  # Of errands, without which the conversation went on.
        self._unanswered: set[int] = set()
        self._awaited: set[int] = set()

    def sent(self, payload: bytes) -> Errors:
        """Gives the errors that its answer can settle."""
        self._awaited.add(hash(payload))
        return dict(self._standing)

    def failed(self, asker: Asker, payload: bytes, error: ModelError) -> None:
        self._awaited.discard(hash(payload))
        self._standing.pop(asker, None)
        self._standing[asker] = error
        if not (error.is_of_the_request or asker.errand == COUNTS):
            self._unanswered.add(hash(payload))

    def answered(self, asker: Asker, payload: bytes, stood: Errors) -> None:
        self._awaited.discard(hash(payload))
        self._unanswered.discard(hash(payload))
        self._got_past.pop(asker, None)
        for other, error in stood.items():
            if self._standing.get(other) is not error:
                continue
            is_minor = other.errand == COUNTS or (other.errand and error.is_of_the_request)
            if other == asker:
                del self._standing[other]
            elif is_minor and not asker.errand:
                self._got_past[other] = self._standing.pop(other)

    @property
    def last(self) -> ModelError | None:
        errors = list(self._standing.values())
        return (self.fatal or errors[-1]) if errors else None

    @property
    def fatal(self) -> ModelError | None:
        """It fails the rollout whatever the agent returns: an outage is not a wrong answer."""
        for asker, error in reversed(list(self._standing.items())):
            is_lacking = asker.errand == COUNTS and error.status == 404  # As many servers are.
            if not (error.is_of_the_request or is_lacking):
                return error
        return None

    @property
    def warnings(self) -> list[str]:
        """For a rollout that is scored."""
        refusals = list(starmap(_refusal, (self._got_past | self._standing).items()))
        return [_GONE_ON] * bool(self._unanswered) + [_GAVE_UP] * bool(self._awaited) + refusals


def _refusal(asker: Asker, error: ModelError) -> str:
    call = f"call for {asker.errand}" if asker.errand else "call"
    why = error.status or ("no reply" if asker.errand else "`max_llm_calls`")
    return f"The agent's last {call} was refused ({why}), and it was scored without the answer."
