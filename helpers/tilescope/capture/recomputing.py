"""`torch.utils.checkpoint` asks a tensor for its device inside a torch call, and again outside. The two must agree."""

from __future__ import annotations

import sys

from ..core.tensors import unobserved
from .importing import when_imported
from .patching import Patches

_MODULE, _TABLE = "torch.utils.checkpoint", "_allowed_determinism_checks_to_fns"


def allow_checkpoints(patches: Patches) -> None:
    later = patches.enter_context(Patches())

    def patch() -> None:
        readers = getattr(sys.modules[_MODULE], _TABLE, {})
        later.set(sys.modules[_MODULE], _TABLE, {name: unobserved()(read) for name, read in readers.items()})

    when_imported(patches, _MODULE, patch)
