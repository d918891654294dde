"""Progress on standard error, for work that turns out to be slow."""

from __future__ import annotations

import os
import sys
import time
from typing import Any


class Progress:
    """Silent for the first `patience` seconds, so quick work prints nothing and never imports tqdm.

    TILESCOPE_QUIET keeps it out of captured output. Work with no patience, an install, then goes to the terminal.
    """

    def __init__(self, title: str, total: int | None = None, unit: str = "", patience: float = 3.0) -> None:
        self._settings = {"desc": title, "total": total, "unit": f" {unit}"}
        if not unit:  # nothing to count, so show the clock alone
            self._settings["bar_format"] = "{desc}: {elapsed}"
        self._due = float("inf") if os.environ.get("TILESCOPE_QUIET") and patience else time.monotonic() + patience
        self._done = 0
        self._bar: Any = None

    def advance(self, amount: int = 1) -> None:
        """Count `amount` more as done. Zero says that work goes on, and moves only the clock."""
        self._done += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif time.monotonic() >= self._due and self._done != self._settings["total"]:
            from tqdm import tqdm

            self._bar = tqdm(
                file=sys.__stderr__ if os.environ.get("TILESCOPE_QUIET") else None,
                initial=self._done,
                leave=False,
                mininterval=1.0,
                miniters=0,
                **self._settings,
            )

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
