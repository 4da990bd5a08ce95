"""One rollout, taken apart for a page."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from synth_ai import jsontext
from synth_ai.jsontext import mapping
from synth_ai.report.conversation import Step, ToolCall, conversation_of, steps_of, tool_calls_of
from synth_ai.report.plain import cause
from synth_ai.report.rollouts import reply_of
from synth_ai.store.runs import Run
from synth_ai.store.slots import StoredSlot
from synth_ai.targets.replies import Message, text_of

# No SVG: it is a document, and can refer to others.
_INLINE_IMAGE = re.compile(r"data:image/(png|jpe?g|gif|webp);base64,[A-Za-z0-9+/=\s]+")
_THINKING_MARKS = (("<think>", "</think>"), ("<|channel>", "<channel|>"))
_LAID_OUT = re.compile(r"^(```|\t|  +\S|[^a-z\n]{3,}\n[^a-z\n]{3,}$)", re.MULTILINE)
_KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool")
_LEAST_FOLDED = 4


class Part(NamedTuple):
    kind: str  # `text`, `code`, `image`, or `unloaded` for an image that is not shown.
    value: str


@dataclass
class Turn:
    role: str
    name: str | None
    thinking: str
    parts: list[Part]
    calls: list[ToolCall]
    reward: float | None = None
    is_cut_off: bool = False

    @property
    def look(self) -> str:
        return self.role if self.role in _KNOWN_ROLES else "user"


class RolloutView:
    def __init__(self, run: Run, slot: StoredSlot, attempts: list[dict[str, Any]]) -> None:
        self.run, self.slot, self.attempts = run, slot, attempts
        self.reply = reply_of(slot)
        self.model = next(arm["model"] for arm in run.arms if arm["name"] == slot.arm)
        self.judges = [score for score in slot.scores if not score.is_metric]
        self.metrics = [score for score in slot.scores if score.is_metric]

    @cached_property
    def steps(self) -> list[Step]:
        return steps_of(self.reply)

    @cached_property
    def turns(self) -> list[Turn]:
        turns = list(map(_turn, conversation_of(self.reply)))
        answers = [turn for turn in turns if turn.role == "assistant"]
        if len(answers) == len(self.steps) > 1:
            for turn, step in zip(answers, self.steps, strict=True):
                turn.reward = step.reward
        # Worked examples come first, so the model's own turns are counted from the end.
        for turn, call in zip(reversed(answers), reversed(self.reply.calls), strict=False):
            turn.is_cut_off = call.get("finish_reason") == "length"
        return turns

    @cached_property
    def examples(self) -> slice:
        """The turns that came with the first request as worked examples, if they are many."""
        answers = [place for place, turn in enumerate(self.turns) if turn.role == "assistant"]
        given = len(answers) - len(self.reply.calls)
        if not self.reply.calls or given < 1:
            return slice(0, 0)
        start = next(at for at, turn in enumerate(self.turns) if turn.look in _KNOWN_ROLES[2:])
        end = answers[given - 1] + 1
        return slice(start, end) if end - start >= _LEAST_FOLDED else slice(0, 0)

    @property
    def gist(self) -> str:
        """What a list shows of it: the failure, else the last answer without its thinking."""
        if self.slot.status == "failed":
            return cause(self.slot.error_kind or "", self.slot.error or "")
        if answer := _split_thinking(self.reply.completion or "")[1]:
            return answer
        calls = [call for message in self.reply.messages for call in tool_calls_of(message)]
        return f"{calls[-1].name}({calls[-1].arguments})" if calls else ""

    @property
    def raw(self) -> str:
        return pretty(self.reply.data)


def pretty(value: Any) -> str:
    """A value, or the JSON in a text, laid out to be read."""
    if isinstance(value, str):
        try:
            value = jsontext.loads(value) if value.lstrip()[:1] in ("{", "[") else value
        except ValueError:
            return str(value)
    if isinstance(value, str):
        return value
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 70 else json.dumps(value, indent=2, ensure_ascii=False)


def observed(value: Any) -> list[Part]:
    """An observation or an action. Its images are taken out of it and shown."""
    if isinstance(value, dict):
        images = {key: item for key, item in value.items() if _is_inline_image(item)}
        rest = {key: item for key, item in value.items() if key not in images}
        shown = [Part("image", image) for image in images.values()]
        return [*shown, Part("code", pretty(rest))] if rest else shown
    if _is_inline_image(value):
        return [Part("image", value)]
    return [] if value is None else [Part("code", pretty(value))]


def _turn(message: Message) -> Turn:
    role, name = str(message.get("role") or "user"), message.get("name")
    thoughts = [text_of(message.get("reasoning") or message.get("reasoning_content"))]
    parts = []
    for kind, value in _content(message.get("content")):
        if kind == "thinking":
            thoughts.append(value)
            continue
        if kind == "text" and role == "assistant":
            thought, value = _split_thinking(value)
            thoughts.append(thought)
        if kind == "text" and role == "tool":
            kind, value = "code", pretty(value)
        if value.strip():
            is_laid_out = kind == "text" and value.isascii() and _LAID_OUT.search(value)
            parts.append(Part("code" if is_laid_out else kind, value.strip("\n")))
    thinking = "\n\n".join(filter(None, map(str.strip, thoughts)))
    return Turn(role, text_of(name) or None, thinking, parts, tool_calls_of(message))


def _content(content: Any) -> Iterator[Part]:
    for part in content if isinstance(content, list) else [content]:
        fields = mapping(part)
        if part is None or isinstance(part, str):
            yield Part("text", part or "")
        elif isinstance(fields.get("text"), str):
            yield Part("text", fields["text"])
        elif isinstance(fields.get("thinking"), str):
            yield Part("thinking", fields["thinking"])
        elif (url := _image_url(fields)) is not None:
            yield Part("image" if _is_inline_image(url) else "unloaded", url)
        else:
            yield Part("code", pretty(part))


def _image_url(part: dict[str, Any]) -> str | None:
    """In OpenAI's two forms, or in Anthropic's."""
    source = mapping(part.get("source"))
    if part.get("type") == "image" and "data" in source:
        return f"data:{source.get('media_type')};base64,{source['data']}"
    url = mapping(part.get("image_url")).get("url") or part.get("image_url") or source.get("url")
    return url if isinstance(url, str) else None


def _is_inline_image(value: Any) -> bool:
    return isinstance(value, str) and bool(_INLINE_IMAGE.fullmatch(value))


def _split_thinking(text: str) -> tuple[str, str]:
    """The thinking and the answer. A chat template may have opened the thinking itself."""
    for opener, closer in _THINKING_MARKS:
        if closer in text:
            thought, _, answer = text.rpartition(closer)
            return thought.lstrip().removeprefix(opener), answer.lstrip()
        if text.lstrip().startswith(opener):
            return text.lstrip().removeprefix(opener), ""
    return "", text
