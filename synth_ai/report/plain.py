"""Plain text for a terminal. Text from users and models cannot carry escape codes through it."""

import re
from collections.abc import Iterable, Sequence

from synth_ai.report.model import Cost

_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BRIEF = 24
_PATH = re.compile(r"[\w.:@+/-]*\w")


def printable(text: str) -> str:
    """The text with control characters, other than line breaks and tabs, spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    """The start of the text on a single line of at most `width` characters."""
    line = printable(" ".join(text[: width * 8].split()))
    return line if len(line) <= width else line[: width - 3] + "..."


def brief(name: str, names: Iterable[str]) -> str:
    """A model's name without its provider's path, where that still tells it from the others."""
    end = name.rpartition("/")[2]
    is_shared = any(other != name and other.rpartition("/")[2] == end for other in names)
    return end if len(name) > _BRIEF and _PATH.fullmatch(name) and not is_shared else name


def number(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def difference(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:+z.{digits}f}"


def interval(bounds: Sequence[float] | None, digits: int = 3) -> str:
    return "-" if bounds is None else f"[{bounds[0]:.{digits}f}, {bounds[1]:.{digits}f}]"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, rule: bool = False) -> list[str]:
    """Lines of aligned columns, with dashes under the header if `rule`."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    if rule:
        cells.insert(1, ["-" * width for width in widths])
    return [
        "  ".join(_padded(*each) for each in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _width(text: str) -> int:
    """In a terminal's cells, of which some scripts take two for a character."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def cost_of(cost: Cost) -> str:
    """For a cell, which has no room for a note."""
    if not cost.usd:
        return dollars(cost.usd if cost.is_whole else None)
    return f"{'' if cost.is_whole else 'at least '}{'~' * cost.is_estimate}{dollars(cost.usd)}"


def dollars(amount: float | None) -> str:
    if amount and 0 < amount < 0.00005:
        return "<$0.0001"
    return "-" if amount is None else f"${amount:,.{2 if amount >= 1 or not amount else 4}f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size, least in (
        ("d", 86400, 172800),
        ("h", 3600, 5400),
        ("min", 60, 90),
        ("s", 1, 1),
    ):
        if seconds >= least:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.3g} ms"


def cause(kind: str, message: str) -> str:
    """A failure's kind and message, without saying an exception's name twice."""
    return message if message.partition(":")[0].endswith(kind) else f"{kind}: {message}"
