"""Finding a dataset's files, and reading them all within one limit."""

import glob
import gzip
import io
import logging
import os
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from synth_ai.datasets.formats import parquet
from synth_ai.datasets.formats.records import (
    Record,
    RecordError,
    csv_records,
    find_first_row,
    find_header,
    json_records,
)
from synth_ai.errors import ConfigError, DataError
from synth_ai.textfiles import MIB, decode, read_bytes

log = logging.getLogger(__name__)

MAX_BYTES = 256 * MIB
MAX_ROWS = 1_000_000
FILE_FIELD = "file"

_CSV, _JSON = (".csv", ".tsv"), (".json", ".jsonl", ".ndjson")
_SUFFIXES = (*_CSV, *_JSON, ".parquet")
_GZIP_MAGIC = b"\x1f\x8b"
_NAMES_LISTED = 5


def find_files(written: str | Sequence[str]) -> str | list[str]:
    """The one file that is named, or else a list: of several, of a folder's or of a pattern's."""
    names = [written] if isinstance(written, str) else written
    paths = [Path(name).expanduser().absolute() for name in names]
    files = [file for path in paths for file in _files_at(path)]
    if isinstance(written, str) and files == paths:
        return str(files[0])
    if len(set(map(os.path.abspath, files))) < len(files):
        twice = next(f for f in files if sum(os.path.samefile(f, other) for other in files) > 1)
        raise ConfigError(f"The dataset names {twice} twice.")
    return list(map(str, files))


def home_of(files: str | Sequence[str]) -> Path:
    """What stands for the dataset in messages: its file, or the folder that holds them all."""
    if isinstance(files, str):
        return Path(files)
    return Path(os.path.commonpath([os.path.dirname(os.path.abspath(file)) for file in files]))


def stem_of(path: Path) -> str:
    return _unzipped(path).stem


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        entries = sorted(each for each in path.iterdir() if not each.name.startswith("."))
        files = [e for e in entries if e.is_file() and _unzipped(e).suffix.lower() in _SUFFIXES]
        # Folders below often hold other splits, which must not be mixed in.
        advice = f"For files in folders below it, pass a pattern such as '{path}/*/test*'."
        if not files:
            raise DataError(f"{path} holds no {', '.join(_SUFFIXES)} or gzipped file. {advice}")
        if any(entry.is_dir() for entry in entries):
            log.warning("Only the files directly in %s are read. %s", path, advice)
        return files
    if path.exists() or "*" not in str(path):
        return [path]
    pattern = str(path).replace("[", "[[]")
    matches = sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
    if not matches:
        raise DataError(f"No file matches {path}.")
    return list(map(Path, matches))


def _unzipped(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


@dataclass
class Reader:
    """`known_fields` tell a row from what wraps the rows, and `headings` a header from a title."""

    known_fields: Collection[str]
    headings: Collection[str]
    columns: Sequence[str] = ()
    records: list[Record] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # The name of each record's file, if several.
    delimiter: str | None = None
    _bytes: int = 0

    def read(self, files: str | Sequence[str]) -> None:
        """Raises DataError, or RecordError with a place below `home_of(files)`."""
        if isinstance(files, str):
            self._add(Path(files), "")
            return
        home = home_of(files)
        paths = [Path(os.path.relpath(file, home)) for file in files]
        names = [str(path.with_name(stem_of(path))) for path in paths]
        if len(set(names)) < len(names):
            names = list(map(str, paths))
        for path, name in zip(paths, names, strict=True):
            before = len(self.records)
            self._add(home / path, f"{path}, ")
            if len(self.records) == before:
                raise DataError(f"{home / path} has no rows.")
            self.files += [name] * (len(self.records) - before)
        key = FILE_FIELD
        if any(key in values for _, values in self.records):
            key = f"dataset_{key}"
        for (_, values), name in zip(self.records, self.files, strict=True):
            values[key] = name
        log.info(
            "Read %s rows, with their file's name as `%s`: %s%s.",
            *(f"{len(self.records):,}", key, ", ".join(names[:_NAMES_LISTED])),
            f" and {len(names) - _NAMES_LISTED:,} more" * (len(names) > _NAMES_LISTED),
        )

    def _add(self, path: Path, prefix: str) -> None:
        try:
            for place, values in self._records_of(path):
                if len(self.records) == MAX_ROWS:
                    whole = "dataset" if prefix else "file"
                    cause = f"the {whole} has more than the limit of {MAX_ROWS:,} rows."
                    raise RecordError(place, cause)
                self.records.append((prefix + place, values))
        except RecordError as error:
            raise DataError(f"{path}, {error}") from None

    def _records_of(self, path: Path) -> Iterator[Record]:
        content = read_bytes(path, max_bytes=MAX_BYTES)
        if content.startswith(_GZIP_MAGIC):
            content = _gunzip(path, content, MAX_BYTES - self._bytes + 1)
        suffix = _unzipped(path).suffix.lower()
        if suffix == ".parquet" or content[:4] == content[-4:] == parquet.MAGIC:
            return self._parquet_records(path, content)
        self._count(path, len(content))
        text = decode(content, path).replace("\r\n", "\n").replace("\r", "\n")
        looks_like_json = not self.columns and text[:1000].lstrip().startswith(("{", "["))
        if suffix in _JSON or (suffix not in _CSV and looks_like_json):
            self._refuse_columns(path, "JSON")
            return json_records(text, self.known_fields)
        if self.columns:
            skipped_lines, delimiter = find_first_row(text, len(self.columns))
        else:
            skipped_lines, delimiter = find_header(text, self.headings)
        if self.delimiter != ";":  # Any such file may have decimal commas.
            self.delimiter = delimiter
        return csv_records(text, skipped_lines, delimiter, self.columns)

    def _parquet_records(self, path: Path, content: bytes) -> Iterator[Record]:
        self._refuse_columns(path, "Parquet")
        if len(content) > MAX_BYTES:
            self._count(path, len(content))
        table = parquet.ParquetTable(path, content)
        if len(self.records) + table.row_count > MAX_ROWS:
            raise DataError(f"{path} takes the dataset past the limit of {MAX_ROWS:,} rows.")
        self._count(path, table.unpacked_bytes(MAX_BYTES - self._bytes))
        return ((f"row {number}", row) for number, row in enumerate(table.rows(), 1))

    def _count(self, path: Path, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_BYTES:
            raise DataError(
                f"{path} takes the dataset past the limit of {MAX_BYTES / MIB:g} MiB, unpacked."
            )

    def _refuse_columns(self, path: Path, kind: str) -> None:
        if self.columns:
            raise DataError(f"--columns is for a CSV file with no header, and {path} is {kind}.")


def _gunzip(path: Path, content: bytes, most: int) -> bytes:
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(content)).read(most)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} cannot be unpacked as gzip: {error}.") from None
