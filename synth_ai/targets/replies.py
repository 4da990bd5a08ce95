"""Reading a rollout's reply, in any version of the protocol and whatever its shape."""

from contextlib import suppress
from typing import Any

from synth_ai import jsontext
from synth_ai.jsontext import finite, mapping, sequence
from synth_ai.targets.outcomes import Failure, Spend

Message = dict[str, Any]

_MAX_METRIC_NAME = 200  # PostgreSQL cannot index much more.
_ROLES = {
    "user": "user",
    "assistant": "assistant",
    "action": "assistant",
    "tool_use": "assistant",
    "tool_result": "tool",
}


class Reply:
    """A view of the parsed JSON. Nothing here raises, however the reply is formed."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data
        self._metrics = mapping(data.get("metrics") or data.get("reward_info"))
        self._pipeline = mapping(data.get("pipeline_metadata"))
        self._trajectory = _first(data.get("trajectories"))
        self.steps = sequence(self._trajectory.get("steps"))
        self._first_step = _first(self.steps)
        self._first_observation = mapping(self._first_step.get("obs"))
        self._final = mapping(self._trajectory.get("final"))
        self._last_observation = mapping(self._final.get("observation"))
        trace = mapping(data.get("trace"))
        self._trace = mapping(trace.get("session_trace")) or trace
        # A `@task_app` left it to the judges, and its steps' rewards do not stand for one.
        has_no_score = self._pipeline.get("has_no_score") is True
        self._required_score = None if has_no_score else self._stated_score()
        self.score = None if has_no_score else self._official_score()

    @classmethod
    def parse(cls, text: str) -> "Reply":
        """Raises ValueError unless the text is a JSON object."""
        data = jsontext.loads(text)
        if not isinstance(data, dict):
            raise ValueError("it is JSON, but not an object")
        return cls(data)

    @property
    def failure(self) -> Failure | None:
        """Why this is no result, although the app answered."""
        if self.data.get("aborted"):
            return Failure("aborted", "the app marked the rollout as aborted")
        if (status := self.data.get("success_status")) not in (None, "success"):
            detail = self.data.get("status_detail") or "no detail given"
            return Failure("aborted", f"the app reported `{status}`: {detail}")
        if self._required_score:
            name, value = self._required_score
            if finite(value) is None:
                shown = "null (NaN or infinite)" if value is None else repr(value)[:80]
                return Failure("bad score", f"`{name}` is {shown}, not a finite number")
        return None

    @property
    def outcome(self) -> float | None:
        return finite(self._metrics.get("outcome_score", self._metrics.get("outcome_reward")))

    @property
    def metrics(self) -> dict[str, float | None]:
        """The app's further measures, by name."""
        named = (
            self._metrics
            if "score" in self.data
            else mapping(self._metrics.get("details")).get("metrics")
            or self._metrics.get("outcome_objectives")
        )
        return {
            name[:_MAX_METRIC_NAME]: finite(value)
            for name, value in mapping(named).items()
            if value is None or isinstance(value, int | float)
        }

    @property
    def usage(self) -> Spend:
        if stated := self._pipeline.get("usage") or self.data.get("usage"):
            return Spend.read(stated)
        calls = [
            Spend.read(mapping(event.get("llm_response")).get("usage") or event)
            for event in self._events()
            if "model_name" in event or "llm_response" in event or "call_records" in event
        ]
        totals: list[Any] = [None if None in v else sum(v) for v in zip(*calls, strict=True)]
        return Spend(*totals)

    @property
    def own_usage(self) -> Any:
        """What a `@task_app` spent beside its recorded calls, or a program's whole usage."""
        return self._pipeline.get("own_usage") or self.data.get("usage")

    @property
    def info(self) -> Any:
        """What a `@task_app` returned under that name."""
        return mapping(self._metrics.get("details")).get("info")

    @property
    def task(self) -> Any:
        return self._pipeline.get("task")

    @property
    def tools(self) -> list[Any]:
        return sequence(self._pipeline.get("tools"))

    @property
    def calls(self) -> list[dict[str, Any]]:
        """The tokens and timings of each model call of a `@task_app`."""
        return [call for call in sequence(self._pipeline.get("calls")) if isinstance(call, dict)]

    @property
    def commands(self) -> list[dict[str, Any]]:
        """Those that a `@task_app` ran in its sandbox."""
        return [each for each in sequence(self._pipeline.get("commands")) if isinstance(each, dict)]

    @property
    def calls_before_steps(self) -> list[int]:
        """For each step, how many of `calls` had been answered. Empty if the app does not say."""
        counts = sequence(self._pipeline.get("calls_before_steps"))
        is_sound = len(counts) == len(self.steps) and all(type(each) is int for each in counts)
        return counts if is_sound else []

    @property
    def has_own_messages(self) -> bool:
        """Whether a `@task_app` returned its own account of the conversation."""
        return self._pipeline.get("has_own_messages") is True

    @property
    def report(self) -> dict[str, Any]:
        """What a `@task_app` says of its calls, as it does in a failure too."""
        return self._pipeline

    @property
    def prompt_index(self) -> Any:
        return self._first_observation.get("prompt_index")

    @property
    def prompt(self) -> str | None:
        stated = self._first_observation.get("prompt", self.data.get("prompt"))
        if stated is not None:
            return text_of(stated)
        asked = (m for m in self._recorded_messages() if m.get("role") == "user")
        return next((text_of(message.get("content")) for message in asked), None)

    @property
    def completion(self) -> str | None:
        stated = self._last_observation.get("completion", self.data.get("completion"))
        if stated is not None:
            return text_of(stated)
        said = (m for m in reversed(self._recorded_messages()) if m.get("role") == "assistant")
        return next(filter(None, (text_of(message.get("content")) for message in said)), None)

    @property
    def messages(self) -> list[Message]:
        """The conversation in OpenAI's form. Without one, the prompt and the completion."""
        return self._recorded_messages() or [
            {"role": role, "content": text}
            for role, text in (("user", self.prompt), ("assistant", self.completion))
            if text is not None
        ]

    @property
    def has_messages(self) -> bool:
        """Whether the app gave the conversation itself, and not only as a trace."""
        return bool(sequence(self._pipeline.get("messages") or self.data.get("messages")))

    @property
    def has_traced_messages(self) -> bool:
        return bool(_first(self._trace.get("markov_blanket_message_history")))

    def label(self, key: str) -> Any:
        """`task_id`, `task_split` or `task_rubric_id`."""
        for place in (self._first_observation, self._last_observation):
            if (found := place.get(key)) is not None:
                return found
        return mapping(self._final.get("info")).get(key)

    def _stated_score(self) -> tuple[str, Any] | None:
        """The name and value of the field that must hold a number, if the reply has one."""
        if "score" in self.data:
            return "score", self.data["score"]
        for name in ("mean_return", "outcome_reward"):
            if name in self._metrics:
                return name, self._metrics[name]
        return None

    def _official_score(self) -> float | None:
        for value in (
            self._required_score and self._required_score[1],
            self._metrics.get("total_reward"),
            self._metrics.get("outcome_score"),
            self._first_step.get("reward"),
        ):
            if (score := finite(value)) is not None:
                return score
        return None

    def _events(self) -> list[dict[str, Any]]:
        events = self._trace.get("event_history") or self._trace.get("events")
        return [event for event in sequence(events) if isinstance(event, dict)]

    def _recorded_messages(self) -> list[Message]:
        messages = sequence(self._pipeline.get("messages") or self.data.get("messages"))
        history = sequence(self._trace.get("markov_blanket_message_history"))
        if "task" in self._pipeline:  # A `@task_app` with no turns puts its task there.
            history = [m for m in history if mapping(m).get("message_type") != "observation"]
        if not messages and history:
            return [_chat_message(item) for item in history if isinstance(item, dict)]
        if not messages and (calls := [e for e in self._events() if "llm_request" in e]):
            # The last call's request holds the turns before it.
            asked = sequence(mapping(calls[-1]["llm_request"]).get("messages"))
            answer = mapping(mapping(calls[-1].get("llm_response")).get("message"))
            messages = [*asked, answer and {"role": "assistant", **answer}]
        return [message for message in messages if message and isinstance(message, dict)]


def text_of(content: Any) -> str:
    """The text of a message's content, which may be a list of parts."""
    if content is None or isinstance(content, str):
        return content or ""
    texts = [mapping(part).get("text") for part in sequence(content)]
    return "\n".join(text for text in texts if isinstance(text, str)) or jsontext.dumps(content)


def _chat_message(item: dict[str, Any]) -> Message:
    role = _ROLES.get(str(item.get("message_type")).lower(), "system")
    content = item.get("content")
    if isinstance(content, dict):
        payload = content.get("json_payload")
        content = payload or content.get("text")
        with suppress(ValueError):
            decoded = jsontext.loads(payload) if isinstance(payload, str) else None
            if isinstance(decoded, dict) and ("content" in decoded or "tool_calls" in decoded):
                return {"role": role, **decoded}
    return {"role": role, "content": content}


def _first(items: Any) -> dict[str, Any]:
    return mapping(items[0]) if isinstance(items, list) and items else {}
