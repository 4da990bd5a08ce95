"""Deciding which rows are multiple choice, and putting their options into their prompts."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from synth_ai.datasets.fields import Fields
from synth_ai.datasets.formats.records import RecordError
from synth_ai.datasets.options import (
    Options,
    gold_letters,
    holds_lettered,
    holds_numbered,
    is_an_option,
    is_letter,
    listed,
    mentions_all,
    names_an_option,
    read_options,
    shows_letters,
    with_options,
)
from synth_ai.datasets.rows import Row, chat_text
from synth_ai.jsontext import mapping, sequence

log = logging.getLogger(__name__)

USUAL_FIELDS = ("choices", "options")

_WAY_OUT = " To send no options, pass --choices-field none."
_TOO_MANY_FOR_CHANCE = 20
_SMALL_INDEX = re.compile(r"\d(\.0)?")


def with_their_options(
    path: Path,
    rows: list[Row],
    names: Sequence[str],
    *,
    is_named: bool,
    answer_form: str | None,
    grader: str | None,
) -> list[Row]:
    """`is_named` says that the user chose the fields. Raises RecordError.

    A field that was only found by its name may mean something else, and is then left alone.
    """
    found, faults = _read(rows, names)
    offered = [(rows[index], options) for index, options in found.items()]
    has_letters = all(is_letter(row.answer) for row in rows)
    if not has_letters and not faults and all(_stands_alone(*each) for each in offered):
        return rows
    if not is_named and (reason := _reason_to_leave(rows, offered, grader, has_letters)):
        if not all(shows_letters(_asked(row)) for row in rows):
            log.warning("%s: `%s` is not sent to the model, since %s.", path, names[0], reason)
        return rows
    try:
        if faults:
            raise faults[0]
        for row, _ in offered:
            if len(row.golds) > 1:
                raise RecordError(row.place, "only one of the options can be the answer.")
        questions = [(row.place, row.golds[0], options) for row, options in offered]
        letters = gold_letters(questions, answer_form) if questions else []
    except RecordError as error:
        if is_named:
            raise
        if has_letters and all(shows_letters(_asked(row)) for row in rows):
            return rows
        raise RecordError(error.place, error.cause + _WAY_OUT) from None
    if len(letters) >= _TOO_MANY_FOR_CHANCE and len({right[0] for right in letters}) == 1:
        log.warning(
            "%s: the right option is always %s, so a model that favours that letter scores high. "
            "Shuffle the options in the file.",
            *(path, letters[0][0]),
        )
    others = (row for index, row in enumerate(rows) if index not in found)
    if found and (bare := [row for row in others if not shows_letters(_asked(row))]):
        log.warning(
            "%s, %s: the row has no options, and is graded on a letter all the same (%s in all).",
            *(path, bare[0].place, f"{len(bare):,}"),
        )
    rows = list(rows)
    for (index, options), right in zip(found.items(), letters, strict=True):
        rows[index] = _as_choice(rows[index], options.texts, right)
    return rows


def _read(
    rows: Sequence[Row], names: Sequence[str]
) -> tuple[dict[int, Options], list[RecordError]]:
    found, faults = {}, []
    for index, row in enumerate(rows):
        fields = Fields(row.place, row.fields)
        try:
            if len(names) == 1:
                options = read_options(fields.get(names[0]))
            else:
                options = read_options(list(map(fields.get, names)), names)
        except ValueError as error:
            faults.append(RecordError(row.place, f"in {','.join(names)!r}, {error}."))
        else:
            if options:
                found[index] = options
    return found, faults


def _stands_alone(row: Row, options: Options) -> bool:
    """Whether the prompt offers its options without letters, and the gold answers that."""
    asked = _asked(row)
    if mentions_all(asked, options.texts) and is_an_option(row.answer, options):
        return not holds_lettered(asked, options.texts)
    return row.answer.isdecimal() and holds_numbered(asked, options.texts)


def _reason_to_leave(
    rows: Sequence[Row], offered: list[tuple[Row, Options]], grader: str | None, has_letters: bool
) -> str | None:
    if has_letters:
        return None
    if grader not in (None, "choice"):
        return f"the grader is `{grader}`. --grader choice asks for an option's letter"
    if any(names_an_option(gold, options) for row, options in offered for gold in row.golds):
        return None
    if all(_SMALL_INDEX.fullmatch(row.answer) for row in rows):
        return None
    return "no answer is among from 2 to 26 options there"


def _as_choice(row: Row, options: dict[str, str], right: str) -> Row:
    if holds_lettered(_asked(row), options):
        return replace(row, options=options, golds=tuple(right))
    messages, identity = row.messages, f"{row.identity}\n\n{listed(options)}"
    if messages:
        messages = _chat_with_options(messages, options)
        prompt = chat_text(messages)
    else:
        prompt = row.prompt and with_options(row.prompt, options)
    return Row(
        *(row.qid, row.cluster, prompt, messages, row.question, right[0], row.fields, row.place),
        *(identity, tuple(right), options),
    )


def _chat_with_options(chat: list[dict[str, Any]], options: dict[str, str]) -> list[dict[str, Any]]:
    turns = [place for place, message in enumerate(chat) if message["role"] == "user"]
    if not turns:
        return [*chat, {"role": "user", "content": with_options("", options)}]
    content = chat[turns[-1]].get("content") or ""
    if isinstance(content, str):
        content = with_options(content, options)
    else:
        content = [*content, {"type": "text", "text": with_options("", options)}]
    return [*chat[: turns[-1]], chat[turns[-1]] | {"content": content}, *chat[turns[-1] + 1 :]]


def _asked(row: Row) -> str:
    return sent_text(row.messages) if row.messages else row.prompt


def sent_text(messages: list[dict[str, Any]]) -> str:
    contents = [message.get("content") for message in messages]
    parts = [mapping(part).get("text") for content in contents for part in sequence(content)]
    return "\n".join(text for text in (*contents, *parts) if isinstance(text, str))
