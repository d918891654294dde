"""Lets `torch.utils.checkpoint` work. It asks for a tensor's device inside a torch call and outside it."""

from __future__ import annotations

import sys

from ...util.import_hooks import when_imported
from ...util.patching import Patches
from ...util.tensors import unobserved

_MODULE, _TABLE = "torch.utils.checkpoint", "_allowed_determinism_checks_to_fns"


def allow_checkpoints(patches: Patches) -> None:
    later = patches.enter_context(Patches())

    def patch() -> None:
        readers = getattr(sys.modules[_MODULE], _TABLE, {})
        later.set(sys.modules[_MODULE], _TABLE, {name: unobserved()(read) for name, read in readers.items()})

    when_imported(patches, _MODULE, patch)
