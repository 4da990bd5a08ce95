"""Jinja templates that make a prompt of a row, in a sandbox."""

from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, UndefinedError, meta
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from synth_ai.datasets.fields import Fields
from synth_ai.datasets.formats.records import RecordError
from synth_ai.datasets.options import listed
from synth_ai.datasets.rows import Row, excerpt

MAX_CHARACTERS = 10_000_000

_TOO_LONG = f"the prompt is longer than the limit of {MAX_CHARACTERS:,} characters"
_LARGEST_POWER = 1000
_NAMES_LISTED = 12


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        for items, times in ((left, right), (right, left)):
            is_repeat = isinstance(items, str | list | tuple) and isinstance(times, int)
            if is_repeat and len(items) * times > MAX_CHARACTERS:
                raise SecurityError(_TOO_LONG)
        if operator == "**" and max(abs(left), abs(right)) > _LARGEST_POWER:
            raise SecurityError(f"a power takes numbers up to {_LARGEST_POWER:,}")
        return super().call_binop(context, operator, left, right)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """`row.items` is the field of that name, if there is one."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


def _printed(value: Any) -> Any:
    if callable(value) and not isinstance(value, Undefined):
        raise UndefinedError(f"`{getattr(value, '__name__', value)}` is no field")
    return "" if value is None else value  # As the empty cell of a CSV file is.


_environment = _Sandbox(undefined=StrictUndefined, finalize=_printed)
# A resume must send what the run began with.
del _environment.filters["random"], _environment.globals["lipsum"]


class Template:
    """Raises ValueError with the cause, as `render` does."""

    def __init__(self, source: str) -> None:
        try:
            tree = _environment.parse(source)
            self.names = meta.find_undeclared_variables(tree)
            self._template = _environment.from_string(tree)
        except TemplateSyntaxError as error:
            cause = str(error.message).rstrip(".")
            raise ValueError(f"line {error.lineno} is not valid Jinja ({cause})") from None
        except (RecursionError, SyntaxError):
            raise ValueError("it is nested too deeply") from None

    def render(self, row: Row) -> str:
        parts, length = [], 0
        try:
            for part in self._template.generate(self._values(row)):
                parts.append(part)
                if (length := length + len(part)) > MAX_CHARACTERS:
                    raise SecurityError(_TOO_LONG)
        except UndefinedError as error:
            names = ", ".join(map(excerpt, list(row.fields)[:_NAMES_LISTED]))
            raise ValueError(f"{error}. The row's fields are {names}") from None
        except RecordError as error:
            raise ValueError(error.cause.rstrip(".")) from None
        except Exception as error:  # A template can raise whatever Python can.
            raise ValueError(str(error).rstrip(".") or type(error).__name__) from None
        if not (text := "".join(parts)).strip():
            raise ValueError("the prompt comes out empty")
        return text

    def _values(self, row: Row) -> dict[str, Any]:
        """Names match in any letter case, as they do in flags."""
        fields, values = Fields(row.place, row.fields), dict[str, Any](row=row.fields)
        if row.options and "lettered_options" in self.names:
            values["lettered_options"] = listed(row.options)
        return row.fields | values | {n: fields.get(n) for n in self.names if fields.has(n)}
