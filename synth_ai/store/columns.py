"""The schema's registry, and column types that behave alike on SQLite and PostgreSQL."""

import json
import re
from typing import Any

from sqlalchemy import BigInteger, Dialect, Integer, MetaData, Text, TypeDecorator

from synth_ai import jsontext

metadata = MetaData()

# SQLite numbers rows by itself only in a column declared INTEGER, which has 64 bits there.
Int64 = BigInteger().with_variant(Integer(), "sqlite")

_ESCAPED = "\ufdd0"  # A Unicode noncharacter, set aside for a program's own use.
_UNSTORABLE = re.compile(f"[\0\ud800-\udfff]|^{_ESCAPED}")


class AnyText(TypeDecorator[str]):
    """Text that may hold NUL or a lone surrogate. Such a value is stored escaped, behind a mark."""

    # Sorted by code point, as in SQLite, whatever the server's language.
    impl = Text().with_variant(Text(collation="C"), "postgresql")
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        if value is None or (value.isascii() and "\0" not in value):
            return value
        return _ESCAPED + json.dumps(value) if _UNSTORABLE.search(value) else value

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        if isinstance(value, str) and value.startswith(_ESCAPED + '"'):
            return str(json.loads(value[1:]))
        return value


class JsonText(TypeDecorator[Any]):
    """A value stored as strict JSON in a text column. None is NULL."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else jsontext.dumps(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else jsontext.loads(value)
