"""What identifies a sample, in the same way for a task that is run and a log that is read."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol

from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessage

from synth_ai import jsontext
from synth_ai.task._tasks import task_hash
from synth_ai.task.json import to_jsonable

OWN_SPLIT = "default"  # Every run has a split, and this one leaves the choice to the task.
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"


class Question(Protocol):
    """A sample, before or after it has run."""

    input: str | list[ChatMessage]
    choices: list[str] | None
    target: str | list[str]


def gist(sample: Question) -> str:
    """A hash of what is asked and what is right, in whatever order the choices come."""
    asked: Any = sample.input
    if not isinstance(asked, str):
        asked = [[message.role, message.text] for message in asked]
    return jsontext.fingerprint([asked, sorted(sample.choices or ()), right_answers(sample)])


def right_answers(sample: Question) -> list[str]:
    """With each choice's text in place of its letter."""
    by_letter = dict(zip(_LETTERS, sample.choices or (), strict=False))
    targets = [sample.target] if isinstance(sample.target, str) else sample.target
    return sorted(by_letter.get(target, target) for target in targets)


def parts(sample: Sample) -> dict[str, str]:
    """A hash of each field that bears on the result. Messages get new ids with every load."""
    fields = sample.model_dump(include={"choices", "target", "files", "setup"})
    fields["metadata"], fields["input"] = sample.metadata, sample.input
    if not isinstance(sample.input, str):
        fields["input"] = [message.model_dump(exclude={"id"}) for message in sample.input]
    return {name: task_hash(value) for name, value in fields.items()}


def keys_by_content(gists: Sequence[str]) -> list[str]:
    """For samples whose only id is their place after a shuffle. Copies are numbered."""
    seen, keys = Counter[str](), []
    for each in gists:
        seen[each] += 1
        keys.append(each if seen[each] == 1 else f"{each}-{seen[each]}")
    return keys


def in_order(key: str) -> tuple[list[str | int], str]:
    """Sorts `q2` before `q10`."""
    pieces = re.split(r"([0-9]{1,18})", key)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], key


def with_settled_choices(sample: Sample) -> Sample:
    """Its choices in an order that looks random and is always the same."""
    old, salt = sample.choices or [], gist(sample)
    targets = [sample.target] if isinstance(sample.target, str) else sample.target
    if not (1 < len(old) <= len(_LETTERS) and set(targets) <= set(_LETTERS[: len(old)])):
        return sample
    order = sorted(
        range(len(old)),
        key=lambda at: (jsontext.fingerprint([salt, old[at]]), _LETTERS[at] in targets),
    )
    moved = sorted(_LETTERS[order.index(_LETTERS.index(target))] for target in targets)
    target = moved[0] if isinstance(sample.target, str) else moved
    return sample.model_copy(update={"choices": [old[at] for at in order], "target": target})


def as_task(sample: Question, sample_id: Any, metadata: dict[str, Any] | None) -> dict[str, Any]:
    """What filters, groups and judges see. The sample's metadata beats our own names."""
    own = {"id": sample_id, "input": prompt_of(sample), "target": sample.target}
    choices = {"choices": sample.choices} if sample.choices else {}
    return {**own, **choices, **to_jsonable(metadata or {})}


def prompt_of(sample: Question) -> str:
    if isinstance(sample.input, str):
        return sample.input
    asked = [message for message in sample.input if message.role == "user"] or sample.input
    return asked[-1].text if asked else ""
