"""Changes attributes and environment variables for a while."""

from __future__ import annotations

import contextlib
import os
from typing import Any

_MISSING = object()


class Patches(contextlib.ExitStack):
    """A stack of temporary changes, which are undone when it closes."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        """Sets an attribute until the stack closes."""
        old = vars(owner).get(name, _MISSING)
        setattr(owner, name, value)
        self.callback(*((delattr, owner, name) if old is _MISSING else (setattr, owner, name, old)))

    def setenv(self, name: str, value: str) -> None:
        old, os.environ[name] = os.environ.get(name), value
        self.callback(lambda: os.environ.pop(name, None) if old is None else os.environ.update({name: old}))
