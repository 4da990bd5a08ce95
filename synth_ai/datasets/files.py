"""Reading a dataset file into checked rows."""

import hashlib
import json
import logging
import math
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synth_ai import jsontext
from synth_ai.datasets.records import RecordError, csv_records, find_header, folded, json_records
from synth_ai.datasets.rows import ONLY_CLUSTER, Dataset, Row, chat_text, excerpt
from synth_ai.errors import DataError
from synth_ai.textfiles import MIB, read_text

log = logging.getLogger(__name__)

MAX_BYTES = 256 * MIB
MAX_ROWS = 1_000_000


def load_dataset(
    path: Path | str,
    *,
    text_field: str = "prompt",
    answer_field: str = "answer",
    cluster_field: str | None = None,
) -> Dataset:
    """Read JSONL, JSON or CSV. Raises DataError with the line and the cause.

    Field names match in any letter case. With no `cluster_field`, `cluster` is used if the file
    has it. To keep only some rows, use `dataclasses.replace(dataset, rows=...)`.
    """
    path = Path(path)
    text = read_text(path, max_bytes=MAX_BYTES).replace("\r\n", "\n").replace("\r", "\n")
    known_fields = {folded(text_field), folded(answer_field), "messages"}
    if _is_json(path, text):
        delimiter, records = None, json_records(text, known_fields)
    else:
        skipped_lines, delimiter = find_header(text, known_fields)
        records = csv_records(text, skipped_lines, delimiter)

    rows: dict[str, Row] = {}
    first_place: dict[bool, str] = {}  # By whether the row names its cluster.
    try:
        for place, values in records:
            if len(rows) == MAX_ROWS:
                raise RecordError(place, f"the file has more than the limit of {MAX_ROWS:,} rows.")
            fields = _Fields(place, values)
            cluster = fields.text(cluster_field or "cluster")
            row = _row(fields, text_field, answer_field, cluster or ONLY_CLUSTER)
            if cluster_field and not cluster:
                raise fields.missing(cluster_field, "--cluster-field")
            first_place.setdefault(bool(cluster), place)
            if len(first_place) == 2:
                cause = f"the row has no cluster, though {first_place[True]} has one."
                raise RecordError(first_place[False], cause)
            if rows.setdefault(row.qid, row) is not row:
                raise _duplicate(fields, row, rows[row.qid])
    except RecordError as error:
        raise DataError(f"{path}, {error}") from None
    if not rows:
        raise DataError(f"{path} has no rows.")
    dataset = Dataset(path, tuple(rows.values()), delimiter)
    _warn_of_twin_clusters(dataset)
    return dataset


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


@dataclass(frozen=True)
class _Fields:
    place: str
    values: dict[str, Any]

    def key(self, name: str) -> str | None:
        if name in self.values:
            return name
        wanted = folded(name)
        keys = [key for key in self.values if folded(key) == wanted]
        if len(keys) > 1:
            raise RecordError(self.place, f"{name!r} could be {keys[0]!r} or {keys[1]!r}.")
        return keys[0] if keys else None

    def get(self, name: str) -> Any:
        key = self.key(name)
        return None if key is None else self.values[key]

    def text(self, name: str) -> str:
        """A single value as text, without the space around it. Empty if it is missing."""
        value = self.get(name)
        if isinstance(value, dict | list):
            raise RecordError(
                self.place, f"{name!r} must be text or a number, not {excerpt(json.dumps(value))}."
            )
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            return ""
        return value.strip() if isinstance(value, str) else json.dumps(value)

    def missing(self, name: str, flag: str) -> RecordError:
        if self.key(name) is not None:
            return RecordError(self.place, f"{name!r} is empty.")
        names = ", ".join(map(excerpt, list(self.values)[:12])) or "none"
        return RecordError(
            self.place,
            f"the row has no {name!r}. Its fields are {names}; {flag} chooses another.",
        )


def _is_json(path: Path, text: str) -> bool:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return False
    return suffix in (".json", ".jsonl", ".ndjson") or text[:1000].lstrip().startswith(("{", "["))


def _row(fields: _Fields, text_field: str, answer_field: str, cluster: str) -> Row:
    prompt, messages = _prompt(fields, text_field)
    answer = fields.text(answer_field)
    if not answer:
        raise fields.missing(answer_field, "--answer-field")
    digest = hashlib.md5(prompt.encode(errors="surrogatepass"), usedforsecurity=False)
    question = fields.get("question")
    return Row(
        qid=fields.text("id") or digest.hexdigest()[:12],
        cluster=cluster,
        prompt=prompt,
        messages=messages,
        question=question if isinstance(question, str) and question.strip() else prompt,
        answer=answer,
        fields=fields.values,
        place=fields.place,
    )


def _prompt(fields: _Fields, text_field: str) -> tuple[str, list[dict[str, Any]] | None]:
    chat = fields.get(text_field)
    if not isinstance(chat, list) and folded(text_field) != "messages":
        if text := fields.text(text_field):
            return chat if isinstance(chat, str) else text, None
        chat = fields.get("messages")
    if not chat:
        raise fields.missing(text_field, "--text-field")
    if isinstance(chat, str):
        try:
            chat = jsontext.loads(chat)
        except ValueError as error:
            raise RecordError(fields.place, f"'messages' is not valid JSON ({error}).") from None
    if not (isinstance(chat, list) and chat and all(map(_is_message, chat))):
        cause = "the messages must be a list of objects, each with a 'role' and a 'content'."
        raise RecordError(fields.place, cause)
    return chat_text(chat), chat


def _is_message(value: Any) -> bool:
    message = jsontext.mapping(value)
    has_content = isinstance(message.get("content"), str | list) or "tool_calls" in message
    return isinstance(message.get("role"), str) and has_content


def _duplicate(fields: _Fields, row: Row, earlier: Row) -> RecordError:
    if fields.text("id"):
        return RecordError(row.place, f"the id {excerpt(row.qid)} is also on {earlier.place}.")
    return RecordError(
        row.place,
        f"the same prompt is on {earlier.place}. Remove one, or give each row an 'id' of its own.",
    )
