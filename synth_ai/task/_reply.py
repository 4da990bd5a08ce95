"""The protocol's reply for a finished rollout of a `@task_app`."""

import functools
import time
from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from synth_ai import jsontext
from synth_ai.inference.threads import Message, Turn
from synth_ai.redaction import hide_url_secrets
from synth_ai.task._conversation import Call, Conversation
from synth_ai.task._result import Result
from synth_ai.task.contracts import RolloutRequest
from synth_ai.task.episode import Episode, Step
from synth_ai.task.json import _Plain, to_jsonable

_MESSAGE_TYPES = {"user": "user", "assistant": "assistant", "tool": "tool_result"}
_CALLS_BEFORE = attrgetter("calls_before")


class Played(NamedTuple):
    app_id: str
    model: str | None
    task: Any
    episode: Episode
    conversation: Conversation
    result: Result
    started_at: float
    report: dict[str, Any]  # The policy's, of its calls.


def build_reply(request: RolloutRequest, played: Played) -> dict[str, Any]:
    conversation, score = played.conversation, played.result.score
    turns = [] if played.result.messages else conversation.turns()
    answered = sorted(turn.call for turn in turns if turn.is_answer)
    calls = [conversation.calls[place] for place in answered] or conversation.calls
    # An app that records no turns has one: the whole episode.
    steps = played.episode._steps or [Step(None, None, score, time.time(), len(conversation.calls))]
    url = request.policy.config.get("inference_url")
    metadata = {
        "task": played.task,
        "messages": to_jsonable(played.result.messages or [turn.message for turn in turns]),
        **played.report,
    }
    if score is None:
        metadata["has_no_score"] = True
    if played.result.messages:
        metadata["has_own_messages"] = True
    if played.episode._steps and conversation.calls:
        metadata["calls_before_steps"] = [step.calls_before for step in steps]
    if (context := played.episode._context) and context.commands:
        metadata["commands"] = context.commands
    if conversation.tools:
        metadata["tools"] = to_jsonable(conversation.tools)
    trace = _trace(request.run_id, played, steps, turns) if request.record.return_trace else None
    reply = {
        "run_id": request.run_id,
        "trajectories": [
            {
                "env_id": played.app_id,
                "policy_id": request.policy.policy_name or played.model or "policy",
                "steps": _wire_steps(played, steps, _prompt(played, steps, calls)),
                "final": {"observation": {"completion": _completion(played, steps, calls)}},
                "length": len(steps),
                "decision_samples": None,
                "inference_url": hide_url_secrets(url) if isinstance(url, str) else "",
            }
        ],
        "metrics": {
            "episode_returns": [] if score is None else [score],
            "mean_return": score,
            "num_steps": len(steps),
            "num_episodes": 1,
            "outcome_score": score,
            "events_score": None,
            "details": to_jsonable(played.result.details),
        },
        "branches": {},
        "aborted": False,
        "trace_correlation_id": None,
        "ops_executed": len(steps) + len(conversation.calls),
        "trace": trace,
        "pipeline_metadata": metadata,
    }
    return _Plain(reply)


def _wire_steps(played: Played, steps: list[Step], prompt: str | None) -> list[dict[str, Any]]:
    wire: list[dict[str, Any]] = [
        {
            "obs": {} if step.observation is None else {"observation": step.observation},
            "tool_calls": [],
            "reward": step.reward,
            "done": False,
            "truncated": None,
            "info": None if step.action is None else {"action": step.action},
        }
        for step in steps
    ]
    for place, call in enumerate(played.conversation.calls):
        wire[_step_after(steps, place)]["tool_calls"] += [
            {"tool": tool.name, "args": tool.arguments} for tool in call.completion.tool_calls
        ]
    wire[0]["obs"].update(
        prompt=prompt,
        prompt_index=played.episode.seed,
        task_id=played.app_id,
        task_split=played.episode.split,
    )
    wire[-1]["done"] = True
    return wire


def _step_after(steps: list[Step], call: int) -> int:
    """The first one recorded after the call at that place, or else the last."""
    return bisect_right(steps, call, hi=len(steps) - 1, key=_CALLS_BEFORE)


