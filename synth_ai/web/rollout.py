"""One rollout, taken apart for a page."""

import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from synth_ai import jsontext
from synth_ai.inference.completion import CUT_SHORT
from synth_ai.inference.images import image_url
from synth_ai.inference.thinking import split_thinking
from synth_ai.jsontext import mapping, sequence
from synth_ai.report.commands import SANDBOX
from synth_ai.report.plain import cause
from synth_ai.report.rollouts import (
    ShownCall,
    ShownStep,
    as_text,
    conversation_of,
    info_fields,
    last_answer,
    reply_of,
    steps_of,
    task_fields,
    tool_calls_of,
)
from synth_ai.report.transcript import NumberedCall, ShownThread, Transcript
from synth_ai.store.calls import Log
from synth_ai.store.record import Run
from synth_ai.store.slots import StoredSlot
from synth_ai.targets.replies import Message, text_of

# No SVG: it is a document, and can refer to others.
_IMAGE_START = "data:image/(?:png|jpe?g|gif|webp);base64,"
_INLINE_IMAGE = re.compile(rf"{_IMAGE_START}[A-Za-z0-9+/=\s]+")
_IMAGE_IN_TEXT = re.compile(rf"{_IMAGE_START}[A-Za-z0-9+/]{{32,}}=*")
_NO_WORDS = r"(?:[^\w\n]|[A-Z0-9_]){3,}"
_TABLE_ROW = r"[^|\n]*\|[^|\n]*\|.*"
# A fence, an indented line, a box, or two lines of a grid or of a table.
_LAID_OUT = re.compile(
    rf"^(?:```|\t|  +\S|[\u2500-\u257f]|{_NO_WORDS}\n{_NO_WORDS}$|{_TABLE_ROW}\n{_TABLE_ROW})",
    re.MULTILINE,
)
_KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool")
_LEAST_FOLDED = 4
_MOST_LISTED = 30


class Part(NamedTuple):
    kind: str  # `text`, `code`, `thinking`, `image`, or `unloaded` for an image that is not shown.
    value: str


@dataclass
class Turn:
    role: str
    name: str | None
    parts: list[Part]
    calls: list[ShownCall]
    rewards: list[float] = field(default_factory=list)
    is_cut_off: bool = False
    answers: NumberedCall | None = None
    remark: str | None = None

    @property
    def look(self) -> str:
        if self.role == SANDBOX:
            return "tool"
        return self.role if self.role in _KNOWN_ROLES else "user"

    @property
    def is_only_thinking(self) -> bool:
        return {part.kind for part in self.parts} == {"thinking"} and not self.calls


class ThreadView(NamedTuple):
    thread: ShownThread
    turns: list[Turn]
    examples: slice


class RolloutView:
    """A list gives no `logs`, and shows what the reply holds."""

    def __init__(
        self, run: Run, slot: StoredSlot, attempts: list[dict[str, Any]], logs: Sequence[Log] = ()
    ) -> None:
        self.run, self.slot, self.attempts = run, slot, attempts
        self.reply = reply_of(slot)
        self.transcript = Transcript(slot, self.reply, attempts, logs)
        self.model = run.models[slot.arm]
        self.judges = [score for score in slot.scores if not score.is_metric]
        self.metrics = [score for score in slot.scores if score.is_metric]
        self.task, self.info = task_fields(slot, self.reply), info_fields(self.reply)
        self.notes = list(self.transcript.notes())

    @cached_property
    def steps(self) -> list[ShownStep]:
        return steps_of(self.reply)

    @cached_property
    def threads(self) -> list[ThreadView]:
        views = []
        for thread in self.transcript.shown():
            turns = _turns([turn.message for turn in thread.turns])
            for turn, shown in zip(turns, thread.turns, strict=True):
                turn.answers, turn.rewards, turn.remark = shown.answers, shown.rewards, shown.remark
                turn.is_cut_off = bool(shown.answers and shown.answers.is_cut_off)
            first = next((place for place, turn in enumerate(turns) if turn.answers), 0)
            given = sum(turn.role == "assistant" for turn in turns[:first])
            views.append(ThreadView(thread, turns, _examples(turns, given)))
        return views

    @cached_property
    def turns(self) -> list[Turn]:
        """Those of the reply, unless the stored calls stand for them."""
        turns = [] if self.transcript.has_policy else _turns(conversation_of(self.reply))
        answers = [turn for turn in turns if turn.role == "assistant"]
        # Only where nothing says which call a step followed.
        if len(answers) == len(self.steps) > 1 and not self.reply.calls_before_steps:
            for turn, step in zip(answers, self.steps, strict=True):
                turn.rewards = [] if step.reward is None else [step.reward]
        # Worked examples come first, so the model's own turns are counted from the end.
        for turn, call in zip(reversed(answers), reversed(self.reply.calls), strict=False):
            turn.is_cut_off = str(call.get("finish_reason")).lower() in CUT_SHORT
        return turns

    @cached_property
    def examples(self) -> slice:
        answers = sum(turn.role == "assistant" for turn in self.turns)
        return _examples(self.turns, answers - len(self.reply.calls) if self.reply.calls else 0)

    @property
    def message_count(self) -> int:
        played = (view.turns for view in self.threads if not view.thread.is_judge)
        return len(self.turns) + sum(map(len, played))

    @property
    def gist(self) -> str:
        """What a list shows of it: the failure, else the last answer without its thinking."""
        if self.slot.status == "failed":
            return cause(self.slot.error_kind or "", self.slot.error or "")
        if any(_turn(last).is_only_thinking for last in self.reply.messages[-1:]):
            return "(thinking, and no answer)"
        return last_answer(self.reply)

    @property
    def raw(self) -> str:
        return pretty(self.reply.data)


