"""Programs: those of a batch that are at the same place in the kernel. Every event names some."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .dtypes import Array


@dataclass(eq=False)
class Programs:
    first: int  # the number of the batch's first program
    rows: Array  # which programs of the batch
    trip: int | None = None  # the iteration of the innermost loop

    @property
    def programs(self) -> Array:
        return self.rows + self.first

    def each(self, array: Array) -> Array:
        """A scalar for every program."""
        return np.broadcast_to(array, self.rows.shape)


def program_id(grid: tuple[int, int, int], number: Any) -> tuple[int, int, int]:
    x, y, _ = grid
    return int(number % x), int(number // x % y), int(number // (x * y))


def as_ranges(numbers: Iterable[int]) -> list[range]:
    """Sorts the programs, and joins neighbours so that they run as one batch."""
    runs = itertools.groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    return [range(run[0][1], run[-1][1] + 1) for run in (list(pairs) for _, pairs in runs)]
