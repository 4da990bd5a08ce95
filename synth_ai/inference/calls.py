"""A model call as it is asked, made and recorded. Every call goes through a Desk."""

import asyncio
import dataclasses
import hashlib
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from synth_ai import jsontext
from synth_ai.inference.backoff import backoff_seconds
from synth_ai.inference.caps import with_renamed_cap
from synth_ai.inference.completion import Completion, Usage
from synth_ai.inference.errors import ModelError

POLICY = "policy"  # The role of the model under test.
JUDGE = "judge"
WARM_UP = "warm-up"
ENDED_FIRST = "The attempt ended before the model had answered."
UNCOUNTED = " (its tokens were not counted)"  # Ends the error of a reply that broke off.
CHAT, RESPONSES, MESSAGES = "chat", "responses", "messages"  # Dialects. Raw prompts are chat's.
EMBEDDINGS = "embeddings"
COUNT_MESSAGES, COUNT_RESPONSES = "messages/count_tokens", "responses/input_tokens"
COUNTS = "token counts"  # They are free, and agents can do without them.
# The dialects whose calls are no turns, with their kinds.
ERRANDS = {EMBEDDINGS: "embeddings", COUNT_MESSAGES: COUNTS, COUNT_RESPONSES: COUNTS}
# These do not bear on the answer, and frameworks fill some of them with an id that is always new.
_NOT_ASKED = frozenset(
    {"stream", "stream_options", "metadata", "user", "prompt_cache_key", "safety_identifier"}
)
_SORTED = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)

Send = Callable[[], Awaitable[Completion]]  # One try. Raises ModelError.


class Refused(RuntimeError):
    """A call was made after its attempt had ended."""

    def __str__(self) -> str:
        return "this rollout has ended, so its policy makes no more calls"


@dataclass(frozen=True, slots=True)
class Question:
    """What is to be sent. It holds no key, and can be pickled."""

    role: str
    server: str  # Its origin. Empty if none is set.
    payload: bytes
    retries: int
    dialect: str = CHAT


@dataclass(slots=True)
class Call:
    """One request and its answer, or its error."""

    role: str
    request: dict[str, Any]
    started_at: float  # Of a replayed call, these two are the first one's.
    duration_s: float
    completion: Completion | None = None
    error: str | None = None
    status: int | None = None  # The server's, with an error.
    usage: Usage = field(default_factory=Usage)  # A failed try may have been billed too.
    is_replayed: bool = False
    key: str = ""  # See `request_key`.
    occurrence: int = 0  # How often its attempt had asked the same before.
    dialect: str = CHAT
    is_list_priced: bool = False  # Its cost is an estimate.
    server: str = ""  # Its origin. It is not stored.

    @property
    def model(self) -> str | None:
        model = self.request.get("model")
        return None if model is None else str(model)

    @property
    def is_token_count(self) -> bool:
        return ERRANDS.get(self.dialect) == COUNTS


def role_of_errand(role: str, errand: str | None) -> str:
    """Only its turns are stored as the policy's, since reports take those for the conversation."""
    return f"{POLICY} {errand}" if errand and role == POLICY else role


def asked_in(call: Call) -> dict[str, Any]:
    """What bears on the answer, in one spelling."""
    asked = {name: value for name, value in call.request.items() if name not in _NOT_ASKED}
    if "max_completion_tokens" in asked:
        asked["max_tokens"] = asked.pop("max_completion_tokens")
    return asked if call.dialect == CHAT else {"dialect": call.dialect, **asked}


def request_key(call: Call) -> str:
    """Equal for requests that ask the same, whatever their order of keys or their streaming."""
    text = _SORTED.encode([call.role, asked_in(call)])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class Desk:
    """Takes the calls of one attempt or judgement. This one only tries again, and keeps nothing.

    `perform` and the hooks below it run on the loop of `background`; the rest is safe anywhere.
    """

    is_closed = False

    def __init__(self) -> None:
        self._performing: set[asyncio.Task[Any]] = set()

    @property
    def extra_seconds(self) -> float:
        """To add to the attempt's time limit: waits for a server, less the calls replayed."""
        return 0.0

    def close(self) -> None:
        """End the calls in flight, and refuse any more."""
        self.is_closed = True
        for task in list(self._performing):
            task.get_loop().call_soon_threadsafe(task.cancel)

    async def restart(self) -> None:
        """The attempt begins from the top, as after the loss of its process."""

    async def perform(self, question: Question, send: Send) -> Completion:
        """Raises ModelError or Refused."""
        task = asyncio.current_task()
        assert task is not None
        self._performing.add(task)
        try:
            if self.is_closed:
                raise Refused
            call = Call(question.role, jsontext.loads(question.payload), time.time(), 0)
            call.dialect, call.server = question.dialect, question.server
            return await self._answer(call, question, send)
        finally:
            self._performing.discard(task)

    async def _answer(self, call: Call, question: Question, send: Send) -> Completion:
        failures = 0
        while True:
            try:
                return await self._try(call, question, send)
            except ModelError as error:
                failures, failure = failures + 1, error
            if not await self._wait_to_retry(question, failure, failures):
                break
        if not failure.may_be_billed:
            self._record(_failed(call, str(failure), failure))
        if failures > 1:
            failure.args = (f"{failure} (tried {failures} times)",)
        raise failure

    async def _try(self, call: Call, question: Question, send: Send) -> Completion:
        call.started_at = time.time()
        try:
            completion = await send()
        except ModelError as error:
            error.is_uncounted &= not call.is_token_count
            if error.may_be_billed:
                self._record(_failed(call, str(error) + UNCOUNTED * error.is_uncounted, error))
            raise
        except asyncio.CancelledError:
            if not call.is_token_count:
                self._record(_failed(call, ENDED_FIRST))
            raise
        call.completion, call.usage = completion, completion.usage
        call.duration_s = time.time() - call.started_at
        if completion.is_cap_renamed:
            call.request = with_renamed_cap(call.request)
        self._record(call)
        return completion

    async def _wait_to_retry(self, question: Question, error: ModelError, failures: int) -> bool:
        """False if the call is to fail with this error."""
        if not error.transient or failures > question.retries:
            return False
        await asyncio.sleep(backoff_seconds(failures, error.retry_after))
        return True

    def _record(self, call: Call) -> None:
        """Of each call as it ends, and of each failed try that may be billed."""


def _failed(call: Call, message: str, error: ModelError | None = None) -> Call:
    return dataclasses.replace(
        call,
        duration_s=time.time() - call.started_at,
        error=message,
        status=error.status if error else None,
        usage=(error.usage if error else None) or Usage(),
    )
