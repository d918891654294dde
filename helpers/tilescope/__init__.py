"""Find the faulty line of a Triton kernel by executing the compiler's IR on a CPU.

These names, and those of `tilescope.report`, are the public interface. Every other module may change.
"""

from __future__ import annotations

from typing import Any

import lazy_loader

from . import render  # noqa: F401  (lets results display themselves)
from .util.errors import needing_triton as _needing_triton

# The names are in `__init__.pyi`. They load on first use, so that `--help` and the compiler's workers need no torch.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _needing_triton()(_load)


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext tilescope`."""
    with _needing_triton():
        from .session.extension import load

    load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from .session.extension import unload

    unload()
