"""One page of a long list."""

import math
from typing import NamedTuple

PAGE_SIZE = 50


class Paging(NamedTuple):
    number: int  # From 1.
    total: int
    size: int = PAGE_SIZE

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.start + self.size, self.total)

    @property
    def last(self) -> int:
        return max(math.ceil(self.total / self.size), 1)
