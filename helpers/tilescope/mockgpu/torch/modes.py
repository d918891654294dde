"""Holds the base class of our torch modes, and a way to reorder them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class DispatchMode(TorchDispatchMode):
    """A torch dispatch mode that Dynamo ignores."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes seconds

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or it would pass over what is compiled, and its guards would fail on the keys that a mode adds


def restack(modes: Sequence[Any] = ()) -> list[Any]:
    """Replaces this thread's function modes, and gives those that it had. The outermost comes first."""
    before = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())][::-1]
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)
    return before
