"""Pointing out fields that look like part of the question, and that the model will not see."""

import logging
import re
from collections.abc import Collection

from synth_ai.datasets.fields import leaves
from synth_ai.datasets.formats.records import folded
from synth_ai.datasets.multiple_choice import sent_text
from synth_ai.datasets.rows import Dataset, Row

log = logging.getLogger(__name__)

_ROWS_SAMPLED = 200
_PARTS = frozenset(
    {
        *("body", "passage", "context", "story", "paragraph", "article", "premise", "hypothesis"),
        *("instruction", "input", "problem", "question", "stem", "table", "ctx"),
    }
)
_OPTION = re.compile(
    r"(?:option|choice|op|ending|sol|distractor|(?:incorrect[ _])?answer)[ _]?[a-j\d]"
    r"|endings|candidates"
)
_IMAGE = re.compile(r"(?:image|figure)s?(?:_?\d)?(?:\.bytes)?")


def warn_of_unsent(dataset: Dataset, answer_field: str, choices: Collection[str]) -> None:
    """For a dataset that is sent with no template."""
    # Beside a `prompt`, a `question` is only what reports show in its place.
    taken = {folded(answer_field), *map(folded, choices)}
    taken |= {"question"} if folded(dataset.text_field or "") in ("prompt", "messages") else set()
    parts: dict[str, None] = {}
    options: dict[str, None] = {}
    images: dict[str, None] = {}
    for row in dataset.rows[:: max(len(dataset.rows) // _ROWS_SAMPLED, 1)]:
        sent = _words(sent_text(row.chat()))
        offered: dict[str, object] = {}
        for name, value in leaves(row.fields):
            key = folded(name)
            if key in taken or key == folded(dataset.text_field or ""):
                continue
            if _IMAGE.fullmatch(key) and not row.messages:
                images[name.partition(".")[0]] = None
            elif key.rpartition(".")[2] in _PARTS and not _is_in(value, sent):
                parts[name] = None
            elif _is_option(key, row):
                offered[name.removesuffix(".text")] = value
        are_several = len(offered) > 1 or any(isinstance(each, list) for each in offered.values())
        if are_several and not _is_in(list(offered.values()), sent):
            options |= dict.fromkeys(offered)
    if parts:
        names = [*parts, dataset.text_field or "prompt"]
        log.warning(
            "%s: %s like part of the question, and the model will not see it. To send it, pass "
            "a template such as --template '%s'.",
            *(dataset.path, _look(parts), " ".join(map(_placeholder, names))),
        )
    if options:
        are_all_wrong = all(folded(name).startswith(("incorrect", "distr")) for name in options)
        log.warning(
            "%s: %s like the options, and the model will not see them. To send them, pass "
            "--choices-field '%s'.",
            *(dataset.path, _look(options), ",".join([*[answer_field] * are_all_wrong, *options])),
        )
    if images:
        log.warning(
            "%s: %s like an image, and the model will not see it. Only `messages` can carry one.",
            *(dataset.path, _look(images)),
        )


def _is_option(key: str, row: Row) -> bool:
    if row.options:
        return False
    is_lettered = len(row.answer) == 1 and len(key) == 1 and key in "abcdefghij"
    is_nested = key.removesuffix(".text").endswith((".choices", ".options"))
    return is_lettered or is_nested or bool(_OPTION.fullmatch(key))


def _is_in(value: object, sent: str) -> bool:
    if isinstance(value, list):
        return all(_is_in(item, sent) for item in value)
    return value is None or _words(str(value)) in sent


def _words(text: str) -> str:
    return " ".join(text.split())


def _look(names: Collection[str]) -> str:
    return ", ".join(f"`{name[:60]}`" for name in names) + (" look" if len(names) > 1 else " looks")


def _placeholder(name: str) -> str:
    is_plain = all(part.isidentifier() for part in name.split("."))
    return f"{{{{ {name} }}}}" if is_plain else f'{{{{ row["{name}"] }}}}'
