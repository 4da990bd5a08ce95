"""The rows of a Parquet file, as the values that JSON would have given."""

import contextlib
import datetime
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from synth_ai.errors import ConfigError, DataError

MAGIC = b"PAR1"

_FEW_ROWS, _MANY_ROWS = 256, 65_536


class ParquetTable:
    def __init__(self, path: Path, content: bytes) -> None:
        try:
            import pyarrow.parquet
        except ImportError:
            raise ConfigError(
                f"{path} is Parquet, which needs the parquet extra. Run: pip install 'pyarrow>=20'"
            ) from None
        self._path, self._content = path, pyarrow.py_buffer(content)
        with self._explained():
            self._metadata = self._open().metadata

    @property
    def row_count(self) -> int:
        return int(self._metadata.num_rows)

    def unpacked_bytes(self, limit: int) -> int:
        """Counted without unpacking it, and no further than past the limit."""
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
        stored = sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks)
        if stored > limit:
            return int(stored)
        # A text that recurs is stored once, so the metadata says little of its size.
        coded = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
        # So is the start that a text shares with the one before, and that must be unpacked.
        shares_starts = any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in chunks)
        size, rows = 0, _FEW_ROWS if shares_starts else _MANY_ROWS
        with self._explained():
            for batch in self._open(read_dictionary=list(coded)).iter_batches(rows):
                if (size := size + sum(map(_size, batch.columns))) > limit:
                    break
        return size

    def rows(self) -> Iterator[dict[str, Any]]:
        with self._explained():
            for batch in self._open().iter_batches():
                for values in zip(*map(_values, batch.columns), strict=True):
                    yield dict(zip(batch.schema.names, values, strict=True))

    def _open(self, **options: Any) -> Any:
        import pyarrow.parquet

        source = pyarrow.BufferReader(self._content)
        return pyarrow.parquet.ParquetFile(source, page_checksum_verification=True, **options)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        import pyarrow

        try:
            yield
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")[:200]
            raise DataError(f"{self._path} cannot be read as Parquet: {cause}.") from None


def _size(array: Any) -> int:
    import pyarrow
    from pyarrow import compute

    if pyarrow.types.is_dictionary(array.type):
        lengths = compute.binary_length(array.dictionary).take(array.indices)
        return int(compute.sum(lengths).as_py() or 0)
    if pyarrow.types.is_struct(array.type):
        return sum(map(_size, array.flatten()))
    return _size(array.values) if pyarrow.types.is_nested(array.type) else int(array.nbytes)


def _values(column: Any) -> list[Any]:
    kind = str(column.type)
    values = column.to_pylist(maps_as_pydicts="lossy") if "map<" in kind else column.to_pylist()
    if "float" in kind:  # Arrow calls one of 64 bits `double`.
        values = [_as_written(value, column.type) for value in values]
    return list(map(_plain, values))


def _as_written(value: Any, kind: Any) -> Any:
    """With the fewest digits that give the same float, or 0.1 would be 0.10000000149."""
    import numpy
    from pyarrow import types

    if value is None:
        return None
    if types.is_float32(kind) or types.is_float16(kind):
        return float(str(numpy.dtype(f"float{kind.bit_width}").type(value)))
    if types.is_struct(kind):
        return {field.name: _as_written(value[field.name], field.type) for field in kind}
    if types.is_map(kind):
        return {key: _as_written(item, kind.item_type) for key, item in value.items()}
    if types.is_nested(kind):
        return [_as_written(item, kind.value_type) for item in value]
    return value


def _plain(value: Any) -> Any:
    """Bytes, such as an image's, cannot be put to the model, and are left out."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return None if isinstance(value, bytes) else str(value)
