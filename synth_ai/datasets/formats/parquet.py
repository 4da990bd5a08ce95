"""The rows of a Parquet file, as the values that JSON would have given."""

import contextlib
import datetime
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from synth_ai.errors import ConfigError, DataError

MAGIC = b"PAR1"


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
        size = 0
        with self._explained():
            for batch in self._open(read_dictionary=list(coded)).iter_batches():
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

        return pyarrow.parquet.ParquetFile(pyarrow.BufferReader(self._content), **options)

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
    import pyarrow

    if pyarrow.types.is_float32(column.type):  # Or 0.1 would be 0.10000000149.
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    if pyarrow.types.is_nested(column.type) and "map<" in str(column.type):
        return list(map(_plain, column.to_pylist(maps_as_pydicts="lossy")))
    return list(map(_plain, column.to_pylist()))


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
