"""Searching what a reader sees of each rollout, in any case and script."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from sqlalchemy import Connection

from synth_ai import jsontext
from synth_ai.jsontext import mapping, sequence
from synth_ai.report.commands import SANDBOX, command_message
from synth_ai.report.plain import cause
from synth_ai.report.rollouts import steps_of
from synth_ai.store import texts
from synth_ai.store.record import Run
from synth_ai.targets.replies import Reply

_BEFORE, _AFTER = 24, 120  # Characters on either side of a match.
_INLINE_DATA = re.compile(r"data:[\w/+.-]*;base64,[A-Za-z0-9+/=]*")
# What holds a message together, in any dialect, and is no part of what was said.
_STRUCTURE = {
    *("role", "type", "id", "tool_call_id", "call_id", "tool_use_id", "status", "index"),
    *("is_error", "image_url", "detail", "source", "input_audio", "file_data", "cache_control"),
    *("signature", "encrypted_content"),
}
# Without one of these keys, a reply's prompt and completion are among its messages.
_STATING = {"trajectories", "prompt", "completion"}


class Passage(NamedTuple):
    place: str  # Whose words, or which part of the page.
    text: str


class Excerpt(NamedTuple):
    place: str
    before: str
    match: str
    after: str


class Search:
    def __init__(self, text: str) -> None:
        wanted = _folded(text)
        self._pattern = re.compile(r"\s+".join(map(re.escape, wanted.split())))
        self._words = re.findall(r"\w+", wanted)

    def positions(self, connection: Connection, run: Run) -> set[int]:
        return {position for position, _ in self._first_passages(connection, run, None)}

    def excerpts(self, connection: Connection, run: Run, among: list[int]) -> dict[int, Excerpt]:
        found = self._first_passages(connection, run, among)
        return {position: self._excerpt(passage) for position, passage in found}

    def _first_passages(
        self, connection: Connection, run: Run, among: texts.Among
    ) -> Iterator[tuple[int, Passage]]:
        """One for each rollout that has any."""
        found = set()
        for position, passages in self._candidates(connection, run, among):
            if position not in found and (passage := self._first_of(passages)):
                found.add(position)
                yield position, passage

    def _candidates(
        self, connection: Connection, run: Run, among: texts.Among
    ) -> Iterator[tuple[int, Iterable[tuple[str, str]]]]:
        """JSON is parsed only if it may hold the text, and only once its passages are asked for."""
        may_hold, run_id = self._may_hold, run.id
        tasks = {
            seed: passage
            for seed, fields in texts.tasks(connection, run_id, among)
            if may_hold(fields) and (passage := self._first_of(_of_task(fields)))
        }
        for position, seed, kind, error, reply in texts.replies(connection, run_id, among):
            if error:
                yield position, [("error", cause(kind or "", error))]
            if reply and may_hold(reply):
                yield position, _of_reply(reply)
            if seed in tasks:
                yield position, [tasks[seed]]
        for position, request, answer in texts.calls(connection, run_id, among):
            if may_hold(request) or (answer and may_hold(answer)):
                yield position, _of_call(request, answer)
        for judge in run.judges:
            for position, said in texts.judgements(connection, run_id, judge, among):
                if self._pattern.search(_folded(said)):
                    yield position, [(judge, said)]
        for position, kind, error, detail in texts.failed_attempts(connection, run_id, among):
            yield position, [("attempt", cause(kind, error or "")), ("attempt", detail or "")]

    def _may_hold(self, stored: str) -> bool:
        """JSON spells letters and digits as they are, or else with `\\u`."""
        folded = _folded(stored)
        return all(map(folded.__contains__, self._words)) or ("\\" in folded and "\\u" in folded)

    def _first_of(self, passages: Iterable[tuple[str, str]]) -> Passage | None:
        for place, text in passages:
            text = _INLINE_DATA.sub(" ", text) if ";base64," in text else text
            if self._pattern.search(_folded(text)):
                return Passage(place, text)
        return None

    def _excerpt(self, passage: Passage) -> Excerpt:
        text = unicodedata.normalize("NFC", passage.text)
        match = self._pattern.search(folded := _folded(text))
        start, end = match.span() if match else (0, 0)
        if len(folded) != len(text):  # As where ß has become ss.
            ends = list(accumulate(len(_folded(letter)) for letter in text))
            start, end = bisect_right(ends, start), bisect_left(ends, end) + 1
        before = "…" * (start > _BEFORE) + text[max(start - _BEFORE, 0) : start]
        return Excerpt(passage.place, before, text[start:end], text[end : end + _AFTER])


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", text).replace("İ", "i").casefold()


def _of_task(stored: str) -> Iterator[tuple[str, str]]:
    return (("task", text) for text in _values(jsontext.loads(stored)))


def _of_reply(stored: str) -> Iterator[tuple[str, str]]:
    reply = Reply.parse(stored)
    yield from _of_messages(reply.messages)
    for command in reply.commands:
        yield SANDBOX, command_message(command)["content"]
    for step in steps_of(reply) if reply.steps else ():
        called = [(call.name, call.arguments) for call in step.calls]
        yield from (("step", text) for text in _values([step.observation, step.action, called]))
    fields = {"task": reply.task, "info": reply.info}
    if not _STATING.isdisjoint(reply.data):
        fields = {"prompt": reply.prompt, "completion": reply.completion, **fields}
    for place, value in fields.items():
        if value is not None:
            yield from ((place, text) for text in _values(value))


def _of_call(request: str, answer: str | None) -> Iterator[tuple[str, str]]:
    yield from _of_messages(sequence(jsontext.loads(request).get("added")))
    if answer:
        said = jsontext.loads(answer)
        yield from _of_messages([{**said["message"], "reasoning": said["reasoning"]}])


def _of_messages(messages: Iterable[Any]) -> Iterator[tuple[str, str]]:
    for message in map(mapping, messages):
        role, content = str(message.get("role") or "call"), message.get("content")
        if len(message) == 2 and isinstance(content, str) and "\\" not in content:
            yield role, content
        else:
            yield from ((role, text) for text in _values(message, _STRUCTURE))


def _values(value: Any, left_out: Container[str] = ()) -> Iterator[str]:
    """Without their keys. JSON in a text, such as a tool's arguments, loses its escapes."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in left_out:
                yield from _values(item, () if key in ("input", "arguments") else left_out)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _values(item, left_out)
    elif isinstance(value, str):
        yield from _unescaped(value)
    elif value is not None:
        yield jsontext.dumps(value)


def _unescaped(text: str) -> Iterator[str]:
    try:
        is_escaped = "\\" in text and text.lstrip().startswith(("{", "["))
        yield from _values(jsontext.loads(text)) if is_escaped else [text]
    except ValueError:
        yield text
