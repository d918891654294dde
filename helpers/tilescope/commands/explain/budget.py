"""Limits how long a search may take."""

from __future__ import annotations

import time
from dataclasses import dataclass

from .constants import Seconds


@dataclass
class Budget:
    """Counts CPU time, so that a search runs the same experiments each time, unless the clock ends it."""

    seconds: float
    until: float  # on the monotonic clock
    spent: float = 0.0

    @property
    def used(self) -> float:
        return 1.0 if time.monotonic() > self.until and self.spent > Seconds.LEAST else self.spent / self.seconds
