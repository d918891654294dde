"""The way past the torch modes that pretend a GPU."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Our own use of torch must not pass through the modes."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield
