"""Takes our torch modes off their stacks while torch traces, since its tracers inspect those stacks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _get_current_dispatch_mode, _pop_mode_temporarily

from ...util.lock import DEVICE_LOCK
from ...util.patching import Patches
from ..torch.modes import restack


@contextlib.contextmanager
def modes_off() -> Iterator[None]:
    with DEVICE_LOCK, Patches() as patches:
        stack = restack()
        patches.callback(restack, stack)
        restack([mode for mode in stack if not _is_ours(mode) and not isinstance(mode, DeviceContext)])
        while _is_ours(_get_current_dispatch_mode()):
            patches.enter_context(_pop_mode_temporarily())
        yield


def _is_ours(mode: object) -> bool:
    return type(mode).__module__.startswith("tilescope.")
