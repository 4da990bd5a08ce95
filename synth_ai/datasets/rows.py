"""A dataset once it is read and checked."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from synth_ai.jsontext import fingerprint

# The cluster of every row in a file that names none.
ONLY_CLUSTER = "0"


@dataclass(frozen=True, slots=True)
class Row:
    """One question."""

    qid: str
    cluster: str
    # The text to send, or the canonical JSON of `messages`. Empty if only a template gives one.
    prompt: str
    messages: list[dict[str, Any]] | None
    # The row's `question`, else its prompt.
    question: str
    # The gold answer as the file has it, any `#### 18` working included, or the letter that we
    # gave its option.
    answer: str
    # Every field of the row, under the file's own names.
    fields: dict[str, Any]
    # Where the row is, for messages: "line 3".
    place: str
    # What is asked, whatever a template or our request for a letter makes of it.
    identity: str
    # The answers that are right.
    golds: tuple[str, ...]
    # The text of each option, by its letter.
    options: dict[str, str] | None = None

    def with_qid(self, qid: str) -> "Row":
        """`dataclasses.replace` takes three times as long, which shows on a large file."""
        return Row(
            *(qid, self.cluster, self.prompt, self.messages, self.question, self.answer),
            *(self.fields, self.place, self.identity, self.golds, self.options),
        )

    def chat(self) -> list[dict[str, Any]]:
        """The messages of a chat request for this row."""
        return self.messages or [{"role": "user", "content": self.prompt}]


@dataclass(frozen=True)
class Dataset:
    """At least one row, in the file's order, each with a `qid` of its own."""

    # The file, or the folder that holds them all.
    path: Path
    rows: tuple[Row, ...]
    # What separates a CSV file's cells. None for JSON.
    delimiter: str | None = None
    # The field that was taken for the prompt.
    text_field: str | None = None

    @cached_property
    def hash(self) -> str:
        """Covers each row's qid, cluster, prompt and answer, but not their order or format."""
        parts = ([row.qid, row.cluster, row.identity, row.answer] for row in self.rows)
        return fingerprint(sorted(map(fingerprint, parts)))

    @cached_property
    def clusters(self) -> dict[str, list[Row]]:
        """The rows of each cluster. Names are sorted, with "2" before "10"."""
        names = sorted({row.cluster for row in self.rows}, key=_numbers_first)
        groups: dict[str, list[Row]] = {name: [] for name in names}
        for row in self.rows:
            groups[row.cluster].append(row)
        return groups


def chat_text(messages: list[dict[str, Any]]) -> str:
    """The canonical JSON that stands for a chat's prompt."""
    return json.dumps(messages, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def excerpt(text: str) -> str:
    """A user's text, short and quoted, for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _numbers_first(name: str) -> tuple[bool, int, str]:
    return (False, len(name), name) if name.isdecimal() else (True, 0, name)
