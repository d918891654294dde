"""Shows the progress of work that turns out to be slow: in a terminal, in a notebook, or in a parent process."""

from __future__ import annotations

import contextlib
import contextvars
import html
import os
import sys
import time
from pathlib import Path
from typing import Any

from .ipython import in_notebook

# In a child process: the file from which its parent reads the latest line.
relay: contextvars.ContextVar[Path | None] = contextvars.ContextVar("relay", default=None)
_INTERVAL = 1.0


class Progress:
    """A progress bar. It is silent for `patience` seconds, so quick work prints nothing and never imports tqdm.

    TILESCOPE_QUIET keeps it out of captured output. Work with no patience, an install, then goes to the terminal.
    """

    def __init__(self, title: str, total: int | None = None, unit: str = "", patience: float = 3.0) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._quiet = bool(os.environ.get("TILESCOPE_QUIET"))
        self._started = time.monotonic()
        self._due = float("inf") if self._quiet and patience and not relay.get() else self._started + patience
        self._done = 0
        self._place: _Terminal | _Notebook | _Parent | None = None

    def advance(self, amount: int = 1, detail: str = "") -> None:
        """Count `amount` more as done. Zero says that work goes on, and moves only the clock."""
        self._done += amount
        if time.monotonic() >= self._due and self._done != self._total and sys.stderr is not None:
            self._place = self._place or self._open()
            self._place.show(" | ".join(filter(None, [self._line(), detail])))
            self._due = time.monotonic() + _INTERVAL

    def close(self) -> None:
        if self._place is not None:
            self._place.close()
        self._place, self._due = None, float("inf")

    def _open(self) -> _Terminal | _Notebook | _Parent:
        if file := relay.get():
            return _Parent(file)
        if self._quiet:
            return _Terminal(sys.__stderr__)
        return _Notebook() if in_notebook() else _Terminal(sys.stderr)

    def _line(self) -> str:
        from tqdm import tqdm

        layout = None if self._unit else "{desc}: {elapsed}"  # with nothing to count, the clock alone
        elapsed = time.monotonic() - self._started
        settings = {"prefix": self._title, "unit": f" {self._unit}", "bar_format": layout}
        return str(tqdm.format_meter(self._done, self._total, elapsed, **settings))

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Terminal:
    """tqdm gives each open line a row of its own."""

    def __init__(self, file: Any) -> None:
        from tqdm import tqdm

        self._row = tqdm(file=file, leave=False, bar_format="{desc}")

    def show(self, line: str) -> None:
        self._row.set_description_str(line)

    def close(self) -> None:
        self._row.close()


class _Notebook:
    """A display, which can be emptied. Standard error would leave a red strip."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, line: str) -> None:
        from IPython.display import display

        markup = f'<pre class="tex2jax_ignore mathjax_ignore" style="opacity:.7;margin:0">{html.escape(line)}</pre>'
        bundle = {"text/plain": line, "text/html": markup}
        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)

    def close(self) -> None:
        if self._handle is not None:
            self._handle.update({}, raw=True)


class _Parent:
    def __init__(self, file: Path) -> None:
        self._file = file

    def show(self, line: str) -> None:
        with contextlib.suppress(OSError):  # no reason to stop the work
            self._file.write_text(line, encoding="utf-8")

    def close(self) -> None:
        self.show("")