def _prompt(played: Played, steps: list[Step], calls: list[Call]) -> str | None:
    """The first call's own question, which comes after any worked examples."""
    content = played.result.prompt
    if content is None and calls:
        content = (calls[0].prompt or {}).get("content")
    elif content is None and not played.result.messages:
        return _text(steps[0].observation)
    if isinstance(content, list):
        texts = (jsontext.mapping(part).get("text") for part in content)
        return "\n".join(text for text in texts if isinstance(text, str))
    return _text(content)


def _completion(played: Played, steps: list[Step], calls: list[Call]) -> str | None:
    """None leaves it to be read from the app's own messages."""
    if played.result.completion is not None or played.result.messages:
        return _text(played.result.completion)
    return calls[-1].completion.text if calls else _text(steps[-1].action)


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else jsontext.dumps(value)


def _trace(session_id: str, played: Played, steps: list[Step], turns: list[Turn]) -> dict[str, Any]:
    def placed(at: float, step: int) -> dict[str, Any]:
        return {"time_record": {"event_time": at}, "metadata": {"step_id": f"turn-{step}"}}

    events = [
        _model_event(call) | placed(call.ended_at, _step_after(steps, place))
        for place, call in enumerate(played.conversation.calls)
    ]
    events += [
        {
            "system_instance_id": "environment",
            "reward": step.reward or 0.0,
            "terminated": step is steps[-1],
            **placed(step.at, turn),
        }
        for turn, step in enumerate(steps)
    ]
    events.sort(key=lambda event: event["time_record"]["event_time"])
    ends = [_iso(step.at) for step in steps]
    starts = [_iso(played.started_at), *ends]
    return {
        "session_id": session_id,
        "created_at": starts[0],
        "session_time_steps": [
            {
                "step_id": f"turn-{turn}",
                "step_index": turn,
                "turn_number": turn,
                "timestamp": starts[turn],
                "completed_at": end,
            }
            for turn, end in enumerate(ends)
        ],
        "event_history": events,
        "markov_blanket_message_history": [
            {"message_type": kind, "content": content, **placed(at, step)}
            for kind, content, at, step in _trace_messages(played, steps, turns)
        ],
        "metadata": {
            "env_name": played.app_id,
            "policy_name": played.model,
            "seed": played.episode.seed,
        },
    }


def _model_event(call: Call) -> dict[str, Any]:
    usage = call.completion.usage
    total = None
    if usage.input_tokens is not None and usage.output_tokens is not None:
        total = usage.input_tokens + usage.output_tokens
    return {
        "system_instance_id": "policy",
        "model_name": call.model or "",
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": total,
        "cost_usd": usage.cost_usd,
        "latency_ms": round(call.completion.timing.e2el_s * 1000),
    }


def _trace_messages(
    played: Played, steps: list[Step], turns: list[Turn]
) -> Iterator[tuple[str, dict[str, str], float, int]]:
    """The conversation, else the steps, else the task: 0.2.17 cannot read a trace with none."""
    if played.result.messages:
        for message in played.result.messages:
            yield *_traced(message), time.time(), len(steps) - 1
    elif turns:
        for turn in turns:
            call = played.conversation.calls[turn.call]
            at = call.ended_at - (0 if turn.is_answer else call.completion.timing.e2el_s)
            yield *_traced(turn.message), at, _step_after(steps, turn.call)
    elif acted := [
        (kind, _content(value), step.at, place)
        for place, step in enumerate(steps)
        for kind, value in (("user", step.observation), ("assistant", step.action))
        if value is not None
    ]:
        yield from acted
    else:
        yield "observation", _content(played.task), played.started_at, 0


def _traced(message: Message) -> tuple[str, dict[str, str]]:
    is_plain = isinstance(message.get("content"), str) and not message.get("tool_calls")
    kind = _MESSAGE_TYPES.get(str(message.get("role")), "system")
    return kind, _content(message["content"] if is_plain else message)


def _content(value: Any) -> dict[str, str]:
    return {"text": value} if isinstance(value, str) else {"json_payload": jsontext.dumps(value)}


def _iso(moment: float) -> str:
    second, microsecond = divmod(round(moment * 1e6), 1_000_000)
    return f"{_iso_second(second)}.{microsecond:06}+00:00"


@functools.lru_cache(maxsize=16)
def _iso_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
