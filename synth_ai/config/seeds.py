"""The ways to write a list of seeds."""

import re
from typing import Any

ALL = "all"
MAX_ROLLOUTS = 10_000_000
_LARGEST_SEED = 2**63 - 1
_ITEM = re.compile(r"([+-]?\d{1,30})(?:\s*[-–]\s*([+-]?\d{1,30}))?", re.ASCII)


def parse_seeds(written: Any) -> list[range]:
    """Seeds from a number, a list, or text such as `0-99,200`. Raises ValueError."""
    if isinstance(written, range) and written.step == 1 and written:
        written = f"{written.start}-{written.stop - 1}"
    items = written if isinstance(written, list | tuple | range) else [written]
    ranges: list[range] = []
    count = 0
    for item in items:
        for part in filter(None, map(str.strip, str(item).split(","))):
            seeds = _parse_item(part)
            count += seeds.stop - seeds.start
            if count > MAX_ROLLOUTS:
                raise ValueError(f"a run holds at most {MAX_ROLLOUTS:,} rollouts")
            if ranges and ranges[-1].stop == seeds.start:
                seeds = range(ranges.pop().start, seeds.stop)
            ranges.append(seeds)
    if not ranges:
        raise ValueError("no seed is listed")
    return ranges


def format_seeds(ranges: list[range]) -> str:
    return ",".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in ranges)


def normalise_seeds(written: Any) -> str:
    """The shortest text for the same seeds in the same order."""
    if isinstance(written, str) and written.strip().lower() == ALL:
        return ALL
    return format_seeds(parse_seeds(written))


def _parse_item(text: str) -> range:
    match = _ITEM.fullmatch(text)
    if not match:
        raise ValueError(f"`{text[:40]}` is not a seed. Write them as 0,1,2 or 0-99 or all")
    first, last = int(match[1]), int(match[2] or match[1])
    if last < first:
        raise ValueError(f"the range `{text}` descends. Write it as {last}-{first}")
    if max(abs(first), abs(last)) > _LARGEST_SEED:
        raise ValueError(f"`{text}` does not fit in 64 bits")
    return range(first, last + 1)
