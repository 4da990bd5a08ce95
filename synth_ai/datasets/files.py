"""Reading a dataset's files into checked rows."""

import contextlib
import hashlib
import json
import logging
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from synth_ai import jsontext
from synth_ai.datasets.fields import Fields, as_text
from synth_ai.datasets.formats.records import Record, RecordError, folded
from synth_ai.datasets.formats.sources import Reader, home_of
from synth_ai.datasets.multiple_choice import USUAL_FIELDS, with_their_options
from synth_ai.datasets.rows import ONLY_CLUSTER, Dataset, Row, chat_text, excerpt
from synth_ai.datasets.unsent import warn_of_unsent
from synth_ai.errors import DataError

log = logging.getLogger(__name__)

NO_CHOICES = "none"

_LONE_PROMPTS = ("question", "problem", "input")


def load_dataset(
    path: Path | str | Sequence[str],
    *,
    text_field: str | None = None,
    answer_field: str = "answer",
    cluster_field: str | None = None,
    choices_field: Sequence[str] = (),
    answer_form: str | None = None,
    columns: Sequence[str] = (),
    grader: str | None = None,
    is_templated: bool = False,
) -> Dataset:
    """Read one file, or a list of them. Raises DataError with the place and the cause.

    Field names match in any letter case, and those that are not given are looked for under their
    usual names. `grader` is the one that the user named. `is_templated` says that templates make
    all prompts. To keep only some rows, use `dataclasses.replace(dataset, rows=...)`.
    """
    files = str(path) if isinstance(path, Path) else path
    named = (text_field or "prompt", answer_field)
    known = {"messages", *(folded(part) for name in named for part in (name, name.split(".")[0]))}
    reader = Reader(known, known if text_field else {*known, *_LONE_PROMPTS}, columns)
    reader.read(files)
    home, records = home_of(files), reader.records
    if not records:
        raise DataError(f"{home} has no rows.")
    present = {folded(key): key for key in {key for _, values in records for key in values}}
    choices = _choices_fields(home, present, choices_field)
    try:
        for name in choices if choices_field else ():
            _require(records, name, "--choices-field")
        if text_field and is_templated and "messages" not in present:
            _require(records, text_field, "--text-field")
        layout = _Layout(
            text_field or _prompt_field(records[0], present, is_templated),
            answer_field,
            cluster_field or ("cluster" if "cluster" in present else None),
            is_cluster_named=bool(cluster_field),
            has_ids="id" in present,
            is_templated=is_templated,
            has_lists_as_text=reader.delimiter is not None and grader in (None, "text"),
            may_lack_header=reader.delimiter is not None and not (columns or known & {*present}),
        )
        rows = layout.rows(records)
        if choices:
            is_named = bool(choices_field or answer_form)
            rows = with_their_options(
                home, rows, choices, is_named=is_named, answer_form=answer_form, grader=grader
            )
        rows = _with_keys(home, rows, reader.files, layout)
    except RecordError as error:
        raise DataError(f"{home}, {error}") from None
    if answer_form and not any(row.options for row in rows):
        log.warning("--answer-form does nothing, since no options are put to the model.")
    dataset = Dataset(home, tuple(rows), reader.delimiter, layout.text_field)
    _warn_of_twin_clusters(dataset)
    if not is_templated:
        warn_of_unsent(dataset, answer_field, choices)
    return dataset


def _require(records: Sequence[Record], name: str, flag: str) -> None:
    if not any(Fields(*record).has(name) for record in records):
        raise Fields(*records[0]).missing(name, flag)


def _choices_fields(path: Path, present: dict[str, str], named: Sequence[str]) -> Sequence[str]:
    if named:
        return () if list(map(folded, named)) == [NO_CHOICES] else named
    usual = [present[name] for name in USUAL_FIELDS if name in present]
    if len(usual) > 1:
        log.warning("%s has `%s` and `%s`. The first is used; see --choices-field.", path, *usual)
    return usual[:1]


def _prompt_field(first: Record, present: dict[str, str], is_templated: bool) -> str | None:
    if present.keys() & {"prompt", "messages"}:
        return "prompt"
    lone = [present[name] for name in _LONE_PROMPTS if name in present]
    if is_templated:
        return lone[0] if len(lone) == 1 and isinstance(first[1].get(lone[0]), str) else None
    if len(lone) != 1:
        return "prompt"
    log.info("Taking `%s` as the prompt. --text-field or --template chooses another.", lone[0])
    return lone[0]


