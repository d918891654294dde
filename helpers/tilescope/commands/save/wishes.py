"""Says which launches the user wants saved, and where."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ...util.errors import TilescopeError
from ...util.files import require_writable_folder

WHEN = ("nan", "error", "mismatch", "always")
MOST, GIGABYTES = 100, 32.0
SETTING = "TILESCOPE_SAVING"  # passes a wish on to the job's child processes, as JSON


@dataclass(frozen=True)
class Wish:
    """Holds the options of `save`."""

    when: str
    kernel: str | None
    output: str
    max_launches: int = MOST
    max_gigabytes: float = GIGABYTES

    def __post_init__(self) -> None:
        if self.when not in WHEN:
            raise TilescopeError(f"when is one of {', '.join(WHEN)}, and not {self.when!r}")
        if not (self.max_launches > 0 and self.max_gigabytes > 0):
            raise TilescopeError("the most launches and the most gigabytes must be positive")
        require_writable_folder(Path(os.fspath(self.output)))

    def covers(self, kernel: str) -> bool:
        return self.kernel is None or self.kernel in kernel
