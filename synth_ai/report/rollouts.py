"""One rollout as a record and as a conversation, whichever way its app recorded it."""

from typing import Any, NamedTuple

from synth_ai import jsontext
from synth_ai.inference.images import image_url, images_in
from synth_ai.inference.thinking import split_thinking
from synth_ai.jsontext import finite, mapping, sequence
from synth_ai.store.record import Run
from synth_ai.store.slots import StoredSlot
from synth_ai.targets.replies import Message, Reply, text_of

# What a `@task_app` adds to its first observation for the protocol's sake.
_LABELS = {"prompt", "prompt_index", "task_id", "task_split"}


def reply_of(slot: StoredSlot) -> Reply:
    """An empty one, if the slot has none."""
    return Reply.parse(slot.reply) if slot.reply else Reply({})


def rollout_record(run: Run, slot: StoredSlot, reply: Reply) -> dict[str, Any]:
    judged = {score.name: score for score in slot.scores if not score.is_metric}
    return {
        "run_id": run.id,
        "arm": slot.arm,
        "model": run.models[slot.arm],
        "seed": slot.seed,
        "repeat": slot.repeat,
        "status": slot.status,
        "attempts": slot.attempts,
        "official_score": slot.score,
        "judge_scores": {
            name: judged[name].value if name in judged else None for name in run.judges
        },
        "judge_reasons": {name: score.reason for name, score in judged.items() if score.reason},
        "judge_errors": {name: score.error for name, score in judged.items() if score.error},
        "metrics": {score.name: score.value for score in slot.scores if score.is_metric},
        "latency_s": slot.latency_s,
        "input_tokens": slot.input_tokens,
        "output_tokens": slot.output_tokens,
        "cost_usd": slot.cost_usd,
        "error": slot.error,
        "error_kind": slot.error_kind,
        "prompt": reply.prompt,
        "completion": reply.completion,
        "metadata": slot.task or {},
        "session_id": slot.session_id,
        "task": slot.task or {} if reply.task is None else reply.task,
        "info": reply.info,
        "messages": reply.messages,
    }


def task_fields(slot: StoredSlot, reply: Reply) -> dict[str, Any]:
    """The stored metadata has only a task's scalars. The reply of a `@task_app` has all of it."""
    return _fields("task", reply.task) | (slot.task or {})


def info_fields(reply: Reply) -> dict[str, Any]:
    return _fields("info", reply.info)


def _fields(name: str, value: Any) -> dict[str, Any]:
    return {} if value is None else value if isinstance(value, dict) else {name: value}


class ShownCall(NamedTuple):
    id: str | None
    name: str
    arguments: str


class ShownStep(NamedTuple):
    observation: Any
    action: Any
    calls: list[ShownCall]
    reward: float | None


def conversation_of(reply: Reply) -> list[Message]:
    """Where no model was called, the turns of the episode stand for the messages."""
    messages = reply.messages
    is_bare = [message.get("role") for message in messages] == ["user", "assistant"]
    if is_bare and len(reply.steps) > 1 and not reply.calls:
        steps = steps_of(reply)
        if all(step.observation is not None and step.action is not None for step in steps):
            return [
                {"role": role, "content": as_text(value)}
                for step in steps
                for role, value in (("user", step.observation), ("assistant", step.action))
            ]
    return messages


def last_answer(reply: Reply) -> str:
    """Without its thinking. Failing that, the last call of a tool."""
    parts = split_thinking(reply.completion or "")
    if answers := [text for kind, text in parts if kind == "text" and text.strip()]:
        return answers[-1].strip()
    calls = [call for message in reply.messages for call in tool_calls_of(message)]
    return f"{calls[-1].name}({calls[-1].arguments})" if calls else ""


def steps_of(reply: Reply) -> list[ShownStep]:
    steps = []
    for step in map(mapping, reply.steps):
        seen = {key: value for key, value in mapping(step.get("obs")).items() if key not in _LABELS}
        observation = seen["observation"] if list(seen) == ["observation"] else seen or None
        action = mapping(step.get("info")).get("action")
        steps.append(
            ShownStep(observation, action, tool_calls_of(step), finite(step.get("reward")))
        )
    return steps


def tool_calls_of(holder: dict[str, Any]) -> list[ShownCall]:
    """Of a message in OpenAI's form, or of a step in the protocol's."""
    calls = []
    for call in map(mapping, sequence(holder.get("tool_calls"))):
        function = mapping(call.get("function")) or call
        name = function.get("name") or function.get("tool") or function.get("tool_name") or ""
        arguments = function.get("arguments", function.get("args"))
        call_id = str(call["id"]) if call.get("id") else None
        calls.append(ShownCall(call_id, str(name), as_text({} if arguments is None else arguments)))
    return calls


def said_in(message: Message) -> str:
    """Its text, with a line in place of each image."""
    content = message.get("content")
    if not images_in(message):
        return text_of(content)
    return "\n".join(map(_part_as_text, sequence(content)))


def _part_as_text(part: Any) -> str:
    if (url := image_url(mapping(part))) is None:
        return text_of(part if isinstance(part, str) else [part])
    kind, is_inline, data = url.removeprefix("data:").partition(";base64,")
    return f"[{kind}, {len(data) * 0.75 / 1000:,.0f} KB]" if is_inline else f"[image at {url}]"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else jsontext.encode(value).decode()