@dataclass(frozen=True)
class _Layout:
    """Which field is what."""

    text_field: str | None
    answer_field: str
    cluster_field: str | None
    is_cluster_named: bool
    has_ids: bool
    is_templated: bool
    has_lists_as_text: bool  # A CSV cell can hold a list only as JSON text.
    may_lack_header: bool

    def rows(self, records: Sequence[Record]) -> list[Row]:
        """A row with no id has no `qid` yet."""
        rows = []
        first_place: dict[bool, str] = {}  # By whether the row names its cluster.
        for place, values in records:
            fields = Fields(place, values)
            cluster = fields.text(self.cluster_field) if self.cluster_field else ""
            rows.append(self._row(fields, cluster or ONLY_CLUSTER))
            if self.is_cluster_named and not cluster:
                raise fields.missing(str(self.cluster_field), "--cluster-field")
            first_place.setdefault(bool(cluster), place)
            if len(first_place) == 2:
                cause = f"the row has no cluster, though {first_place[True]} has one."
                raise RecordError(first_place[False], cause)
        return rows

    def all_that_is_asked(self, values: dict[str, Any]) -> str:
        """For a row that no one field tells from the others."""
        left_out = {folded(name or "") for name in (self.answer_field, self.cluster_field)}
        kept = {folded(key): value for key, value in values.items()}
        texts = {key: as_text(value) for key, value in kept.items() if key not in left_out}
        return json.dumps({key: text for key, text in texts.items() if text}, sort_keys=True)

    def _row(self, fields: Fields, cluster: str) -> Row:
        prompt, messages = self._prompt(fields)
        answer, golds = self._answer(fields)
        question = fields.get("question")
        return Row(
            qid=fields.text("id") if self.has_ids else "",
            cluster=cluster,
            prompt=prompt,
            messages=messages,
            question=question if isinstance(question, str) and question.strip() else prompt,
            answer=answer,
            fields=fields.values,
            place=fields.place,
            identity=prompt or self.all_that_is_asked(fields.values),
            golds=golds,
        )

    def _prompt(self, fields: Fields) -> tuple[str, list[dict[str, Any]] | None]:
        if (name := self.text_field) is None:
            return "", None
        chat = fields.get(name)
        if not isinstance(chat, list) and folded(name) != "messages":
            if text := fields.text(name):
                return chat if isinstance(chat, str) else text, None
            chat = fields.get("messages")
        if not chat and self.is_templated:
            return "", None
        if not chat:
            advice = self._advice or " --template builds the prompt from several."
            raise fields.missing(name, "--text-field", advice)
        if isinstance(chat, str):
            try:
                chat = jsontext.loads(chat)
            except ValueError as error:
                cause = f"'messages' is not valid JSON ({error})."
                raise RecordError(fields.place, cause) from None
        if not (isinstance(chat, list) and chat and all(map(_is_message, chat))):
            cause = "the messages must be a list of objects, each with a 'role' and a 'content'."
            raise RecordError(fields.place, cause)
        return chat_text(chat), chat

    def _answer(self, fields: Fields) -> tuple[str, tuple[str, ...]]:
        value = fields.get(self.answer_field)
        if golds := _list_of_golds(value):
            return golds[0] if len(golds) == 1 else json.dumps(golds, ensure_ascii=False), golds
        answer = "" if value == [] else fields.text(self.answer_field)
        if not answer:
            raise fields.missing(self.answer_field, "--answer-field", self._advice)
        if self.has_lists_as_text and answer.startswith('["'):
            with contextlib.suppress(ValueError):
                return answer, (answer, *_list_of_golds(jsontext.loads(answer)))
        return answer, (answer,)

    @property
    def _advice(self) -> str:
        return " If the file has no header, name its --columns." * self.may_lack_header


def _list_of_golds(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or any(isinstance(item, dict | list) for item in value):
        return ()
    return tuple(dict.fromkeys(filter(None, map(as_text, value))))


def _is_message(value: Any) -> bool:
    message = jsontext.mapping(value)
    has_content = isinstance(message.get("content"), str | list) or "tool_calls" in message
    return isinstance(message.get("role"), str) and has_content


def _with_keys(path: Path, rows: list[Row], files: Sequence[str], layout: _Layout) -> list[Row]:
    """Each row with a `qid` of its own."""
    if layout.is_templated:
        alike = Counter(row.identity for row in rows if not row.qid)
        rows = [
            replace(row, identity=layout.all_that_is_asked(row.fields))
            if not row.qid and alike[row.identity] > 1
            else row
            for row in rows
        ]
    keys = [row.qid or _digest(row.identity) for row in rows]
    if files and len(set(zip(files, keys, strict=True))) > len(set(keys)):
        _warn_of_shared_questions(path, rows, files)
        keys = [f"{file}/{key}" for file, key in zip(files, keys, strict=True)]
    by_key: dict[str, Row] = {}
    copies = Counter[str]()
    for key, row in zip(keys, rows, strict=True):
        if earlier := by_key.get(key):
            if row.qid or not row.options:
                raise _duplicate(row, earlier)
            if not copies:
                message = "%s, %s: the same question is on %s. Every copy is asked, and counts."
                log.warning(message, path, row.place, earlier.place)
            copies[key] += 1  # MMLU is published so, and its scores count them all.
            key = f"{key}-{copies[key] + 1}"
        by_key[key] = row if row.qid == key else row.with_qid(key)
    return list(by_key.values())


def _digest(text: str) -> str:
    return hashlib.md5(text.encode(errors="surrogatepass"), usedforsecurity=False).hexdigest()[:12]


def _duplicate(row: Row, earlier: Row) -> RecordError:
    if row.qid:
        return RecordError(row.place, f"the id {excerpt(row.qid)} is also on {earlier.place}.")
    return RecordError(
        row.place,
        f"the same prompt is on {earlier.place}. Remove one, or give each row an 'id' of its own. "
        "If the rest of the question is in another field, send both with --template.",
    )


def _warn_of_shared_questions(path: Path, rows: Sequence[Row], files: Sequence[str]) -> None:
    seen: dict[str, tuple[str, Row]] = {}
    for file, row in zip(files, rows, strict=True):
        other_file, earlier = seen.setdefault(row.identity, (file, row))
        if other_file != file:
            message = "%s: the question of %s is also on %s. Every copy is asked, and counts."
            log.warning(message, path, earlier.place, row.place)
            return


def _warn_of_twin_clusters(dataset: Dataset) -> None:
    seen: dict[str, Row] = {}
    for name, (row, *_) in dataset.clusters.items():
        twin = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), row)
        if twin is not row:
            log.warning(
                "%s: %a on %s and %a on %s count as two clusters. If that is a slip, mend it.",
                *(dataset.path, twin.cluster[:60], twin.place, name[:60], row.place),
            )
            return
