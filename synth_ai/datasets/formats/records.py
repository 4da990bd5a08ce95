"""Splitting JSONL, JSON and CSV text into records, each with the place where it starts."""

import csv
import io
import itertools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from synth_ai.datasets.rows import excerpt
from synth_ai.jsontext import MAX_DEPTH, is_too_deep

Record = tuple[str, dict[str, Any]]

_DELIMITERS = ",;\t|"
# A title or Excel's `sep=;` may stand above the header.
_HEADER_SEARCH_LINES = 20
_SAMPLE_CHARACTERS = 100_000
_SPACE = re.compile(r"[\s\ufeff]*")
_decoder = json.JSONDecoder(parse_constant=lambda _: None)


class RecordError(Exception):
    """What is wrong at one place in a file."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(f"{place}: {cause}")
        self.place, self.cause = place, cause


def folded(name: str) -> str:
    """A field's name as it is compared."""
    return name.strip().casefold()


def json_records(text: str, known_fields: Collection[str]) -> Iterator[Record]:
    """Objects one after another, in an array, or in the only array of one wrapping object."""
    values = _json_values(text)
    start = list(itertools.islice(values, 2))
    if len(start) == 1 and (rows := _wrapped_rows(start[0][1], known_fields)):
        start = [(f"row {number}", row) for number, row in enumerate(rows, 1)]
    for place, value in itertools.chain(start, values):
        if not isinstance(value, dict):
            found = excerpt(json.dumps(value))
            raise RecordError(place, f"a row must be a JSON object, not {found}.")
        yield place, value


def find_header(text: str, known_fields: Collection[str]) -> tuple[int, str]:
    """How many lines precede a CSV header, and its delimiter: those that show the most fields."""
    lines = text.split("\n", _HEADER_SEARCH_LINES)[:_HEADER_SEARCH_LINES]

    def merit(option: tuple[int, str]) -> tuple[int, bool, int, int]:
        index, delimiter = option
        cells = [folded(cell.strip(' "')) for cell in lines[index].split(delimiter)]
        return len(set(cells) & set(known_fields)), any(cells), -index, len(cells)

    return max(itertools.product(range(len(lines)), _DELIMITERS), key=merit)


def find_first_row(text: str, width: int) -> tuple[int, str]:
    """The same for a file with no header: the delimiter under which most rows are this wide."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    blank_lines = text.count("\n", 0, len(text) - len(text.lstrip()))
    start = text[:_SAMPLE_CHARACTERS].lstrip()

    def merit(delimiter: str) -> tuple[int, int]:
        rows = csv.reader(io.StringIO(start), delimiter=delimiter)
        widths = [len(cells) for cells in itertools.islice(rows, _HEADER_SEARCH_LINES)]
        return widths.count(width), sum(each > 1 for each in widths)

    return blank_lines + text.startswith("sep="), max(_DELIMITERS, key=merit)


def csv_records(
    text: str, skipped_lines: int, delimiter: str, columns: Sequence[str] = ()
) -> Iterator[Record]:
    """The rows under the header, less the blank ones. `columns` stands in for a header."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = itertools.islice(io.StringIO(text), skipped_lines, None)
    first = next(lines, "")
    reader = csv.reader(
        itertools.chain([first], lines),
        delimiter=delimiter,
        skipinitialspace=_is_spaced(first, delimiter) if columns else f"{delimiter} " in first,
        strict=True,
    )
    header = _checked_header("--columns", list(columns))
    names = list(map(folded, columns))
    while True:
        place = f"line {skipped_lines + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise RecordError(
                place,
                f"a quoted cell is not closed properly ({error})."
                " Put the whole cell in quotes, and double each quote inside it.",
            ) from None
        if cells is None:
            return
        if not header:
            header = _checked_header(place, cells)
        elif not "".join(cells).strip() or [cell.strip() for cell in cells] == header:
            continue
        elif not columns:
            yield place, _named_cells(place, header, cells, delimiter)
        elif len(cells) < len(columns) or "".join(cells[len(columns) :]).strip():
            # With no header to go by, a missing cell would shift the others unseen.
            cause = f"the row has {len(cells)} cells but --columns names {len(columns)}."
            raise RecordError(place, cause)
        elif list(map(folded, cells)) != names:
            yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _is_spaced(line: str, delimiter: str) -> bool:
    return 0 < line.count(delimiter) == line.count(f"{delimiter} ")


def _checked_header(place: str, cells: list[str]) -> list[str]:
    header = [cell.strip() for cell in cells]
    seen: set[str] = set()
    for name in filter(None, header):
        if name in seen:
            raise RecordError(place, f"two columns are named {excerpt(name)}.")
        seen.add(name)
    return header


def _named_cells(place: str, header: list[str], cells: list[str], delimiter: str) -> dict[str, str]:
    width = len(header)
    while width and not header[width - 1]:
        width -= 1
    if "".join(cells[width:]).strip():
        raise RecordError(
            place,
            f"the row has {len(cells)} cells but the header names {width}."
            f" Put quotes around a cell that holds {delimiter!r}.",
        )
    pairs = itertools.zip_longest(header, cells, fillvalue="")
    return {name: cell for name, cell in pairs if name}


def _json_values(text: str) -> Iterator[tuple[str, Any]]:
    """Each top-level value, or each item of a top-level array."""
    line, counted, position, in_array = 1, 0, 0, False
    while (position := _after_space(text, position)) < len(text):
        line += text.count("\n", counted, position)
        counted = position
        if text[position] == ("]" if in_array else "["):
            in_array, position = not in_array, position + 1
            continue
        value, position = _json_value(text, position, line)
        yield f"line {line}", value
        position = _after_space(text, position)
        position += text.startswith(",", position)
    if in_array:
        raise RecordError(f"line {line}", "the file ends before its array is closed.")


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _json_value(text: str, start: int, line: int) -> tuple[Any, int]:
    too_deep = f"the row is nested more than {MAX_DEPTH} levels deep."
    try:
        value, end = _decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        raise RecordError(f"line {line}", f"not valid JSON ({cause}).") from None
    except ValueError:
        raise RecordError(f"line {line}", "a number has too many digits.") from None
    except RecursionError:
        raise RecordError(f"line {line}", too_deep) from None
    if is_too_deep(value, MAX_DEPTH):
        raise RecordError(f"line {line}", too_deep)
    return value, end


def _wrapped_rows(value: Any, known_fields: Collection[str]) -> list[Any] | None:
    if not isinstance(value, dict) or any(folded(name) in known_fields for name in value):
        return None
    arrays = [v for v in value.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    return arrays[0] if len(arrays) == 1 else None