def pretty(value: Any) -> str:
    """A value, or the JSON in a text, laid out to be read."""
    if isinstance(value := _decoded(value), str):
        return value
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 70 else json.dumps(value, indent=2, ensure_ascii=False)


def readable(value: Any) -> str:
    """As `pretty`, but a field of several lines, such as a program, is shown as those lines."""
    fields = mapping(value := _decoded(value))
    long = {key for key, item in fields.items() if isinstance(item, str) and "\n" in item.strip()}
    if not long:
        return pretty(value)
    return "\n".join(
        f"{key}:\n{textwrap.indent(item.rstrip(), '  ')}"
        if key in long
        else f"{key}: {json.dumps(item, ensure_ascii=False)}"
        for key, item in fields.items()
    )


def observed(value: Any) -> list[Part]:
    """An observation or an action."""
    return [] if value is None else _with_images("code", readable(value))


def field_parts(value: Any) -> list[Part]:
    """Of a field of a task, or of `info`. A list of texts or numbers has a line for each."""
    items = sequence(value)
    if 0 < len(items) <= _MOST_LISTED and not any(isinstance(v, dict | list) for v in items):
        value = "\n".join(f"• {as_text(item)}" for item in items)
    return _with_images("text", value if isinstance(value, str) else readable(value))


def _decoded(value: Any) -> Any:
    """The JSON in a text, unless writing it out again would change a number or lose a key."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            if not jsontext.is_too_deep(decoded := _FAITHFUL.decode(value)):
                return decoded
    return value


def _same_number(text: str) -> Any:
    if repr(number := json.loads(text)) != text:
        raise ValueError(text)
    return number


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return fields


_FAITHFUL = json.JSONDecoder(
    parse_float=_same_number, parse_int=_same_number, object_pairs_hook=_distinct_keys
)


def _with_images(kind: str, text: str) -> list[Part]:
    """The images are taken out of the text, and follow it."""
    images = [Part("image", url) for url in _IMAGE_IN_TEXT.findall(text)]
    rest = _IMAGE_IN_TEXT.sub("[image]", text)
    return images if images and rest == "[image]" else [Part(kind, rest), *images]


def _examples(turns: list[Turn], given: int) -> slice:
    """The turns up to the last of the `given` answers of worked examples, if they are many."""
    if given < 1:
        return slice(0, 0)
    start = next(at for at, turn in enumerate(turns) if turn.look in _KNOWN_ROLES[2:])
    end = [at for at, turn in enumerate(turns) if turn.role == "assistant"][given - 1] + 1
    return slice(start, end) if end - start >= _LEAST_FOLDED else slice(0, 0)


def _turns(messages: list[Message]) -> list[Turn]:
    turns, tools = [], dict[str | None, str]()
    for message in messages:
        turns.append(turn := _turn(message))
        tools |= {call.id: call.name for call in turn.calls}
        turn.name = turn.name or tools.get(text_of(message.get("tool_call_id")))
    return turns


def _turn(message: Message) -> Turn:
    role = str(message.get("role") or "user")
    parts = [
        Part("thinking", text_of(message.get("reasoning") or message.get("reasoning_content")))
    ]
    for part in _content(message.get("content")):
        if part.kind == "text" and role == "assistant":
            parts += map(Part._make, split_thinking(part.value))
        elif part.kind == "text" and role == SANDBOX:
            parts.append(Part("code", part.value))
        elif part.kind == "text" and role == "tool":
            parts += observed(part.value)
        else:
            parts += _with_images(*part) if part.kind in ("text", "code") else [part]
    shown = [_laid_out(part) for part in parts if part.value.strip()]
    return Turn(role, text_of(message.get("name")) or None, shown, tool_calls_of(message))


def _laid_out(part: Part) -> Part:
    kind, value = part
    is_code = kind == "text" and _LAID_OUT.search(value)
    return Part("code" if is_code else kind, value.strip("\n"))


def _content(content: Any) -> Iterator[Part]:
    for part in content if isinstance(content, list) else [content]:
        fields = mapping(part)
        if part is None or isinstance(part, str):
            yield Part("text", part or "")
        elif isinstance(fields.get("text"), str):
            yield Part("text", fields["text"])
        elif isinstance(fields.get("thinking"), str):
            yield Part("thinking", fields["thinking"])
        elif (url := image_url(fields)) is not None:
            yield Part("image" if _INLINE_IMAGE.fullmatch(url) else "unloaded", url)
        else:
            yield Part("code", pretty(part))
